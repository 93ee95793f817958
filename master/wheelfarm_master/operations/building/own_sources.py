"""Reading a command's own sources: a snapshot, a name and a version for each, and for those that it needs."""

import contextlib
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName, canonicalize_name
from packaging.version import Version
from sqlalchemy import Engine

from wheelfarm_common.index_pages.listing import project_name, read_version
from wheelfarm_common.model.builds import Snapshot, SourceMetadata
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_master.catalogue.private_names import private_names
from wheelfarm_master.catalogue.snapshots import OwnRelease, own_releases
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.locations import Location
from wheelfarm_master.manifests.manifest import Placed
from wheelfarm_master.manifests.requirements import Entry
from wheelfarm_master.own_sources.dependencies import further_sources
from wheelfarm_master.own_sources.origins import taken_from_elsewhere
from wheelfarm_master.own_sources.taking import Taken, restore_snapshot, take_snapshot
from wheelfarm_master.storage.blobs import BlobStore

_MAX_SOURCES = 500


@frozen
class NamedSource:
    name: NormalizedName
    version: Version
    snapshot: Snapshot
    archive: Path
    """The snapshot's file, which lasts as long as the command."""
    metadata: SourceMetadata
    """Of its requirements, only those that are given by URL."""
    targets: frozenset[str] = frozenset()
    """Those for which a line or a dependency names it."""


@frozen
class Origins:
    """What own projects take from elsewhere than upstream, beyond the sources that the command builds."""

    names: frozenset[str] = frozenset()
    sources: tuple[NamedSource, ...] = ()
    """Of those names, the folders on this machine that the farm has no source of yet."""


AskBackend = Callable[[Taken, str, Target, Sequence[NamedSource]], SourceMetadata]
"""It gets the project's name if that is known, and the sources so far, which the backend may need."""


