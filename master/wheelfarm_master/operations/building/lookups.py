"""What one command learns from upstream and from the farm. Each question is asked once."""

import functools
import itertools
import tempfile
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

from packaging.utils import NormalizedName, parse_wheel_filename
from packaging.version import Version
from sqlalchemy import Engine

from wheelfarm_common.index_pages.listing import ListedFile, Listing
from wheelfarm_common.model.builds import WheelFile
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_common.wheels.retag import retag
from wheelfarm_master.catalogue.listings import RecordedProject, recent_releases, recorded_project
from wheelfarm_master.catalogue.private_names import is_private
from wheelfarm_master.catalogue.snapshots import own_releases
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.index.contents import WheelRecord, wheel_records
from wheelfarm_master.index.pinned_builds import PinnedBuild, pinned_builds
from wheelfarm_master.index.reading import UsableWheel, usable_wheels
from wheelfarm_master.index.stored_wheels import verify_project
from wheelfarm_master.operations.building.read import Reading
from wheelfarm_master.operations.refresh import as_served
from wheelfarm_master.storage.blobs import BlobStore
from wheelfarm_master.upstream.background import Background
from wheelfarm_master.upstream.client import UnknownProjectError, UpstreamError, shared_client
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
        fetch: Callable[[NormalizedName], RecordedProject | None],
        on_lookup: Callable[[int], None],
    ) -> None:
        self._database = database
        self._files = files
        self._keep_deleted = settings.keep_deleted
        self._upstream = settings.upstream
        self._reading = reading
        self._scratch = scratch
        self._fetch = fetch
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
        self._recent = functools.cache(self._load_recent)
        self.farm_wheels = functools.cache(self._load_wheels)
        self.pinned_builds = functools.cache(self._load_pinned_builds)
        self.tagged_digest = functools.cache(self._tagged_digest)

    def locked_listing(self, name: NormalizedName, versions: frozenset[Version]) -> Listing | None:
        """One that will do for releases that a lock pins. Upstream is not asked again within minutes.

        With --strict it is, since a yank is a warning.
        """
        if not self._reading.request.strict and not self._is_other_code(name):
            recent = self._recent(name, versions)
            if recent and recent.releases.keys() == versions:
                return recent
        return self.listings.result(name)

    def _load_recent(self, name: NormalizedName, versions: frozenset[Version]) -> Listing | None:
        with self._database.connect() as connection:
            listing = recent_releases(connection, name, versions, shared_client(self._upstream).url, _RECENT)
            return listing and as_served(connection, RecordedProject(0, listing, {})).listing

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
            return as_served(connection, project).listing if project else None

    def _fetch_or_recall(self, name: NormalizedName) -> RecordedProject | None:
        try:
            return self._fetch(name)
        except UpstreamError as error:
            self.outages[name] = error
        with self._database.connect() as connection:
            return recorded_project(connection, name)

    def _is_other_code(self, name: NormalizedName) -> bool:
        """Whether the farm's wheels of that name are not what the command means by it."""
        return name in self._reading.manifest.own_names or name in self.strangers

    def _load_wheels(self, name: NormalizedName, target: str) -> dict[Version, list[UsableWheel]]:
        """Those on offer, by release, with the newest build first."""
        wheels: dict[Version, list[UsableWheel]] = {}
        if not self._is_other_code(name):
            with self._database.connect() as connection:
                for wheel in usable_wheels(connection, name, target, self._keep_deleted):
                    wheels.setdefault(parse_wheel_filename(wheel.file.filename)[1], []).append(wheel)
        return wheels

    def _load_pinned_builds(
        self, name: NormalizedName, target: str, digests: frozenset[str]
    ) -> dict[Version, PinnedBuild]:
        if not digests or self._is_other_code(name):
            return {}
        builds = self._read_pinned_builds(name, target, digests)
        if not builds or self._reading.request.dry_run:
            return builds
        # No job is asked for, so nothing else would notice that the store has lost a wheel.
        for version in builds:
            verify_project(self._database, self._files, name, str(version))
        return self._read_pinned_builds(name, target, digests)

    def _read_pinned_builds(
        self, name: str, target: str, digests: frozenset[str]
    ) -> dict[Version, PinnedBuild]:
        sha256s = {digest.removeprefix("sha256:") for digest in digests}
        with self._database.connect() as connection:
            return pinned_builds(connection, name, target, sha256s, self._keep_deleted)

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
