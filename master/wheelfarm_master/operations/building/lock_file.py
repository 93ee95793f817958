"""A lock: pins with the hashes of their wheels, and the Debian packages that each target needs for them."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.utils import NormalizedName
from packaging.version import Version

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target
from wheelfarm_master.manifests.requirements import Device, applies, devices_of


class ReleaseKey(NamedTuple):
    name: NormalizedName
    version: Version
    target: str


@dataclass(frozen=True, order=True)
class LockedWheel:
    sha256: str
    filename: str = field(default="", compare=False)
    location: str = field(default="", compare=False)
    """A URL, or a path from the lock's folder."""


@frozen
class BuildNote:
    """How the farm came by a wheel, so that another farm can build it again, or knows not to."""

    filename: str
    is_private: bool = False
    recipe: str = ""
    """The start of its digest."""
    tools: tuple[str, ...] = ()
    """The build requirements, as name==version."""


@frozen
class LockedRelease:
    """What one target gets of a project."""

    name: NormalizedName
    version: str
    target: Target
    machines: Collection[str]
    """The values of `platform_machine` for which the target needs it."""
    extras: Collection[frozenset[str]]
    """Each set of extras with which something asks for it."""
    wheels: tuple[LockedWheel, ...]
    note: BuildNote | None = None
    """None for upstream's wheel."""


@dataclass(frozen=True, order=True)
class Pin:
    name: NormalizedName
    version: Version
    extras: tuple[str, ...]
    marker: str
    wheels: tuple[LockedWheel, ...]


@frozen
class Lock:
    """Two are equal when devices would get the same from them. Every tuple is sorted."""

    pins: tuple[Pin, ...] = ()
    debian_packages: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By target, for each that it was written for. Another tool's lock has none."""
    notes: Mapping[ReleaseKey, BuildNote] = field(default_factory=dict, compare=False)


class _Environment(NamedTuple):
    """All that a marker can tell about a device."""

    python_version: str
    platform_machine: str


def make_lock(
    locked: Sequence[LockedRelease],
    devices: Sequence[Device],
    debian_packages: Mapping[str, Collection[str]],
    *,
    names_files: bool = False,
) -> Lock:
    """A format that `names_files` has no extras, and a pin for each set of files, since no index chooses."""
    environments = _releases_by_environment(locked, devices)
    groups: dict[tuple[object, ...], dict[_Environment, list[LockedRelease]]] = defaultdict(dict)
    for environment, projects in environments.items():
        for name, releases in projects.items():
            files = _wheels_of(releases) if names_files else ()
            groups[name, Version(releases[0].version), files][environment] = releases
    pins = []
    for group in groups.values():
        releases = [release for each in group.values() for release in each]
        name, version = releases[0].name, Version(releases[0].version)
        # To Debian 12's pip, name[extra] is another package than name, and it must be pinned too.
        extras = {tuple(sorted(each)) for release in releases for each in release.extras if each}
        for spelling in extras if extras and not names_files else [()]:
            pins.append(
                Pin(name, version, spelling, _marker(set(group), set(environments)), _wheels_of(releases))
            )
    return Lock(
        tuple(sorted(pins)),
        {target: tuple(sorted(names)) for target, names in debian_packages.items()},
        {
            ReleaseKey(each.name, Version(each.version), each.target.name): each.note
            for each in locked
            if each.note
        },
    )


def _wheels_of(releases: Iterable[LockedRelease]) -> tuple[LockedWheel, ...]:
    return tuple(sorted({wheel for release in releases for wheel in release.wheels}))


def _releases_by_environment(
    locked: Sequence[LockedRelease], devices: Sequence[Device]
) -> dict[_Environment, dict[str, list[LockedRelease]]]:
    """For each project, one version as each target of that environment gets it."""
    environments: dict[_Environment, dict[str, list[LockedRelease]]] = {}
    first: dict[_Environment, tuple[str, set[tuple[str, Version]]]] = {}
    for target, machine in devices:
        environment = _Environment(target.python_minor, machine)
        releases = [each for each in locked if each.target == target and machine in each.machines]
        versions: set[tuple[str, Version]] = {(each.name, Version(each.version)) for each in releases}
        other, others_versions = first.setdefault(environment, (target.name, versions))
        if differing := others_versions ^ versions:
            raise FarmError(
                f"{other} and {target.name} need different releases of {min(differing)[0]}, and no marker"
                f" tells their devices apart: both can report Python {target.python_minor} on {machine}",
                "Pin a release that both can use, or write a lock file for each target.",
            )
        projects = environments.setdefault(environment, {})
        for release in releases:
            projects.setdefault(release.name, []).append(release)
    return environments


def _marker(chosen: set[_Environment], everywhere: set[_Environment]) -> str:
    """The shortest of three forms that holds for the chosen environments, and for no other."""
    if chosen == everywhere:
        return ""
    for key in _Environment._fields:
        values = {getattr(each, key) for each in chosen}
        if {each for each in everywhere if getattr(each, key) in values} == chosen:
            return " or ".join(sorted(f'{key} == "{value}"' for value in values))
    return " or ".join(
        f'python_version == "{python}" and platform_machine == "{cpu}"' for python, cpu in sorted(chosen)
    )


def pins_for(pins: Iterable[Pin], target: Target) -> dict[NormalizedName, dict[Version, frozenset[str]]]:
    """Each project's versions with their hashes. The pins of other targets stand in where it has none."""
    own: dict[NormalizedName, dict[Version, frozenset[str]]] = defaultdict(dict)
    others: dict[NormalizedName, dict[Version, frozenset[str]]] = defaultdict(dict)
    for pin in pins:
        with contextlib.suppress(ValueError):
            holds = any(applies(pin.marker, device) for device in devices_of(target))
            versions = (own if holds else others)[pin.name]
            digests = frozenset(f"sha256:{wheel.sha256}" for wheel in pin.wheels)
            versions[pin.version] = digests | versions.get(pin.version, frozenset())
    return {**others, **own}


def describe_changes(old: Lock, new: Lock) -> list[str]:
    """A line for each project and target that differs. There is one at least, unless the locks are equal."""
    before, after = _by_name(old), _by_name(new)
    lines = [
        _describe_change(name, before[name], after[name])
        for name in sorted({*before, *after})
        if before[name] != after[name]
    ]
    for target in sorted({*old.debian_packages, *new.debian_packages}):
        if target not in new.debian_packages:
            lines.append(f"Removed the target {target}")
        elif target not in old.debian_packages:
            lines.append(f"Added the target {target}")
        else:
            had, has = set(old.debian_packages[target]), set(new.debian_packages[target])
            lines += [f"Added Debian's {name} on {target}" for name in sorted(has - had)]
            lines += [f"Removed Debian's {name} on {target}" for name in sorted(had - has)]
    return lines


def _by_name(lock: Lock) -> dict[str, list[Pin]]:
    pins = defaultdict[str, list[Pin]](list)
    for pin in lock.pins:
        pins[pin.name].append(pin)
    return pins


def _describe_change(name: str, before: Sequence[Pin], after: Sequence[Pin]) -> str:
    was, now = (", ".join(dict.fromkeys(str(pin.version) for pin in pins)) for pins in (before, after))
    if not before:
        return f"Added {name} {now}"
    if not after:
        return f"Removed {name} {was}"
    if was != now:
        return f"Updated {name} {was} -> {now}"
    if {each for pin in before for each in pin.wheels} != {each for pin in after for each in pin.wheels}:
        return f"Changed the wheel of {name} {now}"
    return f"Changed the extras or the marker of {name} {now}"