@dataclass
class SourceReader:
    database: Engine
    files: BlobStore
    scratch: Path
    left_out: Collection[Path]
    """The farm's folders and the command's outputs, which are no part of a source that holds them."""
    ask_backend: AskBackend
    progress: Callable[[str], None]
    _taken: dict[Location, Taken] = field(default_factory=dict)
    _named: dict[Location, NamedSource] = field(default_factory=dict)

    def pin_all(self, draft: ManifestDraft, *, with_deps: bool) -> tuple[NamedSource, ...]:
        """Put a pin in the draft for each own source, or a refusal."""
        wanted = {want.name for wants in draft.wants.values() for want in wants}
        pending = [
            each
            for each in draft.own_sources
            if with_deps or not each.is_constraint or each.entry.name in wanted
        ]
        followed = set()
        needs: dict[Location, set[str | None]] = {}
        while pending:
            pinned = self._pin_each(draft, pending)
            pending = []
            for placed, location in pinned:
                if (location, placed.entry.extras, placed.devices) not in followed:
                    followed.add((location, placed.entry.extras, placed.devices))
                    further = self._follow(draft, placed, location, with_deps)
                    needs.setdefault(location, set()).update(each.entry.name for each in further)
                    pending += map(self._prefer_named, further)
        if any(refusal.from_private_index for refusal in draft.refusals):
            with self.database.connect() as connection:
                # An unconfirmed name may turn public at the very next look at upstream.
                confirmed = [name for name, is_sure in private_names(connection).items() if is_sure]
            draft.admit_private({*confirmed, *draft.own_names})
        return tuple(
            self._with_served(source, draft.own_names.intersection(needs.get(location, ())))
            for location, source in self._named.items()
        )

    def origins(self, draft: ManifestDraft, targets: Sequence[Target]) -> Origins:
        """Call it after `pin_all`. Of a folder that can't be taken, only the name is remembered."""
        names: set[str] = set()
        sources = []
        pending = list(self._named)
        for location in pending:
            # A fetched project can't reach into this machine.
            may_name_folders = _is_folder(location)
            for placed in taken_from_elsewhere(self._taken[location].declaration, targets, draft.indexes):
                name, folder = placed.entry.name, placed.entry.location
                if not name or name in names or name in draft.own_names:
                    continue
                names.add(name)
                if may_name_folders and folder and _is_folder(folder) and not self._stored(name=name):
                    with contextlib.suppress(FarmError):
                        self._take(folder, placed.entry)
                        # Running its backend is too much for a project that may never be needed.
                        if self._taken[folder].declaration.metadata:
                            sources.append(self._name(placed, folder))
                            pending.append(folder)
        return Origins(frozenset(names), tuple(sources))

    def _pin_each(self, draft: ManifestDraft, entries: Sequence[Placed]) -> list[tuple[Placed, Location]]:
        """Those that were not refused."""
        taken = []
        for placed in entries:
            assert placed.entry.location
            try:
                draft.notes += map(one_line, self._take(placed.entry.location, placed.entry))
                taken.append((placed, placed.entry.location))
            except FarmError as error:
                _refuse(draft, placed, error, placed.entry.name)
        # A project that states its version comes first, since another's backend may need it.
        taken.sort(key=lambda each: self._taken[each[1]].declaration.metadata is None)
        pinned = []
        for placed, location in taken:
            try:
                source = self._name(placed, location)
            except FarmError as error:
                declared = canonicalize_name(self._taken[location].declaration.name)
                _refuse(draft, placed, error, placed.entry.name or declared or None)
                continue
            # == would also match a local version, such as 1.0+gabc123.
            pin = Entry(source.name, SpecifierSet(f"==={source.version}"), placed.entry.extras)
            draft.want(replace(placed, entry=pin))
            draft.own_names.add(source.name)
            pinned.append((placed, location))
        return pinned

    def _take(self, location: Location, entry: Entry) -> Sequence[str]:
        """Returns the notes of a new snapshot."""
        if location in self._taken:
            return ()
        if len(self._taken) >= _MAX_SOURCES:
            raise FarmError(f"A command takes at most {_MAX_SOURCES} own sources", "Split it.")
        scratch = Path(tempfile.mkdtemp(dir=self.scratch))
        # A snapshot's name has the full commit, so only a location that pins one can match.
        known = self._stored(filename=str(location)) if location.kind == "git" else []
        if known and self.files.copy_to(known[0].snapshot.sha256, scratch / "stored"):
            taken = restore_snapshot(location, known[0].snapshot, scratch / "stored")
        else:
            self.progress(f"Taking a snapshot of {location}")
            taken = take_snapshot(
                location, scratch, entry.hashes.digests if entry.hashes else (), self.left_out
            )
        self._taken[location] = taken
        return taken.notes

    def _name(self, placed: Placed, location: Location) -> NamedSource:
        source = self._named.get(location) or self._identify(placed, self._taken[location])
        if placed.entry.name not in (None, source.name):
            raise FarmError(f"It is {source.name}, and not {placed.entry.name}", "Correct the name.")
        for place, other in self._named.items():
            is_namesake = (other.name, other.version) == (source.name, source.version)
            if is_namesake and other.snapshot.fingerprint != source.snapshot.fingerprint:
                raise FarmError(f"{place} is {source.name} {source.version} too", "Name only one of them.")
        targets = source.targets | {device.target.name for device in placed.devices}
        self._named[location] = replace(source, targets=targets)
        return self._named[location]

    def _identify(self, placed: Placed, taken: Taken) -> NamedSource:
        metadata = taken.declaration.metadata
        if metadata is None:
            known_name = project_name(placed.entry.name or taken.declaration.name) or ""
            metadata = self.ask_backend(taken, known_name, placed.devices[0].target, [*self._named.values()])
        name, version = project_name(metadata.name), read_version(metadata.version)
        if not name or name == "unknown":
            raise FarmError(
                f"Its name, {metadata.name[:100]!r}, is not a project's", "Set one in pyproject.toml."
            )
        if not version:
            raise FarmError(
                f"Its version, {metadata.version[:100]!r}, is not valid", "Write one such as 1.0."
            )
        references = tuple(text for text in metadata.requirements if "@" in text)
        metadata = replace(metadata, requirements=references)
        return NamedSource(canonicalize_name(name), version, taken.snapshot, taken.path, metadata)

    def _follow(
        self, draft: ManifestDraft, placed: Placed, location: Location, with_deps: bool
    ) -> list[Placed]:
        source = self._named[location]
        try:
            return list(
                further_sources(self._taken[location], source.metadata, placed, draft, with_deps=with_deps)
            )
        except FarmError as error:
            _refuse(draft, placed, error, source.name)
            return []

    def _prefer_named(self, placed: Placed) -> Placed:
        """A source that the command names stands in for the one that a dependency gives, as a fork would."""
        for location, source in self._named.items():
            if source.name == placed.entry.name:
                return replace(placed, entry=replace(placed.entry, location=location))
        return placed

    def _with_served(self, source: NamedSource, names: Collection[str]) -> NamedSource:
        """The dependencies that the farm serves lose their URLs in the wheel, and later builds keep it so."""
        served = set(names)
        for stored in self._stored(name=source.name):
            if stored.version == source.version:
                served.update(stored.snapshot.served)
        return replace(source, snapshot=replace(source.snapshot, served=tuple(sorted(served))))

    def _stored(self, **match: str) -> list[OwnRelease]:
        with self.database.connect() as connection:
            return own_releases(connection, **match)


def _is_folder(location: Location) -> bool:
    return location.kind == "path" and Path(location.address).is_dir()


def _refuse(draft: ManifestDraft, placed: Placed, error: FarmError, name: NormalizedName | None) -> None:
    draft.refuse(placed.origin, f"Can't build {placed.entry.location}. {error}", name, placed.devices)
