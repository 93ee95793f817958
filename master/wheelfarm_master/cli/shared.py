"""What several commands have in common: their options, their farm and their output."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import click

from wheelfarm_common.addresses import Address
from wheelfarm_common.text import printable, without_credentials
from wheelfarm_master.farm import Farm, open_farm
from wheelfarm_master.settings.loading import load_settings


class _AddressType(click.ParamType):  # type: ignore[type-arg]
    name = "HOST:PORT"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Address:
        try:
            return Address.parse(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _check_targets(_ctx: click.Context, _param: click.Parameter, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(load_settings().target(name).name for name in names))


def _complete_target(_ctx: click.Context, _param: click.Parameter, start: str) -> list[str]:
    return [name for name in load_settings().targets if name.startswith(start)]


ADDRESS = _AddressType()

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
target_option = click.option(
    "--target",
    "targets",
    metavar="TARGET",
    multiple=True,
    callback=_check_targets,
    shell_complete=_complete_target,
    help="A target, such as trixie-armv7l. May be repeated.",
)


@contextlib.contextmanager
def current_farm(**flags: Any) -> Iterator[Farm]:
    """The farm that the settings name, with any flags laid over them."""
    with open_farm(load_settings(**flags)) as farm:
        yield farm


def say(text: str = "") -> None:
    """Print a result. Whatever a stranger put in it stays text."""
    click.echo(without_credentials(printable(text)))


def tell(text: str) -> None:
    """Print progress or a problem, on standard error."""
    click.echo(without_credentials(printable(text)), err=True)


def say_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))
