"""What several commands have in common: their options and their farm."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from wheelfarm_common.model.addresses import Address
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.farm import Farm, open_farm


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


def file_options(*, required: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """-r, --extra and --group, under the names that a BuildRequest has for them."""
    file = click.Path(dir_okay=False, path_type=Path)
    files = click.option(
        "-r",
        "--requirement",
        "files",
        multiple=True,
        required=required,
        type=file,
        help="A requirements, project or lock file.",
    )
    extras = click.option("--extra", "extras", multiple=True, metavar="NAME", help="Take this extra too.")
    groups = click.option("--group", "groups", multiple=True, metavar="NAME", help="Take this group too.")
    return lambda command: files(extras(groups(command)))


@contextlib.contextmanager
def current_farm(**flags: Any) -> Iterator[Farm]:
    """The farm that the settings name, with any flags laid over them."""
    with open_farm(load_settings(**flags)) as farm:
        yield farm
