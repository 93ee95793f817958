"""What a command asks for: requirements and constraints by target, and the lines that it can't act on."""

import contextlib
import fnmatch
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_master.catalogue.choice import is_pin
from wheelfarm_master.manifests.locations import KnownIndexes, without_secrets
from wheelfarm_master.manifests.requirements import (
    MAX_REQUIREMENT_LENGTH,
    Device,
    Entry,
    Hashes,
    applies,
    devices_of,
    extras_named,
    intersection,
    name_before_location,
    parse_requirement,
    split_marker,
)

COMMAND_LINE = "the command line"


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Placed:
    """An entry, with its line and the devices on which its marker holds."""

    entry: Entry
    origin: str
    devices: tuple[Device, ...]
    is_constraint: bool = False


@dataclass
class Refusal:
    """A line that asks for something which the farm can't give."""

    message: str
    name: NormalizedName | None = None
    targets: list[str] = field(default_factory=list)
    from_private_index: list[Placed] = field(default_factory=list)
    """What to take after all, if the name turns out to be private on this farm."""


@dataclass
class Overrides:
    """What a project file lays over every requirement, the dependencies' own too."""

    replaced: dict[NormalizedName, list[Entry]] = field(default_factory=dict)
    """uv's: these stand in for any requirement of that name. An empty list drops it."""
    versions: dict[NormalizedName, Entry] = field(default_factory=dict)
    """PDM's: only the version or the location changes."""
    indexes: list[tuple[str, str]] = field(default_factory=list, repr=False)
    """Patterns of names, each with the only index that may supply them."""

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


