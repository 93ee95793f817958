"""The static export: where each target's index stands, and bringing a folder into step with the database."""

import contextlib
import functools
import gzip
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, Engine

from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.targets import Target
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.farm import Farm
from wheelfarm_master.index import provenance, reading
from wheelfarm_master.index.export_folder import DamagedBlobError, Difference, ExportFolder
from wheelfarm_master.index.page import FarmWheel, page_of
from wheelfarm_master.index.render import Form, render_project, render_root
from wheelfarm_master.index.stored_wheels import damaged_filenames, scan_store, verify_blob
from wheelfarm_master.storage.blobs import BlobStore


class Mount(NamedTuple):
    path: str
    """Below the site's root, with no slash at either end."""
    target: Target

    def __hash__(self) -> int:
        """It is in the key of every cached page, and a whole Target is slow to hash."""
        return hash(self.path)

    @property
    def site_root(self) -> str:
        """The relative URL from a project's page up to the site's root."""
        return "../" * (self.path.count("/") + 2)


def mounts_of(settings: Settings) -> list[Mount]:
    by_name = [Mount(f"{name}/simple", target) for name, target in settings.targets.items()]
    return [Mount("simple", settings.target()), *by_name]


Part = Callable[[], Iterator[Difference]]
"""A piece of the export that is compared, and mended, from one reading of the database."""

PAGE_FILES = [f"index.{form}{suffix}" for form in Form for suffix in ("", ".gz")]
_BATCH = 500


def claim_folder(folder: ExportFolder, settings: Settings, files: BlobStore) -> None:
    root = folder.root.resolve()
    if root == settings.home.resolve() or files.holds(root):
        raise UsageError(f"{root} is the farm's own home or store", "Export to a folder of its own.")
    folder.claim(["files", provenance.PUBLIC_KEY_FILE, *(mount.path for mount in mounts_of(settings))])


def compare_page(folder: ExportFolder, path: str, form: Form, page: bytes) -> Iterator[Difference]:
    # The bytes are compared, so they must not depend on the processor, as those of faster compressors do.
    packed = gzip.compress(page, compresslevel=1, mtime=0)
    yield from folder.compare_content(f"{path}/index.{form}.gz", packed)
    yield from folder.compare_content(f"{path}/index.{form}", page)


class _WithdrawnError(Exception):
    """A wheel was marked as damaged after the part had read the database."""


