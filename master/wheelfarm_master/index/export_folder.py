"""The export on disk: comparing its files with what they should be, and replacing them atomically."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.system.durable_files import sync
from wheelfarm_master.storage.blobs import BlobStore, has_hash

_MARKER = ".wheelfarm-export"
APPLICATION_MARKER = ".wheelfarm-application"
"""With markers of their own, neither kind of export prunes the other's folder."""
_DRAFT = ".wheelfarm-draft"


class DamagedBlobError(Exception):
    """The store lacks a wheel, or has other bytes under its hash."""


@frozen
class Difference:
    description: str
    mend: Callable[[], None]


class ExportFolder:
    """Paths are relative to the root. Each `compare_` method changes nothing, and yields what differs."""

    def __init__(self, root: Path, marker: str = _MARKER) -> None:
        self.root = root
        self._marker = root / marker

    def claim(self, folders: Iterable[str]) -> None:
        """Make it an export, unless one of the `folders` that an export prunes holds someone else's files."""
        if self._marker.exists():
            return
        for folder in folders:
            if any(self.entries(folder)) or (self.root / folder).is_file():
                raise UsageError(
                    f"{self.root / folder} holds files that are not from a wheelfarm export of this kind",
                    "Export to a new or empty folder. Nothing was changed.",
                )
        _make_public_folder(self.root)
        self._marker.touch()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Writers read the database under this lock, so that an older page never replaces a newer one."""
        with self._marker.open("rb") as marker:
            fcntl.flock(marker, fcntl.LOCK_EX)
            yield

    def entries(self, folder: str) -> Iterator[str]:
        with (
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
            os.scandir(self.root / folder) as found,
        ):
            for entry in found:
                yield entry.name

    def has_content(self, name: str) -> bool:
        """Whether a file is there, and was not left empty by a power cut."""
        return (self.root / name).is_file() and (self.root / name).stat().st_size > 0

    def compare_content(self, name: str, content: bytes) -> Iterator[Difference]:
        path = self.root / name
        if not path.is_file() or path.read_bytes() != content:
            yield Difference(self.describe(name), lambda: self._write(path, content))

    def has_wheel(self, name: str, sha256: str, size: int, *, thorough: bool) -> bool:
        path = self.root / name
        return path.is_file() and path.stat().st_size == size and (not thorough or has_hash(path, sha256))

    def is_link_to(self, name: str, stored: Path | None) -> bool:
        with contextlib.suppress(OSError):
            return stored is not None and (self.root / name).samefile(stored)
        return False

    def compare_absence(self, name: str) -> Iterator[Difference]:
        if os.path.lexists(self.root / name):
            yield Difference(f"{name} does not belong in the export", lambda: self._remove(self.root / name))

    def describe(self, name: str) -> str:
        """What is wrong with a file that is not as it should be."""
        if os.path.lexists(self.root / name):
            return f"{name} in the export differs from the farm's"
        return f"{name} is missing from the export"

    @contextlib.contextmanager
    def _replacing(self, path: Path) -> Iterator[Path]:
        draft = self.root / _DRAFT
        draft.unlink(missing_ok=True)
        try:
            yield draft
            _make_public_folder(path.parent)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _write(self, path: Path, content: bytes) -> None:
        with self._replacing(path) as draft:
            draft.write_bytes(content)
            _make_public(draft, 0o644)
            # nginx makes an ETag from the size and the time in whole seconds, so no second may come twice.
            if path.exists() and int(earlier := path.stat().st_mtime) >= int(draft.stat().st_mtime):
                os.utime(draft, (earlier + 1, earlier + 1))

    def place_wheel(self, name: str, files: BlobStore, sha256: str) -> None:
        """Copy a stored wheel, so that damage to either leaves the other whole."""
        with self._replacing(self.root / name) as draft:
            if not files.copy_to(sha256, draft):
                raise DamagedBlobError
            sync(draft)
            _make_public(draft, 0o644)

    def place_file(self, name: str, source: Path) -> None:
        with self._replacing(self.root / name) as draft:
            shutil.copyfile(source, draft)
            sync(draft)
            _make_public(draft, 0o644)

    def _remove(self, path: Path) -> None:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
        if path.parent != self.root:
            with contextlib.suppress(OSError):
                path.parent.rmdir()


def _make_public(path: Path, mode: int) -> None:
    """The web server is another user, and must be able to read it whatever this process's umask is."""
    with contextlib.suppress(PermissionError):  # A FAT disk has no modes.
        path.chmod(mode)


def _make_public_folder(path: Path) -> None:
    if not path.is_dir():
        _make_public_folder(path.parent)
        path.mkdir(exist_ok=True)
        _make_public(path, 0o755)
