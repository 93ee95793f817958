"""The static export: where each target's index stands, and bringing a folder into step with the database."""

import functools
import gzip
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection

from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.farm import Farm
from wheelfarm_master.index import reading
from wheelfarm_master.index.export_folder import Difference, ExportFolder
from wheelfarm_master.index.page import FarmWheel, page_of
from wheelfarm_master.index.render import Form, render_project, render_root


class Mount(NamedTuple):
    path: str
    """Below the site's root, with no slash at either end."""
    target: str

    @property
    def site_root(self) -> str:
        """The relative URL from a project's page up to the site's root."""
        return "../" * (self.path.count("/") + 2)


def mounts_of(settings: Settings) -> list[Mount]:
    by_name = [Mount(f"{name}/simple", name) for name in settings.targets]
    return [Mount("simple", settings.default_target), *by_name]


Part = Callable[[], Iterator[Difference]]
"""A piece of the export that is compared, and mended, from one reading of the database."""

_PAGE_FILES = [f"index.{form}{suffix}" for form in Form for suffix in ("", ".gz")]
_BATCH = 500


class Export:
    """A thorough one reads every file. Otherwise a wheel or metadata file that is in place is trusted."""

    def __init__(self, farm: Farm, folder: Path, *, thorough: bool) -> None:
        self._farm = farm
        self._folder = ExportFolder(folder)
        self._thorough = thorough
        self._mounts = mounts_of(farm.settings)
        self.lost_wheels: set[str] = set()
        """Wheels that could not be exported, because the store lacks them."""

    def claim(self) -> None:
        root = self._folder.root.resolve()
        if root == self._farm.settings.home.resolve() or self._farm.files.holds(root):
            raise UsageError(f"{root} is the farm's own home or store", "Export to a folder of its own.")
        self._folder.claim(["files", *(mount.path for mount in self._mounts)])

    def mend(self, part: Part) -> int:
        """Bring one part up to date, and count the changes."""
        changes = 0
        with self._folder.locked():
            for difference in part():
                difference.mend()
                changes += 1
        return changes

    def parts(self) -> Iterator[Part]:
        """The whole export, in an order that never leaves a link without its file."""
        after = ""
        while True:
            with self._farm.database.connect() as connection:
                names = reading.exported_names(connection, after, _BATCH)
            if not names:
                break
            yield from map(self.project, names)
            after = names[-1]
        yield self.roots
        yield self._stray_targets
        for mount in self._mounts:
            for batch in _batches(
                name for name in self._folder.entries(mount.path) if name not in _PAGE_FILES
            ):
                yield functools.partial(self._stray_projects, mount.path, batch)
        for batch in _batches(self._folder.entries("files")):
            yield functools.partial(self._stray_files, batch)

    def project(self, name: str) -> Part:
        return functools.partial(self._project, name)

    def roots(self) -> Iterator[Difference]:
        for target in self._farm.settings.targets:
            with self._farm.database.connect() as connection:
                names = reading.listed_names(connection, target, self._farm.settings.keep_deleted)
            for form in Form:
                page = render_root(names, form)
                for mount in self._mounts:
                    if mount.target == target:
                        yield from self._page(mount.path, form, page)

    def _project(self, name: str) -> Iterator[Difference]:
        merge, keep_deleted = self._farm.settings.merge_upstream, self._farm.settings.keep_deleted
        with reading.snapshot(self._farm.database) as connection:
            project = reading.read_project(
                connection, name, target=None, merge=merge, keep_deleted=keep_deleted
            )
            if project is None:
                return
            offered = {(wheel.sha256, wheel.filename): wheel for wheel in project.offered_wheels}
            for wheel in offered.values():
                yield from self._wheel(connection, wheel)
        for mount in self._mounts:
            folder = f"{mount.path}/{name}"
            page = page_of(project, mount.target) if project.concerns(mount.target) else None
            if page is None:
                yield from self._folder.compare_absence(folder)
                continue
            for form in Form:
                yield from self._page(folder, form, render_project(page, form, mount.site_root))
        for sha256, filename in {(wheel.sha256, wheel.filename) for wheel in project.wheels} - set(offered):
            yield from self._folder.compare_absence(f"files/{sha256}/{filename}")
            yield from self._folder.compare_absence(f"files/{sha256}/{filename}.metadata")

    def _wheel(self, connection: Connection, wheel: FarmWheel) -> Iterator[Difference]:
        name = f"files/{wheel.sha256}/{wheel.filename}"
        if blob := self._farm.files.find(wheel.sha256):
            yield from self._folder.compare_wheel(name, self._farm.files, blob, thorough=self._thorough)
        else:
            self.lost_wheels.add(wheel.filename)
        if self._thorough or not self._folder.has_content(f"{name}.metadata"):
            yield from self._folder.compare_content(
                f"{name}.metadata", reading.metadata_file(connection, wheel)
            )

    def _page(self, folder: str, form: Form, page: bytes) -> Iterator[Difference]:
        # The bytes are compared, so they must not depend on the processor, as those of faster compressors do.
        packed = gzip.compress(page, compresslevel=1, mtime=0)
        yield from self._folder.compare_content(f"{folder}/index.{form}.gz", packed)
        yield from self._folder.compare_content(f"{folder}/index.{form}", page)

    def _stray_targets(self) -> Iterator[Difference]:
        for name in set(self._folder.entries(".")) - set(self._farm.settings.targets):
            if all((self._folder.root / name / "simple" / file).is_file() for file in _PAGE_FILES):
                yield from self._folder.compare_absence(f"{name}/simple")

    def _stray_projects(self, mount_path: str, names: list[str]) -> Iterator[Difference]:
        with self._farm.database.connect() as connection:
            exported = reading.exported_among(connection, names)
        for name in set(names) - exported:
            yield from self._folder.compare_absence(f"{mount_path}/{name}")

    def _stray_files(self, hashes: list[str]) -> Iterator[Difference]:
        with self._farm.database.connect() as connection:
            known = reading.filenames_by_hash(connection, hashes)
        for sha256 in hashes:
            if sha256 not in known:
                yield from self._folder.compare_absence(f"files/{sha256}")
                continue
            for name in list(self._folder.entries(f"files/{sha256}")):
                if name.removesuffix(".metadata") not in known[sha256]:
                    yield from self._folder.compare_absence(f"files/{sha256}/{name}")


def _batches(names: Iterator[str]) -> Iterator[list[str]]:
    while batch := list(itertools.islice(names, _BATCH)):
        yield batch


def write_export(farm: Farm, folder: Path) -> int:
    """Make the folder equal to the index, and count the changes."""
    export = Export(farm, folder, thorough=True)
    export.claim()
    changes = sum(map(export.mend, export.parts()))
    if lost := sorted(export.lost_wheels):
        others = f" and {len(lost) - 1} more" if len(lost) > 1 else ""
        raise FarmError(
            f"The store lacks {lost[0]}{others}. Everything else was exported",
            "Run `wheelfarm check`, and restore the store from a backup.",
        )
    return changes
