"""The export on disk: comparing its files with what they should be, and replacing them atomically."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from wheelfarm_common.model.errors import UsageError
from wheelfarm_master.storage.blobs import Blob, BlobStore, hash_file

_MARKER = ".wheelfarm-export"
_DRAFT = ".wheelfarm-draft"


@dataclass(frozen=True)
class Difference:
    description: str
    mend: Callable[[], None]


class ExportFolder:
    """Paths are relative to the root. Each `compare_` method changes nothing, and yields what differs."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def claim(self, folders: Iterable[str]) -> None:
        """Make it an export, unless one of the `folders` that an export prunes holds someone else's files."""
        if (self.root / _MARKER).exists():
            return
        for folder in folders:
            if any(self.entries(folder)):
                raise UsageError(
                    f"{self.root / folder} holds files that are not from a wheelfarm export",
                    "Export to a new or empty folder. Nothing was changed.",
                )
        _make_public_folder(self.root)
        (self.root / _MARKER).touch()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Writers read the database under this lock, so that an older page never replaces a newer one."""
        with (self.root / _MARKER).open("rb") as marker:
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
            yield Difference(self._wrong(name), lambda: self._write(path, content))

    def compare_wheel(
        self, name: str, files: BlobStore, blob: Blob, *, thorough: bool
    ) -> Iterator[Difference]:
        """A hard link is right by being the stored file. A copy is hashed only when `thorough`."""
        path, stored = self.root / name, files.local_file(blob.sha256)
        if path.is_file():
            if stored and path.samefile(stored):
                return
            if path.stat().st_size == blob.size and (not thorough or hash_file(path) == blob.sha256):
                return
        yield Difference(self._wrong(name), lambda: self._link(path, files, blob.sha256))

    def compare_absence(self, name: str) -> Iterator[Difference]:
        if os.path.lexists(self.root / name):
            yield Difference(f"{name} does not belong in the export", lambda: self._remove(self.root / name))

    def _wrong(self, name: str) -> str:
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

    def _link(self, path: Path, files: BlobStore, sha256: str) -> None:
        with self._replacing(path) as draft:
            if stored := files.local_file(sha256):
                # This fails on another file system, or on one without hard links.
                with contextlib.suppress(OSError):
                    draft.hardlink_to(stored)
                    return
            with files.open(sha256) as source, draft.open("wb") as copy:
                shutil.copyfileobj(source, copy)
                copy.flush()
                os.fsync(copy.fileno())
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
