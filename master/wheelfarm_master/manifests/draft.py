"""Collecting a manifest line by line, with a refusal for each line that can't be taken."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName, canonicalize_name, parse_wheel_filename

from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_master.manifests.find_links import NO_INDEX, UNCHOSEN, FindLinks
from wheelfarm_master.manifests.locations import KnownIndexes, is_piwheels, without_secrets
from wheelfarm_master.manifests.manifest import COMMAND_LINE, Manifest, Overrides, Placed, Refusal, Want
from wheelfarm_master.manifests.requirements import (
    MAX_REQUIREMENT_LENGTH,
    Device,
    Entry,
    applies,
    devices_of,
    intersection,
    name_before_location,
    parse_requirement,
    split_marker,
)


@dataclass
class ManifestDraft:
    """Readers fill it in, and `finish` gives what the later steps work from."""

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
    notes: list[str] = field(default_factory=list)
    offered: set[tuple[str, str]] = field(default_factory=set)
    """Each ("extra", name) and ("group", name) that the files define."""
    files: set[Path] = field(default_factory=set)
    """The real path of each file that was read."""
    links: FindLinks = field(default_factory=FindLinks)
    private_names: set[str] = field(default_factory=set)
    _refusals: dict[tuple[str, str | None], Refusal] = field(default_factory=dict)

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
        self, text: str, origin: str, *, folders: Sequence[Path] = (Path(),), constraint: bool = False
    ) -> None:
        """Take a requirement for the devices on which its marker holds, or record why it can't be taken."""
        if entry := self.parse(text, origin, folders):
            self.take(entry, origin, constraint=constraint)

    def add_dependency(self, text: str, origin: str, extras: Collection[str]) -> None:
        """Take a line of a wheel's metadata. The operator did not write it, so no location is fetched."""
        if entry := self.parse(text, origin, [Path()], extras):
            self.take(entry, origin, extras=extras)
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
            self.refuse(placed.origin, cause, name, placed.devices, if_private=[replace(placed, entry=pin)])
        elif entry.location:
            is_absent = entry.location.kind == "path" and not os.path.lexists(entry.location.address)
            if is_absent and placed.origin == COMMAND_LINE:
                raise ValueError(f"There is no file or folder {entry.location.address}. Check the path.")
            self.own_sources.append(placed)
        elif entry.name in self.private_names or not entry.index:
            self.want(placed)
        elif entry.index in (NO_INDEX, UNCHOSEN):
            cause = f"Can't build {entry.name}: {entry.index}"
            self.refuse(placed.origin, cause, entry.name, placed.devices, if_private=[placed])
        elif self.indexes.is_private(entry.index):
            remedy = (
                "Build it from its folder or git URL, or publish its wheel with `wheelfarm import --private`."
                " For a public project, take that index out of the file, or give -r a lock file that says"
                " where each project is from. If the index only mirrors upstream, add it to upstream_mirrors."
            )
            cause = (
                f"Can't build {entry.name}: it comes from the private index {entry.index}, and upstream's"
                f" project of that name may be a stranger's. {remedy}"
            )
            self.refuse(placed.origin, cause, entry.name, placed.devices, if_private=[placed])
        elif entry.hashes and is_piwheels(entry.index):
            hashes = replace(entry.hashes, may_be_of_piwheels=True)
            self.want(replace(placed, entry=replace(entry, hashes=hashes)))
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

    def linked_sources(self, entry: Entry, origin: str, devices: Sequence[Device]) -> Iterator[Placed]:
        """For each target, the file in the --find-links folders that answers the entry, as a constraint."""
        assert entry.name is not None
        for target in dict.fromkeys(device.target for device in devices):
            limits = [want.specifier for want in self.constraints[target.name] if want.name == entry.name]
            specifier = intersection([entry.specifier, *limits], self.prereleases)
            with self.reporting(origin, entry.name):
                located = replace(entry, location=self.links.choose(entry.name, specifier, target))
                yield Placed(located, origin, tuple(on for on in devices if on.target == target), True)

    def admit_private(self, names: Collection[str]) -> None:
        """These names take nothing from upstream, so it does not matter which index a file gives them."""
        self.private_names.update(names)
        for refusal in self.refusals:
            if refusal.from_private_index and refusal.name in names:
                del self._refusals[refusal.message, refusal.name]
                for placed in refusal.from_private_index:
                    # The hashes are of that index's files, and the farm has its own.
                    self.want(replace(placed, entry=replace(placed.entry, hashes=None)))

    def refuse(
        self,
        origin: str,
        cause: object,
        name: NormalizedName | None = None,
        devices: Sequence[Device] = (),
        *,
        if_private: Sequence[Placed] = (),
    ) -> None:
        """`if_private` is what to take after all, if the name turns out to be private on this farm."""
        problem = str(cause) if origin == COMMAND_LINE else f"{origin}: {cause}"
        message = one_line(without_secrets(problem), 1000)
        earlier = self._refusals.get((message, name), Refusal(message, name))
        concerned = [device.target.name for device in devices or self.devices]
        targets = tuple(dict.fromkeys([*earlier.targets, *concerned]))
        self._refusals[message, name] = Refusal(
            message, name, targets, (*earlier.from_private_index, *if_private)
        )

    @contextlib.contextmanager
    def reporting(self, origin: str, name: NormalizedName | None = None) -> Iterator[None]:
        """Make a ValueError a refusal of that line alone, so that the rest goes on."""
        try:
            yield
        except ValueError as error:
            self.refuse(origin, error, name)

    def offer(self, kind: str, names: Iterable[str]) -> None:
        self.offered.update((kind, canonicalize_name(name)) for name in names)

    def finish(self) -> Manifest:
        names = [target.name for target in self.targets]
        return Manifest(
            tuple(self.targets),
            wants={name: tuple(self.wants[name]) for name in names},
            constraints={name: tuple(self.constraints[name]) for name in names},
            withheld={name: self._refused_names(name) for name in names},
            own_names=frozenset(self.own_names),
            private_names=frozenset(self.private_names | self.own_names),
            overrides=self.overrides,
            indexes=self.indexes,
            prereleases=self.prereleases,
        )

    def _refused_names(self, target: str) -> frozenset[NormalizedName]:
        return frozenset(each.name for each in self.refusals if each.name and target in each.targets)


def _is_ruled_out(text: str, device: Device, extras: Collection[str]) -> bool:
    """A path for Windows, or a malformed dependency of an unused extra, is nobody's problem here."""
    try:
        return len(text) <= MAX_REQUIREMENT_LENGTH and not applies(split_marker(text)[1], device, extras)
    except ValueError:
        return False