@dataclass
class Manifest:
    """Readers fill it in, and the build takes it from there."""

    targets: Sequence[Target]
    extras: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    """With `extras`, the optional parts to take from project files and lock files."""
    indexes: KnownIndexes = field(default_factory=KnownIndexes)
    prereleases: bool = False
    overrides: Overrides = field(default_factory=Overrides)
    wants: dict[str, list[Want]] = field(default_factory=lambda: defaultdict(list))
    constraints: dict[str, list[Want]] = field(default_factory=lambda: defaultdict(list))
    own_sources: list[Placed] = field(default_factory=list)
    """Entries with a location. Each becomes a pin once its snapshot is taken."""
    own_names: set[NormalizedName] = field(default_factory=set)
    """The projects whose snapshots have been taken."""
    previewed: dict[tuple[NormalizedName, str], str] = field(default_factory=dict)
    """By project and target, the version of each that a dry run has not stored, and so can't look up."""
    notes: list[str] = field(default_factory=list)
    offered: set[tuple[str, str]] = field(default_factory=set)
    """Each ("extra", name) and ("group", name) that the files define."""
    _refusals: dict[tuple[str, str | None], Refusal] = field(default_factory=dict)
    _hashed: dict[tuple[str, str], list[Want]] = field(default_factory=dict)

    @property
    def devices(self) -> list[Device]:
        return [device for target in self.targets for device in devices_of(target)]

    @property
    def refusals(self) -> list[Refusal]:
        return list(self._refusals.values())

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(message for message, _ in self._refusals))

    def add(
        self,
        text: str,
        origin: str,
        *,
        folders: Sequence[Path] = (Path(),),
        extras: Collection[str] = (),
        constraint: bool = False,
        hashes: Hashes | None = None,
    ) -> None:
        """Take a requirement for the devices on which its marker holds, or record why it can't be taken."""
        if entry := self.parse(text, origin, folders, extras):
            entry = replace(entry, hashes=hashes) if hashes else entry
            self.take(entry, origin, extras=extras, constraint=constraint)

    def for_dependencies(self, target: Target) -> "Manifest":
        """An empty manifest with the same overrides, for the dependencies of one release."""
        return Manifest([target], indexes=self.indexes, overrides=self.overrides, own_names=self.own_names)

    def add_dependency(self, text: str, origin: str, extras: Collection[str]) -> None:
        """Take a line of a wheel's metadata. The operator did not write it, so no location is fetched."""
        self.add(text, origin, extras=extras)
        while self.own_sources:
            placed = self.own_sources.pop()
            if placed.entry.name in self.own_names:
                self.want(placed)
            else:
                remedy = (
                    "The farm fetches only the sources that you name. To build it, add it to the command."
                )
                cause = f"Can't build {placed.entry.name} @ {placed.entry.location}. {remedy}"
                self.refuse(origin, cause, placed.entry.name)

    def parse(
        self, text: str, origin: str, folders: Sequence[Path], extras: Collection[str] = ()
    ) -> Entry | None:
        """None for a malformed requirement, which is refused unless its marker rules it out."""
        try:
            return parse_requirement(text, folders)
        except ValueError as error:
            if not all(_is_ruled_out(text, device, extras) for device in self.devices):
                self.refuse(origin, error, name_before_location(text))
            return None

    def take(
        self,
        entry: Entry,
        origin: str,
        devices: Sequence[Device] | None = None,
        *,
        extras: Collection[str] = (),
        constraint: bool = False,
    ) -> None:
        with self.reporting(origin, entry.name):
            for each in [entry] if constraint else self.overrides.apply(entry, extras):
                offered = self.devices if devices is None else devices
                if holding := tuple(device for device in offered if applies(each.marker, device, extras)):
                    self._sort(Placed(each, origin, holding, constraint))

    def _sort(self, placed: Placed) -> None:
        entry = placed.entry
        if entry.location and entry.location.filename.endswith(".whl") and placed.origin != COMMAND_LINE:
            name, version, _, _ = parse_wheel_filename(entry.location.filename)
            cause = (
                f"Can't build {entry.location}: it is a wheel. Publish it with `wheelfarm import --private`."
            )
            pin = Entry(name, SpecifierSet(f"=={version}"), entry.extras)
            refusal = self.refuse(placed.origin, cause, name, placed.devices)
            refusal.from_private_index.append(replace(placed, entry=pin))
        elif entry.location:
            if (
                placed.origin == COMMAND_LINE
                and entry.location.kind == "path"
                and not os.path.lexists(entry.location.address)
            ):
                raise ValueError(f"There is no file or folder {entry.location.address}. Check the path.")
            self.own_sources.append(placed)
        elif entry.index and self.indexes.is_private(entry.index):
            error = ValueError(
                f"Can't build {entry.name}: it comes from the private index {entry.index}, and upstream's"
                " project of that name may be a stranger's. Build it from its folder or git URL, or"
                " publish its wheel with `wheelfarm import --private`. If that index only mirrors upstream,"
                " add it to the setting upstream_mirrors."
            )
            self.refuse(placed.origin, error, entry.name, placed.devices).from_private_index.append(placed)
        else:
            self.want(placed)

    def want(self, placed: Placed) -> None:
        """Take an entry as a requirement on the farm and its upstream, whatever source it names."""
        entry, chosen = placed.entry, self.constraints if placed.is_constraint else self.wants
        assert entry.name is not None
        for name in dict.fromkeys(device.target.name for device in placed.devices):
            machines = frozenset(device.machine for device in placed.devices if device.target.name == name)
            want = Want(entry.name, entry.specifier, entry.extras, placed.origin, machines, entry.hashes)
            chosen[name].append(want)
            if entry.hashes:
                self._hashed.setdefault((name, entry.name), []).append(want)

    def admit_private(self, names: Collection[str]) -> None:
        """These names take nothing from upstream, so it does not matter which index a file gives them."""
        for refusal in self.refusals:
            if refusal.from_private_index and refusal.name in names:
                del self._refusals[refusal.message, refusal.name]
                for placed in refusal.from_private_index:
                    # The hashes are of that index's files, and the farm has its own.
                    self.want(replace(placed, entry=replace(placed.entry, hashes=None)))

    def refuse(
        self, origin: str, cause: object, name: NormalizedName | None = None, devices: Sequence[Device] = ()
    ) -> Refusal:
        problem = str(cause) if origin == COMMAND_LINE else f"{origin}: {cause}"
        message = one_line(without_secrets(problem), 1000)
        refusal = self._refusals.setdefault((message, name), Refusal(message, name))
        concerned = [device.target.name for device in devices or self.devices]
        refusal.targets = list(dict.fromkeys(refusal.targets + concerned))
        return refusal

    @contextlib.contextmanager
    def reporting(self, origin: str, name: NormalizedName | None = None) -> Iterator[None]:
        """Make a ValueError a refusal of that line alone, so that the rest goes on."""
        try:
            yield
        except ValueError as error:
            self.refuse(origin, error, name)

    def offer(self, kind: str, names: Iterable[str]) -> None:
        self.offered.update((kind, canonicalize_name(name)) for name in names)

    def withheld(self, target: Target) -> set[NormalizedName]:
        """The projects of refused lines. No other line or dependency may bring them in from upstream."""
        refused = {each.name for each in self._refusals.values() if each.name and target.name in each.targets}
        return refused | {name for name, _ in self.previewed}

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

    def locked_digests(self, target: Target, name: str) -> set[str]:
        """The hashes that choose among the farm's builds. A source that the command names outranks them."""
        hashed = () if name in self.own_names else self._hashed.get((target.name, name), ())
        return {digest for want in hashed if want.hashes for digest in want.hashes.digests}

    def specs(self, target: Target) -> list[Spec]:
        """One spec for each release to build, when dependencies are left out.

        Lines of files that name one project narrow each other, as in pip. Several exact pins, and specs on
        the command line, each stand for a release of their own.
        """
        withheld, specs = self.withheld(target), []
        for device in devices_of(target):
            limits = self.limits(device)
            for name, wants in by_name(self.wants_on(device)).items():
                listed = [want for want in wants if want.origin != COMMAND_LINE]
                pins = [want for want in listed if want.is_pinned]
                ranges = [want for want in listed if not want.is_pinned]
                releases = [[want] for want in wants if want.origin == COMMAND_LINE]
                releases += [[pin, *ranges] for pin in pins] or ([ranges] if ranges else [])
                specs += [Spec(name, self.narrowed([*each, *limits.get(name, ())])) for each in releases]
        return [spec for spec in dict.fromkeys(specs) if spec.name not in withheld]

    def narrowed(self, wants: Sequence[Want]) -> SpecifierSet:
        """The versions that meet all of these."""
        return intersection([want.specifier for want in wants], self.prereleases)


def _is_ruled_out(text: str, device: Device, extras: Collection[str]) -> bool:
    """A path for Windows, or a malformed dependency of an unused extra, is nobody's problem here."""
    try:
        return len(text) <= MAX_REQUIREMENT_LENGTH and not applies(split_marker(text)[1], device, extras)
    except ValueError:
        return False


def by_name(wants: Iterable[Want]) -> dict[NormalizedName, list[Want]]:
    grouped: dict[NormalizedName, list[Want]] = {}
    for want in wants:
        grouped.setdefault(want.name, []).append(want)
    return grouped
