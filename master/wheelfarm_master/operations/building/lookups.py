"""What one command learns from upstream and from the farm. Each question is asked once."""

import functools
import itertools
import tempfile
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from pathlib import Path

from packaging.utils import NormalizedName, parse_wheel_filename
from packaging.version import Version
from sqlalchemy import Engine

from wheelfarm_common.index_pages.listing import ListedFile, Listing
from wheelfarm_common.model.builds import WheelFile
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import without_credentials
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_common.wheels.retag import retag
from wheelfarm_master.catalogue.listings import RecordedProject, recent_releases, recorded_project
from wheelfarm_master.catalogue.private_names import is_private
from wheelfarm_master.catalogue.snapshots import own_releases
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.index.contents import WheelRecord, wheel_records
from wheelfarm_master.index.pinned_builds import PinnedBuild, pinned_builds
from wheelfarm_master.index.reading import UsableWheel, as_served, usable_wheels
from wheelfarm_master.index.stored_wheels import verify_releases
from wheelfarm_master.operations.building.read import Reading
from wheelfarm_master.storage.blobs import BlobStore
from wheelfarm_master.upstream.background import Background
from wheelfarm_master.upstream.errors import UnknownProjectError, UpstreamError
from wheelfarm_master.upstream.wheel_downloads import UpstreamWheels

_RECENT = timedelta(minutes=10)
"""For so long PyPI lets its own pages be cached."""