class Export:
    """A thorough one reads every file. Otherwise a wheel or metadata file that is in place is trusted."""

    def __init__(
        self, folder: Path, database: Engine, files: BlobStore, settings: Settings, *, thorough: bool
    ) -> None:
        self._database = database
        self._files = files
        self._settings = settings
        self._folder = ExportFolder(folder)
        self._thorough = thorough
        self._mounts = mounts_of(settings)

    def claim(self) -> None:
        claim_folder(self._folder, self._settings, self._files)

    def mend(self, part: Part) -> int:
        """Bring one part up to date, and count the changes."""
        changes = 0
        with self._folder.locked():
            while True:
                # A wheel that turns out to be damaged is withdrawn, which changes the part.
                with contextlib.suppress(_WithdrawnError):
                    for difference in part():
                        difference.mend()
                        changes += 1
                    return changes

    def parts(self) -> Iterator[Part]:
        """The whole export, in an order that never leaves a link without its file."""
        after = ""
        while True:
            with self._database.connect() as connection:
                names = reading.exported_names(connection, after, _BATCH)
            if not names:
                break
            yield from map(self.project, names)
            after = names[-1]
        yield self.roots
        yield self._public_key
        yield self._stray_targets
        for mount in self._mounts:
            for batch in _batches(
                name for name in self._folder.entries(mount.path) if name not in PAGE_FILES
            ):
                yield functools.partial(self._stray_projects, mount.path, batch)
        for batch in _batches(self._folder.entries("files")):
            yield functools.partial(self._stray_files, batch)

    def project(self, name: str) -> Part:
        return functools.partial(self._project, name)

    def roots(self) -> Iterator[Difference]:
        for target in self._settings.targets:
            with self._database.connect() as connection:
                names = reading.listed_names(connection, target, self._settings.keep_deleted)
            for form in Form:
                page = render_root(names, form)
                for mount in self._mounts:
                    if mount.target.name == target:
                        yield from compare_page(self._folder, mount.path, form, page)

    def _project(self, name: str) -> Iterator[Difference]:
        merge, keep_deleted = self._settings.merge_upstream, self._settings.keep_deleted
        with reading.snapshot(self._database) as connection:
            project = reading.read_project(
                connection, name, target=None, merge=merge, keep_deleted=keep_deleted
            )
            if project is None:
                return
            offered = {(wheel.sha256, wheel.filename): wheel for wheel in project.offered_wheels}
            for wheel in offered.values():
                yield from self._wheel(connection, wheel)
            withdrawn = [wheel for wheel in project.wheels if (wheel.sha256, wheel.filename) not in offered]
            damaged = reading.damaged_hashes(connection, name, keep_deleted) if withdrawn else set()
        for mount in self._mounts:
            folder = f"{mount.path}/{name}"
            page = page_of(project, mount.target) if project.concerns(mount.target.name) else None
            if page is None:
                yield from self._folder.compare_absence(folder)
                continue
            for form in Form:
                yield from compare_page(
                    self._folder, folder, form, render_project(page, form, mount.site_root)
                )
        for sha256, filename, size in {(wheel.sha256, wheel.filename, wheel.size) for wheel in withdrawn}:
            path = f"files/{sha256}/{filename}"
            # A good copy of a damaged wheel stays, since it may be the only one.
            if not (sha256 in damaged and self._folder.has_wheel(path, sha256, size, thorough=True)):
                yield from self._folder.compare_absence(path)
                yield from self._folder.compare_absence(f"{path}.metadata")
                yield from self._folder.compare_absence(path + provenance.BUNDLE_SUFFIX)

    def _place(self, name: str, sha256: str) -> None:
        try:
            self._folder.place_wheel(name, self._files, sha256)
        except DamagedBlobError:
            if verify_blob(self._database, self._files, sha256):
                raise FarmError(f"{name} changed while it was exported", "Export again.") from None
            raise _WithdrawnError from None

    def _wheel(self, connection: Connection, wheel: FarmWheel) -> Iterator[Difference]:
        name = f"files/{wheel.sha256}/{wheel.filename}"
        stored = self._files.local_file(wheel.sha256)
        # An earlier release made hard links, which share any damage to the store.
        if self._folder.is_link_to(name, stored) or not self._folder.has_wheel(
            name, wheel.sha256, wheel.size, thorough=self._thorough
        ):
            yield Difference(self._folder.describe(name), lambda: self._place(name, wheel.sha256))
        if self._thorough or not self._folder.has_content(f"{name}.metadata"):
            yield from self._folder.compare_content(
                f"{name}.metadata", reading.metadata_file(connection, wheel)
            )
        if self._thorough or not self._folder.has_content(name + provenance.BUNDLE_SUFFIX):
            keep_deleted = self._settings.keep_deleted
            first = provenance.offered_wheel_id(connection, wheel.sha256, wheel.filename, keep_deleted)
            if bundle := provenance.bundle_of(self._database, self._settings.home, first or wheel.id):
                yield from self._folder.compare_content(name + provenance.BUNDLE_SUFFIX, bundle)

    def _public_key(self) -> Iterator[Difference]:
        key = provenance.public_key(self._database, self._settings.home)
        yield from self._folder.compare_content(provenance.PUBLIC_KEY_FILE, key.encode())

    def _stray_targets(self) -> Iterator[Difference]:
        for name in set(self._folder.entries(".")) - set(self._settings.targets):
            if all((self._folder.root / name / "simple" / file).is_file() for file in PAGE_FILES):
                yield from self._folder.compare_absence(f"{name}/simple")

    def _stray_projects(self, mount_path: str, names: list[str]) -> Iterator[Difference]:
        with self._database.connect() as connection:
            exported = reading.exported_among(connection, names)
        for name in set(names) - exported:
            yield from self._folder.compare_absence(f"{mount_path}/{name}")

    def _stray_files(self, hashes: list[str]) -> Iterator[Difference]:
        with self._database.connect() as connection:
            known = reading.filenames_by_hash(connection, hashes)
        for sha256 in hashes:
            if sha256 not in known:
                yield from self._folder.compare_absence(f"files/{sha256}")
                continue
            for name in list(self._folder.entries(f"files/{sha256}")):
                if name.removesuffix(".metadata").removesuffix(provenance.BUNDLE_SUFFIX) not in known[sha256]:
                    yield from self._folder.compare_absence(f"files/{sha256}/{name}")


def _batches(names: Iterator[str]) -> Iterator[list[str]]:
    while batch := list(itertools.islice(names, _BATCH)):
        yield batch


def write_export(farm: Farm, folder: Path) -> int:
    """Make the folder equal to the index, and count the changes."""
    export = Export(folder, farm.database, farm.files, farm.settings, thorough=True)
    export.claim()
    scan_store(farm.database, farm.files)
    provenance.farm_signer(farm.database, farm.settings.home)  # It notices a new key.
    changes = sum(map(export.mend, export.parts()))
    with farm.database.connect() as connection:
        lost = damaged_filenames(connection)
    if lost:
        others = f" and {len(lost) - 1} more" if len(lost) > 1 else ""
        raise FarmError(
            f"The store lacks a good copy of {lost[0]}{others}. Everything else was exported",
            "Run `wheelfarm check --repair`.",
        )
    return changes
