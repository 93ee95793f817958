"""Turning a manifest's own sources into releases of private names, which then build like any other."""

import shutil
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName, canonicalize_name
from packaging.version import Version

from wheelfarm_common.model.builds import Snapshot, SourceMetadata
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.text import one_line
from wheelfarm_common.protocol.messages import FindWheels
from wheelfarm_master.catalogue.private_names import private_names
from wheelfarm_master.catalogue.snapshots import own_releases, set_snapshot
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.reading import answer_wheel_request
from wheelfarm_master.index.withdrawals import make_private
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.locations import Location, without_secrets
from wheelfarm_master.manifests.manifest import Placed
from wheelfarm_master.manifests.requirements import Entry
from wheelfarm_master.operations.refresh import request_release
from wheelfarm_master.own_sources.dependencies import further_sources
from wheelfarm_master.own_sources.metadata import Sandbox
from wheelfarm_master.own_sources.taking import Taken, restore_snapshot, take_snapshot
from wheelfarm_master.queue.build_orders import write_metadata_order
from wheelfarm_master.queue.jobs import hold_open_jobs
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.upstream.listing import project_name, read_version

_MAX_WAITS = 5
_MAX_SOURCES = 500


@dataclass(frozen=True, eq=False)
class _Release:
    name: NormalizedName
    version: Version
    taken: Taken
    metadata: SourceMetadata
    is_changed: bool = False
    """In a dry run, whether a real run would store new files."""


