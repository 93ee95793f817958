"""Writing results as a requirements file with hashes, which installers accept from the farm's index."""

import itertools
import os
import tempfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.targets import Target
from wheelfarm_master.own_sources.selection import LOCK_HEADING


@dataclass(frozen=True)
class LockedRelease:
    name: str
    version: str
    target: Target
    machines: Collection[str]
    """The values of `platform_machine` for which the target needs it."""
    extras: Collection[frozenset[str]]
    """Each set of extras with which something asks for it."""
    hashes: Collection[str]
    runtime_packages: Collection[str] = ()


class _Environment(NamedTuple):
    """All that a marker can tell about a device."""

    python_version: str
    platform_machine: str


def lock_text(locked: Sequence[LockedRelease], devices: Sequence[tuple[Target, str]]) -> str:
    """`devices` has each target with each of its values of `platform_machine`."""
    wanted = _releases_by_environment(locked, devices)
    lines = [f"{LOCK_HEADING} Install from the farm's index, with --require-hashes."]
    for target in dict.fromkeys(target.name for target, _ in devices):
        packages = {name for each in locked if each.target.name == target for name in each.runtime_packages}
        lines.append(" ".join([f"# Debian packages for {target}:", *sorted(packages)]))
    for (name, version), group in itertools.groupby(sorted(locked, key=_release), _release):
        entries = list(group)
        marker = _marker({each for each in wanted if (name, version) in wanted[each]}, set(wanted))
        hashes = [
            f"--hash=sha256:{each}" for each in sorted({one for each in entries for one in each.hashes})
        ]
        # To Debian 12's pip, name[extra] is another package than name, and it must be pinned too.
        extras = {",".join(sorted(one)) for each in entries for one in each.extras if one}
        for spelling in [f"{name}[{each}]" for each in sorted(extras)] or [name]:
            lines.append(" \\\n    ".join([f"{spelling}=={version}{marker}", *hashes]))
    return "\n".join([*lines, ""])


def _release(locked: LockedRelease) -> tuple[str, str]:
    return locked.name, locked.version


def _releases_by_environment(
    locked: Sequence[LockedRelease], devices: Sequence[tuple[Target, str]]
) -> dict[_Environment, set[tuple[str, str]]]:
    wanted: dict[_Environment, set[tuple[str, str]]] = {}
    first_target: dict[_Environment, str] = {}
    for target, machine in devices:
        environment = _Environment(target.python_minor, machine)
        releases = {_release(each) for each in locked if each.target == target and machine in each.machines}
        other = first_target.setdefault(environment, target.name)
        if differing := wanted.setdefault(environment, releases) ^ releases:
            raise FarmError(
                f"{other} and {target.name} need different releases of {min(differing)[0]}, and no marker"
                f" tells their devices apart: both can report Python {target.python_minor} on {machine}",
                "Pin a release that both can use, or write a lock file for each target.",
            )
    return wanted


def _marker(chosen: set[_Environment], everywhere: set[_Environment]) -> str:
    """The shortest of three forms that holds for the chosen environments, and for no other."""
    if chosen == everywhere:
        return ""
    for key in _Environment._fields:
        values = {getattr(each, key) for each in chosen}
        if {each for each in everywhere if getattr(each, key) in values} == chosen:
            return _any_of(f'{key} == "{value}"' for value in values)
    return _any_of(f'python_version == "{python}" and platform_machine == "{cpu}"' for python, cpu in chosen)


def _any_of(conditions: Iterable[str]) -> str:
    return " ; " + " or ".join(sorted(conditions))


def write_lock(path: Path, text: str) -> None:
    """Replace the file at once. If it is a link, its target is replaced."""
    path = Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as drafts:
        draft = Path(drafts, "lock")
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
