"""`wheelfarm outdated`: the pins of an application that have newer releases."""

import functools
from typing import Any

import click

from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.text import one_line
from wheelfarm_master.cli.options import current_farm, file_options, json_option, target_option
from wheelfarm_master.cli.output import columns, say, say_json, tell, tell_all
from wheelfarm_master.operations.building.read import BuildRequest, read_request
from wheelfarm_master.operations.outdated import UNTRIED, NewerRelease, OutdatedPin, find_outdated
from wheelfarm_master.operations.refresh import preview_project

_OTHERS_SHOWN = 3


@click.command()
@file_options(required=True)
@target_option
@json_option
def outdated(as_json: bool, **options: Any) -> int:
    """List the pins that have a newer release, and whether that is built, fails or is untried.

    It asks upstream, and changes nothing. The exit status is 1 only if a line could not be checked.

    \b
    Example:
      wheelfarm outdated -r requirements.lock
    """
    with current_farm() as farm:
        files = read_request(farm.settings, BuildRequest("outdated", **options))
        look_up = functools.partial(preview_project, farm.database, farm.settings)
        found = find_outdated(files, farm.database, farm.settings, look_up)
    if as_json:
        say_json([{**to_json(pin), "latest": pin.newer[0].version} for pin in found.pins])
    elif found.pins:
        say(columns([("name", "pinned", "target", "latest", "between"), *map(_row, found.pins)]))
    elif not found.errors:
        say("No pin has a newer release.")
    if found.unpinned:
        tell(f"Note: These are not pinned: {one_line(', '.join(dict.fromkeys(found.unpinned)))}")
    tell_all("Error", dict.fromkeys(found.errors))
    return 1 if found.errors else 0


def _row(pin: OutdatedPin) -> tuple[str, ...]:
    """Of the releases in between, those that have a wheel or a job come first."""
    latest, *between = pin.newer
    shown = sorted(between, key=lambda release: release.state == UNTRIED)[:_OTHERS_SHOWN]
    others = [_describe(release) for release in between if release in shown]
    if len(between) > len(shown):
        others.append(f"{len(between) - len(shown)} more")
    return pin.name, pin.version, pin.target, _describe(latest), ", ".join(others)


def _describe(release: NewerRelease) -> str:
    return f"{release.version} {release.state}" + (f" ({release.reason})" if release.reason else "")
