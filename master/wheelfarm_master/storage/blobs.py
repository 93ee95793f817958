"""The content-addressed store: each wheel or source snapshot once, under its sha256."""

import contextlib
import errno
import hashlib
import os
import re
import secrets
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from io import BufferedReader
from pathlib import Path

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.system.durable_files import make_folder, sync, sync_all, write_private
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_master.storage.spool import scratch_folder

FOLDER = "folder"
"""Stands for the store in the home, where a bucket has its URL."""

OWNER_FILE = "owner"
"""Beside the blobs, so that a copy of them has it too."""

SHA256 = re.compile(r"[0-9a-f]{64}")
_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EXDEV)


class _UnlessUnreadable:
    """Suppresses the errors that mean a lost file, such as a worn card's EIO. A refusal does not."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        return isinstance(error, OSError) and error.errno in (errno.ENOENT, errno.EISDIR, errno.EIO)


def has_hash(path: Path, sha256: str) -> bool:
    with _UnlessUnreadable():
        return hash_file(path) == sha256
    return False


@frozen
class Blob:
    sha256: str
    size: int
    added_at: float
    """When it was last added, in seconds since the epoch. Adding a blob that is there renews this."""
    version: str = ""
    """Changes with every write to it, even one that puts the time back."""


class BlobStore(ABC):
    """What every kind of store offers."""

    is_local: bool
    """Whether it is on this machine, and so cheap to read."""

    def __init__(self, home: Path, url: str) -> None:
        self.url = url
        self.spool = home / "spool"
        """A folder on this machine for files on their way in. Give `add` files from here."""

    def scratch(self, purpose: str) -> contextlib.AbstractContextManager[Path]:
        """An empty folder in the spool, which never outlasts this process for long."""
        return scratch_folder(self.spool, purpose)

    @property
    def outage(self) -> str | None:
        """Why the store can't be used just now, as far as this process knows."""
        return None

    def probe(self) -> None:  # noqa: B027
        """Bring `outage` up to date."""

    def add(self, spooled: Path, sha256: str) -> None:
        """Make a spooled file durable under its hash. The spooled name stays, for its owner to remove."""
        self.add_all({sha256: spooled})

    @abstractmethod
    def add_all(self, spooled: Mapping[str, Path]) -> None:
        """The same for several files, by their hashes. A good file replaces a damaged copy."""

    @abstractmethod
    def open(self, sha256: str) -> BufferedReader:
        """A seekable stream of the blob. Raises FileNotFoundError when the store lacks it."""

    @abstractmethod
    def find(self, sha256: str) -> Blob | None: ...

    def find_run(self, hashes: Sequence[str]) -> dict[str, Blob]:
        """`find` for sorted hashes, with few other blobs between them."""
        return {sha256: blob for sha256 in hashes if (blob := self.find(sha256))}

    @abstractmethod
    def listing(self) -> Iterator[Blob]: ...

    @abstractmethod
    def delete(self, sha256: str, added_before: float) -> bool:
        """Delete a blob, unless it was added since that time or is being added now."""

    @abstractmethod
    def location(self, sha256: str) -> str:
        """Where an operator can find the blob, for messages."""

    @abstractmethod
    def read_owner(self) -> str | None:
        """The id of the farm that has claimed this store."""

    @abstractmethod
    def write_owner(self, farm_id: str | None) -> None:
        """None gives the store up."""

    def local_file(self, sha256: str) -> Path | None:
        """The blob as a file to send or to link to, if this kind of store has files. Never write to it."""
        return None

    def leftovers(self) -> list[Path]:
        """Local files and folders that are in use now, or that a crash has left."""
        return list(self.spool.iterdir())

    def keeps_deleted_files(self) -> bool:
        """Whether deleting frees no space, as in a bucket with versioning."""
        return False

    def holds(self, folder: Path) -> bool:
        """Whether a folder is part of the store."""
        return False

    def is_intact(self, sha256: str) -> bool:
        """Read the whole blob, and compare it with its hash."""
        with _UnlessUnreadable(), self.open(sha256) as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == sha256
        return False

    def copy_to(self, sha256: str, destination: Path) -> bool:
        """Copy a blob, never as a link. False when it is missing or damaged: throw the copy away then."""
        with destination.open("wb") as copy, _UnlessUnreadable(), self.open(sha256) as file:
            shutil.copyfileobj(file, copy, 2**20)
        return has_hash(destination, sha256)


