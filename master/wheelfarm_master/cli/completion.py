"""`wheelfarm completion`."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, options and targets in a shell.

    \b
    Example:
      eval "$(wheelfarm completion bash)"
      wheelfarm completion fish > ~/.config/fish/completions/wheelfarm.fish
    """
    click.echo(_SHELLS[shell](context.find_root().command, {}, "wheelfarm", "_WHEELFARM_COMPLETE").source())
