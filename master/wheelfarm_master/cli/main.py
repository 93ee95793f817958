"""The entry point: finds a command, runs it, and turns every error into a message and an exit status."""

import gc
import importlib
import io
import os
import signal
import sys
from typing import NamedTuple

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from wheelfarm_common import __version__
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.text import printable, without_credentials
from wheelfarm_common.system.startup import run_and_exit, uncollected


class Entry(NamedTuple):
    module: str
    summary: str


SECTIONS = {
    "Get wheels": {
        "build": Entry("build", "Build releases, and wait for them."),
        "add": Entry("build", "Queue releases."),
        "try": Entry("try_on_device", "Install wheels on an emulated device, and run a command."),
        "watch": Entry("watch", "Follow projects, or the whole upstream."),
        "unwatch": Entry("watch", "Stop following projects."),
        "poll": Entry("watch", "Look for new releases now."),
        "import": Entry("import_wheels", "Publish wheels that were built elsewhere."),
    },
    "Run the farm": {
        "up": Entry("run", "Run a whole farm in the foreground."),
        "master": Entry("run", "Run the master alone."),
        "web": Entry("serve", "Run the index and the web pages alone."),
        "export": Entry("serve", "Write the index, or an application's, as static files."),
        "enroll": Entry("enrolment", "Write a new slave's config, with its key."),
        "revoke": Entry("enrolment", "Withdraw a slave's key."),
        "drain": Entry("enrolment", "Let a slave finish its jobs and go idle."),
        "resume": Entry("enrolment", "Give a slave jobs again."),
        "token": Entry("tokens", "Add, revoke and list clients' tokens."),
    },
    "Look": {
        "status": Entry("status", "Show the queue and the slaves."),
        "show": Entry("show", "Show a project's jobs and wheels."),
        "list": Entry("list_wheels", "List the farm's wheels, or those with a library."),
        "outdated": Entry("outdated", "List an application's pins that have newer releases."),
        "audit": Entry("audit", "List the advisories that apply, and what to do."),
        "sbom": Entry("proofs", "Print a wheel's or an application's bill of materials."),
        "provenance": Entry("proofs", "Print a wheel's signed provenance."),
        "reproduce": Entry("proofs", "Build a wheel again, and compare the bytes."),
        "log": Entry("log", "Print a build's log."),
        "shell": Entry("try_on_device", "Open a shell in the sandbox of a build's last try."),
        "monitor": Entry("monitor", "Watch the farm live."),
        "diagnose": Entry("diagnose", "Find the cause in any pip build log."),
        "history": Entry("status", "List what operators have done."),
    },
    "Decide": {
        "requeue": Entry("decisions", "Build releases again."),
        "cancel": Entry("decisions", "End queued and running jobs."),
        "skip": Entry("decisions", "Stop building a project or some releases."),
        "unskip": Entry("decisions", "Undo a skip."),
        "forget": Entry("decisions", "Forget what repairs have taught the farm."),
        "yank": Entry("decisions", "Mark releases as yanked on the index."),
        "unyank": Entry("decisions", "Undo a yank."),
        "private": Entry("import_wheels", "Keep names from taking anything from upstream."),
        "public": Entry("import_wheels", "Undo `private`."),
        "remove": Entry("decisions", "Withdraw published wheels."),
    },
    "Maintain": {
        "doctor": Entry("doctor", "Check this machine's set-up."),
        "check": Entry("maintenance", "Compare the store, the database and the export."),
        "prune": Entry("maintenance", "Delete old failed logs, and old or unused wheels."),
        "move-store": Entry("maintenance", "Move the farm's files to a bucket, or back."),
        "refresh": Entry("refresh", "Update the slaves' Debian packages."),
        "completion": Entry("main", "Print a shell's completion script."),
    },
}

COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}


class _LazyGroup(click.Group):
    """Imports only the command that runs, so that help and completion load no database code."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        with uncollected():
            module = importlib.import_module(f"wheelfarm_master.cli.{COMMANDS[cmd_name].module}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from wheelfarm_common.system.user_files import suggestion

            ctx.fail(f"No such command {args[0]!r}. {suggestion(args[0], COMMANDS)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, entries in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:<10}", entry.summary) for name, entry in entries.items()])

    def shell_complete(
        self, ctx: click.Context, incomplete: str
    ) -> list["click.shell_completion.CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = [name for name in COMMANDS if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [CompletionItem(name, help=COMMANDS[name].summary) for name in names] + options


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="wheelfarm")
def wheelfarm() -> None:
    """Build wheels for Raspberry Pi, and serve them as a package index.

    \b
    Example:
      wheelfarm build cffi --out wheels
    """


def _explain(error: Exception) -> FarmError | None:
    """The message for an error that the surroundings caused, or None for a bug."""
    if isinstance(error, FarmError):
        return error
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return FarmError(f"{place}{error.strerror or error}", "Check the path, its owner and the free space.")
    from wheelfarm_master.db.connections import OUTAGES, DatabaseUnreachableError

    return DatabaseUnreachableError(error) if isinstance(error, OUTAGES) else None


def _terminate(number: int, _frame: object) -> None:
    sys.exit(128 + number)


def main() -> None:
    run_and_exit(_run)


def _run() -> int | None:
    # Large pages and polls make many objects and few cycles.
    gc.set_threshold(50_000)
    # Leaving by an exception lets a command stop what it has started.
    signal.signal(signal.SIGTERM, _terminate)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _terminate)
    try:
        status: int | None = wheelfarm.main(prog_name="wheelfarm", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        message = io.StringIO()
        error.show(message)
        click.echo(without_credentials(printable(message.getvalue())), err=True, nl=False)
        status = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        status = 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 128 + signal.SIGPIPE
    except Exception as error:
        explained = _explain(error)
        if explained is None:
            raise
        click.echo(f"Error: {without_credentials(printable(str(explained)))}", err=True)
        status = explained.exit_status
    return status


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