class Lookups:
    def __init__(
        self,
        database: Engine,
        files: BlobStore,
        settings: Settings,
        reading: Reading,
        scratch: Path,
        on_lookup: Callable[[int], None],
    ) -> None:
        self._database = database
        self._files = files
        self._keep_deleted = settings.keep_deleted
        self._settings = settings
        self._reading = reading
        self._scratch = scratch
        self._on_lookup = on_lookup
        self._counter = itertools.count(1)
        self.downloads = UpstreamWheels(settings.upstream, scratch, settings.home / "downloads")
        self.listings = Background(self._load_listing)
        """None for a project that upstream does not have. While upstream is away, it is as last recorded."""
        self.outages: dict[NormalizedName, UpstreamError] = {}
        """Why upstream could not be asked, for each of `listings` that has been looked up in vain."""
        with database.connect() as connection:
            self.strangers = {
                name for name in reading.locked_private_names if not is_private(connection, name)
            }
        """The names that a lock has as private, and this farm has not. Their listings are empty."""
        self._recent: dict[tuple[str, frozenset[Version]], Listing | None] = {}
        self._wheels: dict[tuple[str, str], dict[Version, list[UsableWheel]]] = {}
        self._pinned: dict[tuple[str, str, frozenset[str]], dict[Version, PinnedBuild]] = {}
        self.tagged_digest = functools.cache(self._tagged_digest)

    def read_ahead(self, target: Target) -> None:
        """Ask about all of a lock's projects at once, and not with several statements for each."""
        reading = self._reading
        versions = {name: reading.locked_versions(target, name) for name in reading.locked_names(target)}
        self._read_recent(versions)
        # The others must wait for upstream's answer, which may withdraw their wheels.
        if names := [name for name in versions if self._recent[name, versions[name]]]:
            self._read_wheels(names, target.name)
            self._read_pinned({name: reading.digests(target, name) for name in names}, target.name)

    def locked_listing(self, name: NormalizedName, versions: frozenset[Version]) -> Listing | None:
        """One that will do for releases that a lock pins. Upstream is not asked again within minutes.

        With --strict it is, since a yank is a warning.
        """
        if (name, versions) not in self._recent:
            self._read_recent({name: versions})
        return self._recent[name, versions] or self.listings.result(name)

    def _read_recent(self, versions: Mapping[NormalizedName, frozenset[Version]]) -> None:
        asked: dict[str, frozenset[Version]] = {
            name: each for name, each in versions.items() if not self._is_other_code(name)
        }
        found = {}
        if asked and not self._reading.request.strict:
            with self._database.connect() as connection:
                source = without_credentials(self._settings.upstream)
                for listing in as_served(connection, recent_releases(connection, asked, source, _RECENT)):
                    if listing.releases.keys() == asked[listing.name]:
                        found[listing.name] = listing
        self._recent.update({(name, each): found.get(name) for name, each in versions.items()})

    def _load_listing(self, name: NormalizedName) -> Listing | None:
        if versions := {source.version for source in self._reading.sources if source.name == name}:
            files = tuple(ListedFile(f"{name}-{version}.tar.gz", "", version=version) for version in versions)
            return Listing(name, files, is_private=True)
        if name in self.strangers:
            return Listing(name, is_private=True)
        try:
            project = self._fetch_or_recall(name)
        except UnknownProjectError:
            return None
        finally:
            self._on_lookup(next(self._counter))
        with self._database.connect() as connection:
            return as_served(connection, [project.listing])[0] if project else None

    def _fetch_or_recall(self, name: NormalizedName) -> RecordedProject | None:
        # With a lock's recent pins, no command gets here. The HTTP client is slow to import.
        from wheelfarm_master.operations.refresh import preview_project, refresh_project

        fetch = preview_project if self._reading.request.dry_run else refresh_project
        try:
            return fetch(self._database, self._settings, name)
        except UpstreamError as error:
            self.outages[name] = error
        with self._database.connect() as connection:
            return recorded_project(connection, name)

    def _is_other_code(self, name: NormalizedName) -> bool:
        """Whether the farm's wheels of that name are not what the command means by it."""
        return name in self._reading.manifest.own_names or name in self.strangers

    def farm_wheels(self, name: NormalizedName, target: str) -> dict[Version, list[UsableWheel]]:
        """Those on offer, by release, with the newest build first."""
        if self._is_other_code(name):
            return {}
        if (name, target) not in self._wheels:
            self._read_wheels([name], target)
        return self._wheels[name, target]

    def _read_wheels(self, names: Collection[str], target: str) -> None:
        with self._database.connect() as connection:
            found = usable_wheels(connection, names, target, self._keep_deleted)
        for name, wheels in found.items():
            by_release: dict[Version, list[UsableWheel]] = {}
            for wheel in wheels:
                by_release.setdefault(parse_wheel_filename(wheel.file.filename)[1], []).append(wheel)
            self._wheels[name, target] = by_release

    def pinned_builds(
        self, name: NormalizedName, target: str, digests: frozenset[str]
    ) -> dict[Version, PinnedBuild]:
        if not digests or self._is_other_code(name):
            return {}
        if (name, target, digests) not in self._pinned:
            self._read_pinned({name: digests}, target)
        return self._pinned[name, target, digests]

    def _read_pinned(self, digests: Mapping[str, frozenset[str]], target: str) -> None:
        def read() -> dict[str, dict[Version, PinnedBuild]]:
            with self._database.connect() as connection:
                return pinned_builds(connection, digests, target, self._keep_deleted)

        found = read()
        releases = [(name, version) for name, builds in found.items() for version in builds]
        # No job is asked for, so nothing else would notice that the store has lost a wheel.
        if not self._reading.request.dry_run and verify_releases(self._database, self._files, releases):
            found = read()
        self._pinned.update({(name, target, digests[name]): builds for name, builds in found.items()})

    def withdrawn_wheels(self, name: NormalizedName, target: str) -> list[WheelRecord]:
        with self._database.connect() as connection:
            records = wheel_records(connection, self._keep_deleted, names=[name], targets=[target])
            return [record for record in records if record.withdrawal]

    def source_digests(self, name: NormalizedName, version: Version) -> set[str]:
        """Of a private release's stored source."""
        with self._database.connect() as connection:
            stored = own_releases(connection, name=name)
        return {f"sha256:{each.snapshot.sha256}" for each in stored if each.version == version}

    def _tagged_digest(self, wheel: WheelFile, build_number: int) -> str | None:
        """What a stored wheel's hash would be if it were published under that tag, where 0 is none."""
        if not build_number:
            return f"sha256:{wheel.sha256}"
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            stored, tagged = Path(folder, "stored"), Path(folder, "tagged")
            if not self._files.copy_to(wheel.sha256, stored):
                return None
            retag(stored, wheel.filename, tagged, build_number=build_number)
            return f"sha256:{hash_file(tagged)}"
