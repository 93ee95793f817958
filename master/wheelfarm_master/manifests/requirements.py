"""One requirement: reading its text, and whether its marker holds on a device."""

import functools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName, canonicalize_name

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.specs import MAX_NAME_LENGTH, MAX_SPEC_LENGTH, read_requirement
from wheelfarm_common.model.targets import Target
from wheelfarm_master.manifests.locations import (
    Location,
    is_archive,
    is_location,
    parse_location,
    without_secrets,
)

MAX_REQUIREMENT_LENGTH = 10_000
MAX_REQUIREMENTS = 10_000

# `platform_machine` comes from the kernel, which on a newer Pi is ahead of a 32-bit system.
_OTHER_MACHINES = {"armv7l": ("aarch64",), "armv6l": ("armv7l", "aarch64")}


class Device(NamedTuple):
    """A target, with one of the values that `platform_machine` has on devices that run it."""

    target: Target
    machine: str


def devices_of(target: Target) -> list[Device]:
    machines = (target.architecture, *_OTHER_MACHINES.get(target.architecture, ()))
    return [Device(target, machine) for machine in machines]


_EXTRA_TEST = re.compile(r"""\bextra\s*(==|!=)\s*("[^"]*"|'[^']*')""")
_parse_marker = functools.lru_cache(maxsize=4096)(Marker)


def applies(marker: str, device: Device, extras: Collection[str] = (), groups: Collection[str] = ()) -> bool:
    """Whether a marker holds. A ValueError says that it is malformed or compares nonsense."""
    if not marker:
        return True
    values: dict[str, Any] = {"extras": frozenset(extras), "dependency_groups": frozenset(groups)}
    values |= device.target.markers | {"platform_machine": device.machine}
    try:
        parsed = _parse_marker(marker)
        return any(parsed.evaluate(values | {"extra": extra}) for extra in extras or [""])
    except (ValueError, KeyError, TypeError, AssertionError, RecursionError):
        raise ValueError(f"the marker {marker[:200]!r} can't be evaluated") from None


def with_all_extras(marker: str) -> str:
    """uv and Poetry test `extra` against all chosen extras at once, and pip against one at a time."""
    return _EXTRA_TEST.sub(lambda test: f"{test[2]} {'in' if test[1] == '==' else 'not in'} extras", marker)


def extras_named(marker: str) -> set[str]:
    return {canonicalize_name(name[1:-1]) for test, name in _EXTRA_TEST.findall(marker) if test == "=="}


class Alternatives(SpecifierSet):
    """A specifier that can also say "or", as Poetry does. A version must match one range of each choice."""

    def __init__(
        self, clauses: str, choices: Iterable[tuple[SpecifierSet, ...]], prereleases: bool | None = None
    ) -> None:
        super().__init__(clauses, prereleases)
        self.choices = tuple(choices)

    def _is_offered(self, version: Any) -> bool:
        return all(any(each.contains(version, True) for each in choice) for choice in self.choices)

    def contains(self, item: Any, prereleases: bool | None = None, installed: bool | None = None) -> bool:
        return self._is_offered(item) and super().contains(item, prereleases, installed)

    def filter(self, iterable: Iterable[Any], prereleases: bool | None = None) -> Iterator[Any]:  # type: ignore[override]
        return super().filter([version for version in iterable if self._is_offered(version)], prereleases)

    def __str__(self) -> str:
        choices = (f"({' || '.join(map(str, choice))})" for choice in self.choices)
        return ",".join(filter(None, [super().__str__(), *choices]))

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Alternatives) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


def intersection(specifiers: Sequence[SpecifierSet], prereleases: bool = False) -> SpecifierSet:
    """The versions that meet all of these."""
    clauses = ",".join(dict.fromkeys(str(clause) for specifier in specifiers for clause in specifier))
    allowed = prereleases or any(each.prereleases for each in specifiers) or None
    choices = [choice for each in specifiers if isinstance(each, Alternatives) for choice in each.choices]
    return (
        Alternatives(clauses, dict.fromkeys(choices), allowed) if choices else SpecifierSet(clauses, allowed)
    )


@frozen
class Hashes:
    """The files that a line or a lock entry allows, each as algorithm:hexadecimal."""

    digests: frozenset[str]
    covers_sdist: bool = True
    """False for a lock entry that lists only wheels, and so says nothing about the sdist."""
    may_be_of_piwheels: bool = False
    """Then they need not match any file that upstream or this farm has."""


