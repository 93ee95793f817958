"""What a command asks for, by target, and the lines that it can't act on."""

import fnmatch
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName
from packaging.version import Version

from wheelfarm_common.index_pages.listing import read_version
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.choice import is_pin
from wheelfarm_master.manifests.locations import KnownIndexes
from wheelfarm_master.manifests.requirements import (
    Device,
    Entry,
    Hashes,
    devices_of,
    extras_named,
    intersection,
)

COMMAND_LINE = "the command line"


@frozen
class Want:
    """A requirement whose marker holds."""

    name: NormalizedName
    specifier: SpecifierSet
    extras: frozenset[str] = frozenset()
    origin: str = COMMAND_LINE
    """A file and line, or the release that depends on it."""
    machines: frozenset[str] = frozenset()
    """The values of `platform_machine` for which it holds."""
    hashes: Hashes | None = None

    @property
    def is_pinned(self) -> bool:
        return is_pin(self.specifier)

    def __str__(self) -> str:
        extras = f"[{','.join(sorted(self.extras))}]" if self.extras else ""
        return f"{self.name}{extras}{self.specifier}"


@frozen
class Placed:
    """An entry, with its line and the devices on which its marker holds."""

    entry: Entry
    origin: str
    devices: tuple[Device, ...]
    is_constraint: bool = False


@frozen
class Refusal:
    """A line that asks for something which the farm can't give."""

    message: str
    name: NormalizedName | None = None
    targets: tuple[str, ...] = ()
    from_private_index: tuple[Placed, ...] = ()
    """What to take after all, if the name turns out to be private on this farm."""


@dataclass
class Overrides:
    """What a project file lays over every requirement, the dependencies' own too."""

    replaced: dict[NormalizedName, list[Entry]] = field(default_factory=dict)
    """uv's: these stand in for any requirement of that name. An empty list drops it."""
    versions: dict[NormalizedName, Entry] = field(default_factory=dict)
    """PDM's: only the version or the location changes."""
    indexes: list[tuple[str, str]] = field(default_factory=list, repr=False)
    """Patterns of names, each with the only index that may supply them. The first that matches counts."""
    scoped: dict[tuple[str, Version | None], dict[NormalizedName, list[Entry]]] = field(default_factory=dict)
    """uv's overrides for the dependencies of one project, or of one release. They may add some."""
    excluded: dict[tuple[str, Version | None], frozenset[str]] = field(default_factory=dict)
    """The dependencies that uv drops from one project, or from one release."""

    def within(
        self, name: str, version: Version | None
    ) -> tuple["Overrides", dict[NormalizedName, list[Entry]]]:
        """The overrides for a release's dependencies, and those of them that are for it alone."""
        own = self.scoped.get((name, version), self.scoped.get((name, None), {}))
        excluded = self.excluded.get((name, version), self.excluded.get((name, None), frozenset()))
        dropped = [*excluded, *(each for each, entries in self.replaced.items() if not entries)]
        if not own and not excluded:
            return self, {}
        return replace(
            self, replaced=self.replaced | own | {NormalizedName(each): [] for each in dropped}
        ), own

    def apply(self, entry: Entry, extras: Collection[str]) -> list[Entry]:
        if entry.name is None:
            return [entry]
        if entry.name in self.replaced:
            # uv disregards the replaced requirement's marker, except for the extra that it belongs to.
            needing = extras_named(entry.marker)
            standing_in = self.replaced[entry.name] if not needing or needing.intersection(extras) else []
            return [replace(each, index=each.index or entry.index) for each in standing_in]
        if other := self.versions.get(entry.name):
            entry = replace(entry, specifier=other.specifier, location=other.location)
        bound = (url for pattern, url in self.indexes if fnmatch.fnmatchcase(entry.name or "", pattern))
        return [replace(entry, index=url) if (url := next(bound, "")) else entry]


@frozen
class Manifest:
    """A finished `ManifestDraft`. Its mappings have each target's name as a key."""

    targets: tuple[Target, ...]
    wants: Mapping[str, tuple[Want, ...]]
    constraints: Mapping[str, tuple[Want, ...]]
    withheld: Mapping[str, frozenset[NormalizedName]]
    """The projects of refused lines. No other line or dependency may bring them in from upstream."""
    own_names: frozenset[NormalizedName]
    """The projects whose sources the command has."""
    private_names: frozenset[str]
    """Those for which a private index in a file is no reason to refuse."""
    overrides: Overrides
    indexes: KnownIndexes
    prereleases: bool

    @property
    def devices(self) -> list[Device]:
        return [device for target in self.targets for device in devices_of(target)]

    @functools.cached_property
    def _hashed(self) -> dict[tuple[str, str], list[Want]]:
        found: dict[tuple[str, str], list[Want]] = {}
        for target in self.targets:
            for want in (*self.wants[target.name], *self.constraints[target.name]):
                if want.hashes:
                    found.setdefault((target.name, want.name), []).append(want)
        return found

    def wants_on(self, device: Device) -> list[Want]:
        return [want for want in self.wants[device.target.name] if device.machine in want.machines]

    def limits(self, device: Device) -> dict[NormalizedName, list[Want]]:
        """The device's constraints, by project."""
        return by_name(
            want for want in self.constraints[device.target.name] if device.machine in want.machines
        )

    def hashed_wants(self, target: Target, name: str, version: Version) -> list[Want]:
        """The lines that say which files of this release may be used."""
        hashed = self._hashed.get((target.name, name), ())
        return [want for want in hashed if want.specifier.contains(version, prereleases=True)]

    def hashed_pins(self, target: Target, name: str) -> list[Version]:
        pins = (want for want in self._hashed.get((target.name, name), ()) if want.is_pinned)
        versions = (read_version(clause.version) for want in pins for clause in want.specifier)
        return [version for version in versions if version]

    def locked_digests(self, target: Target, name: str) -> frozenset[str]:
        """The hashes that choose among the farm's builds. A source that the command names outranks them."""
        hashed = () if name in self.own_names else self._hashed.get((target.name, name), ())
        return frozenset(digest for want in hashed if want.hashes for digest in want.hashes.digests)

    def specs(self, target: Target) -> list[Spec]:
        """One spec for each release to build, when dependencies are left out.

        Lines of files that name one project narrow each other, as in pip. Several exact pins, and specs on
        the command line, each stand for a release of their own.
        """
        specs = []
        for device in devices_of(target):
            limits = self.limits(device)
            for name, wants in by_name(self.wants_on(device)).items():
                listed = [want for want in wants if want.origin != COMMAND_LINE]
                pins = [want for want in listed if want.is_pinned]
                ranges = [want for want in listed if not want.is_pinned]
                releases = [[want] for want in wants if want.origin == COMMAND_LINE]
                releases += [[pin, *ranges] for pin in pins] or ([ranges] if ranges else [])
                specs += [Spec(name, self.narrowed([*each, *limits.get(name, ())])) for each in releases]
        return [spec for spec in dict.fromkeys(specs) if spec.name not in self.withheld[target.name]]

    def narrowed(self, wants: Sequence[Want]) -> SpecifierSet:
        """The versions that meet all of these."""
        return intersection([want.specifier for want in wants], self.prereleases)


def by_name(wants: Iterable[Want]) -> dict[NormalizedName, list[Want]]:
    grouped: dict[NormalizedName, list[Want]] = {}
    for want in wants:
        grouped.setdefault(want.name, []).append(want)
    return grouped