def _draft_beside(stored: Path) -> Path:
    return stored.with_name(f".draft-{secrets.token_hex(8)}")


def _copy_into_place(spooled: Path, stored: Path) -> None:
    """For a disk without hard links, or a store that is mounted apart from the spool."""
    draft = _draft_beside(stored)
    try:
        shutil.copyfile(spooled, draft)
        with contextlib.suppress(PermissionError):
            draft.chmod(0o644)
        sync(draft)
        draft.replace(stored)
    finally:
        draft.unlink(missing_ok=True)


class FolderBlobs(BlobStore):
    """Files in the home. The spool shares their file system, so that adding one copies nothing."""

    is_local = True

    def __init__(self, home: Path) -> None:
        super().__init__(home, FOLDER)
        self.root = home / "files"

    def path(self, sha256: str) -> Path:
        return self.root.joinpath(sha256[:2], sha256)

    def __iter__(self) -> Iterator[Path]:
        return (path for path in self.root.glob("??/*") if SHA256.fullmatch(path.name))

    def add_all(self, spooled: Mapping[str, Path]) -> None:
        for path in spooled.values():
            with contextlib.suppress(PermissionError):  # A FAT disk has no modes.
                path.chmod(0o644)
            # Pruning spares recent files, which a transaction may be about to refer to.
            os.utime(path)
        sync_all(spooled.values())
        sync_all({self._link(path, sha256) for sha256, path in spooled.items()})

    def _link(self, spooled: Path, sha256: str) -> Path:
        """Returns the folder that now lists the file."""
        stored = self.path(sha256)
        folder = stored.parent
        make_folder(folder)
        with contextlib.suppress(FileNotFoundError):
            os.utime(stored)
            if not stored.samefile(spooled) and not self.is_intact(sha256):
                stored.unlink()
        try:
            stored.hardlink_to(spooled)
        except FileExistsError:
            pass
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            _copy_into_place(spooled, stored)
        return folder

    def open(self, sha256: str) -> BufferedReader:
        return self.path(sha256).open("rb")

    def find(self, sha256: str) -> Blob | None:
        try:
            status = self.path(sha256).stat()
        except FileNotFoundError:
            return None
        return Blob(sha256, status.st_size, status.st_mtime, f"{status.st_ino}-{status.st_ctime_ns}")

    def listing(self) -> Iterator[Blob]:
        return filter(None, (self.find(path.name) for path in self))

    def delete(self, sha256: str, added_before: float) -> bool:
        """Adding touches a file that it reuses. Once the file is moved aside, nobody can touch it unseen."""
        blob = self.find(sha256)
        if blob is None or blob.added_at >= added_before:
            return False
        try:
            aside = self.path(sha256).rename(_draft_beside(self.path(sha256)))
        except FileNotFoundError:
            return False
        is_unused = aside.stat().st_mtime < added_before
        if not is_unused:
            self.add(aside, sha256)
        aside.unlink()
        return is_unused

    def location(self, sha256: str) -> str:
        return str(self.path(sha256))

    def read_owner(self) -> str | None:
        with contextlib.suppress(FileNotFoundError):
            return (self.root / OWNER_FILE).read_text(errors="replace").strip()
        return None

    def write_owner(self, farm_id: str | None) -> None:
        if farm_id is None:
            (self.root / OWNER_FILE).unlink(missing_ok=True)
        else:
            make_folder(self.root)
            write_private(self.root / OWNER_FILE, f"{farm_id}\n".encode())

    def local_file(self, sha256: str) -> Path:
        return self.path(sha256)

    def leftovers(self) -> list[Path]:
        return [*super().leftovers(), *self.root.glob("??/.draft-*")]

    def holds(self, folder: Path) -> bool:
        return folder.resolve().is_relative_to(self.root.resolve())