@frozen
class Entry:
    """A requirement as a file gives it, with what the file says about where it comes from."""

    name: NormalizedName | None
    """None for a path or a URL that is given without one."""
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    extras: frozenset[str] = frozenset()
    marker: str = ""
    location: Location | None = None
    index: str = field(default="", repr=False)
    """The URL of the only index from which the file's own tool would take it."""
    hashes: Hashes | None = None

    def also_if(self, marker: str) -> "Entry":
        return replace(self, marker=" and ".join(f"({each})" for each in (self.marker, marker) if each))


def normalised(names: Iterable[str]) -> frozenset[str]:
    return frozenset(map(canonicalize_name, names))


def names_in(requirements: Iterable[str]) -> frozenset[str]:
    return normalised(re.split(r"[^\w.-]", text, maxsplit=1)[0] for text in requirements)


_NAMED_LOCATION = re.compile(r"([A-Za-z0-9][\w.-]*\s*(?:\[[^\]]*\]\s*)?)@\s*(.+)", re.DOTALL)
_LISTS = (".txt", ".in", ".toml", ".lock", ".cfg")


def parse_requirement(text: str, folders: Sequence[Path] = (Path(),)) -> Entry:
    """A requirement as pip takes it. A relative path starts from one of `folders`. Raises ValueError."""
    if len(text) > MAX_REQUIREMENT_LENGTH:
        raise ValueError(f"A requirement may have at most {MAX_REQUIREMENT_LENGTH} characters. Shorten it.")
    start, marker = split_marker(text)
    named = _NAMED_LOCATION.fullmatch(start)
    # In git@host:path, the first word is a user.
    if named and not re.match(r"git@[\w.-]+:(?!//)", start):
        return replace(_parse_named(named[1]), marker=marker, location=parse_location(named[2], folders)[0])
    if start.endswith(_LISTS) and "://" not in start and (is_location(start) or Path(start).is_file()):
        raise ValueError(f"{start} is a file. Write -r before it.")
    if is_location(re.sub(r"\[[^\]]*\]$|#.*", "", start)) or start.startswith("git@"):
        return _parse_unnamed(start, marker, folders)
    return _parse_named(text)


def name_before_location(text: str) -> NormalizedName | None:
    """The name in `name @ location`, even when the location can't be used."""
    named = _NAMED_LOCATION.fullmatch(text.strip())
    return canonicalize_name(named[1].partition("[")[0].strip()) if named else None


def split_marker(text: str) -> tuple[str, str]:
    # A URL may hold a semicolon, so there the marker's needs a space beside it.
    start, *marker = re.split(r"\s;|;\s" if "://" in text else ";", text, maxsplit=1)
    return start.strip(), "".join(marker).strip()


def _parse_unnamed(text: str, marker: str, folders: Sequence[Path]) -> Entry:
    address, extras = re.fullmatch(r"(.*?)(?:\[([\w., -]*)\])?", text, re.DOTALL).groups("")  # type: ignore[union-attr]
    location, egg = parse_location(address, folders)
    entry = _parse_named(egg) if egg else Entry(None)
    chosen = entry.extras | normalised(extras.replace(",", " ").split())
    return Entry(entry.name, extras=chosen, marker=marker, location=location)


@functools.lru_cache(maxsize=4 * MAX_REQUIREMENTS)
def _parse_named(text: str) -> Entry:
    try:
        requirement = read_requirement(text)
        if requirement.url or is_archive(requirement.name):
            raise ValueError
    except (ValueError, RecursionError):
        raise ValueError(
            f"{without_secrets(text)[:200]!r} is not a requirement."
            " Write it as pip takes it: name, name==1.2 or 'name>=1,<2'."
        ) from None
    if len(requirement.name) > MAX_NAME_LENGTH:
        raise ValueError(f"A project's name may have at most {MAX_NAME_LENGTH} characters. Check the name.")
    if any(len(str(each)) > MAX_SPEC_LENGTH for each in requirement.specifier):
        raise ValueError(f"A version may have at most {MAX_SPEC_LENGTH} characters. Check it.")
    name = canonicalize_name(requirement.name)
    return Entry(name, requirement.specifier, normalised(requirement.extras), str(requirement.marker or ""))