@dataclass
class OwnSources:
    farm: Farm
    manifest: ManifestDraft
    scratch: Path
    wait: Callable[[Sequence[JobResult]], list[JobResult]]
    """For the build requirements that a backend needs in order to say a project's version."""
    progress: Callable[[str], None]
    with_deps: bool = False
    dry_run: bool = False
    outputs: Collection[Path] = ()
    """What the command writes, which is no part of a source even when it lies inside."""
    previewed: dict[tuple[NormalizedName, str], str] = field(default_factory=dict)
    """By project and target, the version of each that a dry run has not stored, and so can't look up."""
    _taken: dict[Location, Taken] = field(default_factory=dict)
    _releases: dict[Location, _Release] = field(default_factory=dict)

    def adopt_all(self) -> None:
        """Put a pin in the manifest for each own source, or a refusal."""
        manifest, followed = self.manifest, set()
        named = {want.name for wants in manifest.wants.values() for want in wants}
        pending = [
            each
            for each in manifest.own_sources
            if self.with_deps or not each.is_constraint or each.entry.name in named
        ]
        needs: dict[_Release, set[str | None]] = {}
        while pending:
            # A project that states its version comes first, since another's backend may need it.
            taken = [(placed, found) for placed in pending if (found := self._take(placed))]
            pending = []
            taken.sort(key=lambda each: each[1].declaration.metadata is None)
            adopted = [(placed, self._adopt(placed, found)) for placed, found in taken]
            for placed, release in adopted:
                if release and (key := (release, placed.entry.extras, placed.devices)) not in followed:
                    followed.add(key)
                    further = self._follow(release, placed)
                    needs.setdefault(release, set()).update(each.entry.name for each in further)
                    pending += map(self._prefer_named, further)
        for release, names in needs.items():
            self._note_served(release, [name for name in manifest.own_names if name in names])
        if any(refusal.from_private_index for refusal in manifest.refusals):
            with self.farm.database.connect() as connection:
                # An unconfirmed name may turn public at the very next look at upstream.
                confirmed = [name for name, is_sure in private_names(connection).items() if is_sure]
            manifest.admit_private({*confirmed, *manifest.own_names})

    def _note_served(self, release: _Release, names: Collection[str]) -> None:
        """A wheel that was built while it named these dependencies by URL is built again."""
        snapshot = release.taken.snapshot
        if not self.dry_run and not set(names) <= set(snapshot.served):
            served = tuple(sorted({*snapshot.served, *names}))
            self._record(release, replace(snapshot, served=served), is_changed=True)

    def _follow(self, release: _Release, placed: Placed) -> list[Placed]:
        try:
            return list(
                further_sources(
                    release.taken, release.metadata, placed, self.manifest, with_deps=self.with_deps
                )
            )
        except FarmError as error:
            self._refuse(placed, error, release.name)
            return []

    def _prefer_named(self, placed: Placed) -> Placed:
        """A source that the command names stands in for the one that a dependency gives, as a fork would."""
        same = (location for location, release in self._releases.items() if release.name == placed.entry.name)
        return replace(placed, entry=replace(placed.entry, location=next(same, placed.entry.location)))

    def _refuse(self, placed: Placed, error: FarmError, name: NormalizedName | None = None) -> None:
        cause = f"Can't build {placed.entry.location}. {error}"
        self.manifest.refuse(placed.origin, cause, name or placed.entry.name, placed.devices)

    def _take(self, placed: Placed) -> Taken | None:
        location, hashes = placed.entry.location, placed.entry.hashes
        assert location
        try:
            if location not in self._taken:
                if len(self._taken) >= _MAX_SOURCES:
                    raise FarmError(f"A command takes at most {_MAX_SOURCES} own sources", "Split it.")
                self._taken[location] = self._snapshot_of(location, hashes.digests if hashes else ())
                self.manifest.notes += map(one_line, self._taken[location].notes)
            return self._taken[location]
        except FarmError as error:
            self._refuse(placed, error)
            return None

    def _snapshot_of(self, location: Location, allowed: Collection[str]) -> Taken:
        farm, scratch = self.farm, Path(tempfile.mkdtemp(dir=self.scratch))
        # A snapshot's name has the full commit, so only a location that pins one can match.
        with farm.database.connect() as connection:
            known = own_releases(connection, filename=str(location)) if location.kind == "git" else []
        if known and farm.files.copy_to(known[0].snapshot.sha256, scratch / "stored"):
            return restore_snapshot(location, known[0].snapshot, scratch / "stored")
        self.progress(f"Taking a snapshot of {location}")
        return take_snapshot(
            location, scratch, allowed, [farm.settings.home, farm.settings.cache, *self.outputs]
        )

    def _adopt(self, placed: Placed, taken: Taken) -> _Release | None:
        location = placed.entry.location
        assert location
        try:
            release = self._releases.get(location) or self._identify(placed, taken)
            if placed.entry.name not in (None, release.name):
                raise FarmError(f"It is {release.name}, and not {placed.entry.name}", "Correct the name.")
            if location not in self._releases:
                release = self._releases[location] = self._store(release)
        except FarmError as error:
            self._refuse(
                placed, error, placed.entry.name or canonicalize_name(taken.declaration.name) or None
            )
            return None
        # == would also match a local version, such as 1.0+gabc123, from an earlier snapshot.
        pin = Entry(release.name, SpecifierSet(f"==={release.version}"), placed.entry.extras)
        self.manifest.want(replace(placed, entry=pin))
        self.manifest.own_names.add(release.name)
        for device in placed.devices if self.dry_run and release.is_changed else ():
            self.previewed[release.name, device.target.name] = str(release.version)
        return release

    def _identify(self, placed: Placed, taken: Taken) -> _Release:
        metadata = taken.declaration.metadata or self._remembered_metadata(taken)
        if metadata is None:
            metadata = self._ask_backend(placed, taken)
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
        if all(text == without_secrets(text) for text in references):
            taken = replace(taken, snapshot=replace(taken.snapshot, references=references))
        return _Release(canonicalize_name(name), version, taken, replace(metadata, requirements=references))

    def _store(self, release: _Release) -> _Release:
        name, version, snapshot = release.name, release.version, release.taken.snapshot
        for other in self._releases.values():
            if (other.name, other.version) == (
                name,
                version,
            ) and other.taken.snapshot.fingerprint != snapshot.fingerprint:
                raise FarmError(f"{other.taken.location} is {name} {version} too", "Name only one of them.")
        with self.farm.database.connect() as connection:
            current = next(
                (each for each in own_releases(connection, name=name) if each.version == version), None
            )
        is_changed = current is None or current.snapshot.fingerprint != snapshot.fingerprint
        if self.dry_run:
            return replace(release, version=current.version if current else version, is_changed=is_changed)
        snapshot = replace(snapshot, served=current.snapshot.served if current else ())
        self.farm.files.add(release.taken.path, snapshot.sha256)
        version = self._record(release, snapshot, is_changed=is_changed)
        return replace(release, version=version, taken=replace(release.taken, snapshot=snapshot))

    def _record(self, release: _Release, snapshot: Snapshot, *, is_changed: bool) -> Version:
        """Returns the version as the farm spells it: of 1.0 and 1.0.0, the first seen stands for both."""
        name = release.name
        with self.farm.database.begin() as connection:
            if make_private(connection, name):
                self.manifest.notes.append(f"{name} is now a private name, and takes nothing from upstream.")
            hold_open_jobs(connection, name)
            set_snapshot(connection, name, release.version, snapshot, is_changed=is_changed)
            spellings = (each.version for each in own_releases(connection, name=name))
            return next(each for each in spellings if each == release.version)

    def _remembered_metadata(self, taken: Taken) -> SourceMetadata | None:
        with self.farm.database.connect() as connection:
            for known in own_releases(connection, sha256=taken.snapshot.sha256):
                if (
                    known.snapshot.fingerprint == taken.snapshot.fingerprint
                    and known.snapshot.references is not None
                ):
                    return SourceMetadata(known.name, str(known.version), known.snapshot.references)
        return None

    def _ask_backend(self, placed: Placed, taken: Taken) -> SourceMetadata:
        self.progress(f"Asking the build backend of {placed.entry.location} for its name and version")
        farm, target = self.farm, placed.devices[0].target
        name = project_name(placed.entry.name or taken.declaration.name) or ""
        order = write_metadata_order(farm.settings, target, name, taken.snapshot.as_sdist())

        def copy_blob(sha256: str, destination: Path) -> object:
            is_snapshot = sha256 == taken.snapshot.sha256
            return (
                shutil.copyfile(taken.path, destination)
                if is_snapshot
                else farm.files.copy_to(sha256, destination)
            )

        def wheels(project: str) -> object:
            question = FindWheels(0, target.name, project)
            return answer_wheel_request(farm.database, farm.files, farm.settings, question)

        sandbox = Sandbox(
            farm.settings.cache, wheels, copy_blob, lambda stage: self.progress(f"In the sandbox: {stage}")
        )
        for _ in range(_MAX_WAITS):
            folder = Path(tempfile.mkdtemp(dir=self.scratch))
            report = sandbox.ask_backend(order, folder)
            if report.metadata:
                return report.metadata
            if report.diagnosis or self.dry_run:
                break
            ended = self.wait([request_release(farm, Spec.parse(need), target) for need in report.needs])
            if not all(end.state.is_final for end in ended):
                break
            failures = zip(report.needs, ended, strict=True)
            refused = {need: str(end.reason or end.state) for need, end in failures if not end.wheels}
            order = replace(order, refused_requirements=order.refused_requirements | refused)
        if not report.diagnosis:
            raise FarmError(
                f"Its backend needs {', '.join(report.needs)}", "Run this again once that is built."
            )
        log = shutil.move(folder / "log", farm.settings.home / "metadata.log")
        raise FarmError(
            f"Its backend can't say its name and version. {report.diagnosis.summary}",
            f"{report.diagnosis.advice} The log is {log}",
        )
