"""Advisories in OSV's format, and its rule for which versions one of them affects."""

import re
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

PYPI = "PyPI"

_DEBIAN_RELEASES = {"buster": "10", "bullseye": "11", "bookworm": "12", "trixie": "13", "forky": "14"}

VersionOrder = Callable[[str], Any]
"""Makes a version comparable. It raises InvalidVersion for one that has no place in the order."""


def debian_release(suite: str) -> str | None:
    """The number by which advisories and scanners know a suite."""
    return _DEBIAN_RELEASES.get(suite)


def debian_ecosystem(suite: str) -> str | None:
    return f"Debian:{release}" if (release := debian_release(suite)) else None


def split_debian_version(version: str) -> tuple[str, str, str]:
    """The epoch, upstream's version and Debian's revision. The first and the last may be empty."""
    epoch, _, rest = version.partition(":") if re.match(r"\d{1,9}:", version) else ("", "", version)
    upstream, _, revision = rest.rpartition("-") if "-" in rest else (rest, "", "")
    return epoch, upstream, revision


def dpkg_order(version: str) -> object:
    """The order of Debian Policy, section 5.6.12."""
    epoch, upstream, revision = split_debian_version(version)
    return int(epoch or 0), _dpkg_runs(upstream), _dpkg_runs(revision)


def _dpkg_runs(text: str) -> list[tuple[list[int], int]]:
    """Text and numbers take turns. The zeros stand for the end of a text, which only a tilde comes before."""
    runs = [run for run in re.findall(r"(\D*)(\d{0,100})", text) if any(run)] or [("", "")]
    return [([*map(_dpkg_weight, letters), 0], int(digits or 0)) for letters, digits in runs] + [([0], 0)]


def _dpkg_weight(character: str) -> int:
    if character == "~":
        return -1
    return ord(character) if character.isalpha() else ord(character) + 256


class Event(msgspec.Struct, frozen=True):
    introduced: str | None = None
    fixed: str | None = None
    last_affected: str | None = None
    limit: str | None = None


class Range(msgspec.Struct, frozen=True):
    type: str
    events: tuple[Event, ...]

    def includes(self, version: Any, order: VersionOrder) -> bool:
        limits = [event.limit for event in self.events if event.limit]
        if limits and not any("*" in limit or version < order(limit) for limit in limits):
            return False
        # The last event that the version has passed decides. At one version, a range that ends there comes
        # before one that starts there, unless that version is the last affected one.
        passed = []
        for event in self.events:
            if event.introduced not in (None, "0") and version >= (start := order(event.introduced)):
                passed.append((start, 1, True))
            elif event.fixed and version >= (end := order(event.fixed)):
                passed.append((end, 0, False))
            elif event.last_affected and version > (end := order(event.last_affected)):
                passed.append((end, 2, False))
        return max(passed)[2] if passed else any(event.introduced == "0" for event in self.events)


class Package(msgspec.Struct, frozen=True):
    ecosystem: str
    name: str


class EcosystemFacts(msgspec.Struct, frozen=True):
    urgency: object = None


class Affected(msgspec.Struct, frozen=True):
    package: Package | None = None
    ranges: tuple[Range, ...] | None = None
    versions: tuple[str, ...] | None = None
    ecosystem_specific: EcosystemFacts | None = None

    @property
    def order(self) -> VersionOrder:
        return Version if self.package and self.package.ecosystem == PYPI else dpkg_order

    @property
    def is_unimportant(self) -> bool:
        """Debian's word for a flaw that does not affect its packages' security, and that it leaves open."""
        return self.ecosystem_specific is not None and self.ecosystem_specific.urgency == "unimportant"

    def includes(self, version: str) -> bool:
        own = self.order(version)
        if any(self._parsed(each) == own for each in self.versions or ()):
            return True
        for each in self._version_ranges():
            try:
                if each.includes(own, self.order):
                    return True
            except InvalidVersion:
                # An old release's version may not be PEP 440's. With no list to go by, assume the worst.
                if not self.versions:
                    return True
        return False

    def fix_for(self, version: str | None) -> str | None:
        """The first later version that is not affected. For an unknown version, the last such fix."""
        events = (event for each in self._version_ranges() for event in each.events)
        fixes = [event.fixed for event in events if event.fixed and self._parsed(event.fixed) is not None]
        fixes = sorted((fix for fix in fixes if not self.includes(fix)), key=self.order)
        if version is None:
            return fixes[-1] if fixes else None
        return next((fix for fix in fixes if self.order(fix) > self.order(version)), None)

    def _version_ranges(self) -> Iterator[Range]:
        """Type GIT has commits in place of versions. A misspelt type must not give an all-clear."""
        return (each for each in self.ranges or () if each.type != "GIT")

    def _parsed(self, version: str) -> Any:
        try:
            return self.order(version)
        except InvalidVersion:
            return None


class Advisory(msgspec.Struct, frozen=True):
    id: str
    summary: str | None = None
    details: str | None = None
    withdrawn: str | None = None
    aliases: tuple[str, ...] | None = None
    upstream: tuple[str, ...] | None = None
    """In a distribution's advisory, the flaws that it is about."""
    affected: tuple[Affected, ...] | None = None


def package_key(ecosystem: str, name: str) -> Package:
    return Package(ecosystem, canonicalize_name(name.strip()) if ecosystem == PYPI else name.strip())


@dataclass
class Feed:
    by_package: dict[Package, list[tuple[Advisory, Affected]]] = field(default_factory=dict)
    ecosystems: set[str] = field(default_factory=set)
    """All that its advisories name. For any other, it can't give an all-clear."""
    count: int = 0

    def add(self, advisory: Advisory, wanted: Container[Package]) -> None:
        self.count += bool(advisory.affected or advisory.withdrawn)
        heading = msgspec.structs.replace(advisory, affected=None)
        for affected in advisory.affected or ():
            if affected.package is None:
                continue
            self.ecosystems.add(affected.package.ecosystem)
            package = package_key(affected.package.ecosystem, affected.package.name)
            if package in wanted and not advisory.withdrawn and not affected.is_unimportant:
                self.by_package.setdefault(package, []).append((heading, affected))
