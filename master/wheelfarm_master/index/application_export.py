"""An export that holds one application's wheels, upstream's too, and works as a device's only index."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from packaging.metadata import parse_email
from packaging.utils import parse_wheel_filename
from sqlalchemy import Engine

from wheelfarm_common.index_pages.listing import ListedFile
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_common.wheels.archive import open_wheel
from wheelfarm_common.wheels.checks import MAX_METADATA_BYTES
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.index import provenance, reading
from wheelfarm_master.index.export import PAGE_FILES, claim_folder, compare_page, mounts_of
from wheelfarm_master.index.export_folder import APPLICATION_MARKER, Difference, ExportFolder
from wheelfarm_master.index.page import FarmWheel, ProjectPage, file_path
from wheelfarm_master.index.render import Form, render_project, render_root
from wheelfarm_master.storage.blobs import BlobStore


class ApplicationExport:
    def __init__(self, root: Path, database: Engine, settings: Settings) -> None:
        self._folder = ExportFolder(root, APPLICATION_MARKER)
        self._database = database
        self._settings = settings
        self._mounts = mounts_of(settings)

    def claim(self, files: BlobStore) -> None:
        claim_folder(self._folder, self._settings, files)

    def write(self, wheels: Mapping[str, Sequence[Path]]) -> int:
        """Make the folder hold these wheels of each target and no others, and count the changes."""
        changes = 0
        with self._folder.locked():
            for difference in self._differences(wheels):
                difference.mend()
                changes += 1
        return changes

    def _differences(self, wheels: Mapping[str, Sequence[Path]]) -> Iterator[Difference]:
        """In an order that never leaves a link without its file."""
        folder, hashes = self._folder, set()
        listed: dict[str, dict[str, list[ListedFile]]] = {target: {} for target in wheels}
        for target, paths in wheels.items():
            for path in paths:
                name: str = parse_wheel_filename(path.name)[0]
                file, metadata = self._describe(name, path)
                listed[target].setdefault(name, []).append(file)
                hashes.add(file.hashes["sha256"])
                yield from self._wheel(path, file.hashes["sha256"], metadata)
        key = provenance.public_key(self._database, self._settings.home)
        yield from folder.compare_content(provenance.PUBLIC_KEY_FILE, key.encode())
        for mount in self._mounts:
            if (projects := listed.get(mount.target.name)) is None:
                yield from folder.compare_absence(mount.path)
                continue
            for form in Form:
                for name, files in projects.items():
                    versions = tuple(map(str, sorted({file.version for file in files if file.version})))
                    page = render_project(
                        ProjectPage(name, "active", None, versions, tuple(files)), form, mount.site_root
                    )
                    yield from compare_page(folder, f"{mount.path}/{name}", form, page)
                yield from compare_page(folder, mount.path, form, render_root(sorted(projects), form))
            for name in set(folder.entries(mount.path)) - {*projects, *PAGE_FILES}:
                yield from folder.compare_absence(f"{mount.path}/{name}")
        for sha256 in set(folder.entries("files")) - hashes:
            yield from folder.compare_absence(f"files/{sha256}")

    def _describe(self, name: str, path: Path) -> tuple[ListedFile, bytes]:
        """The wheel's entry on its page, and its metadata file."""
        with open_wheel(path) as archive:
            metadata = archive.read_dist_info("METADATA", MAX_METADATA_BYTES)
        with self._database.connect() as connection:
            project = reading.read_project(connection, name, target=None, merge=True, keep_deleted=True)
        known: list[ListedFile | FarmWheel] = [*project.upstream_files, *project.wheels] if project else []
        sha256 = hash_file(path)
        file = ListedFile(
            path.name,
            file_path(sha256, path.name),
            {"sha256": sha256},
            path.stat().st_size,
            upload_time=next((each.upload_time for each in known if each.filename == path.name), None),
            requires_python=parse_email(metadata)[0].get("requires_python"),
            metadata_hashes={"sha256": hashlib.sha256(metadata).hexdigest()},
            version=parse_wheel_filename(path.name)[1],
        )
        return file, metadata

    def _wheel(self, path: Path, sha256: str, metadata: bytes) -> Iterator[Difference]:
        folder, name = self._folder, f"files/{sha256}/{path.name}"
        if not folder.has_wheel(name, sha256, path.stat().st_size, thorough=True):
            yield Difference(folder.describe(name), lambda: folder.place_file(name, path))
        yield from folder.compare_content(f"{name}.metadata", metadata)
        with self._database.connect() as connection:
            built = provenance.offered_wheel_id(connection, sha256, path.name, self._settings.keep_deleted)
        if built and (bundle := provenance.bundle_of(self._database, self._settings.home, built)):
            yield from folder.compare_content(name + provenance.BUNDLE_SUFFIX, bundle)
