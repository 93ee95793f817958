"""Reading a source archive within limits and without unpacking it, on the master and on a slave."""

import bz2
import gzip
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, cast

from wheelfarm_common.model.frozen import frozen

MAX_MEMBERS = 500_000
MAX_READ_BYTES = 4 * 2**20
"""The most that is read at once: one file such as pyproject.toml, or one member's header."""
MAX_NAME_BYTES = 64 * 2**20
"""For the names of all members together."""
MAX_ZIP_DIRECTORY_BYTES = 16 * 2**20
ARCHIVE_ERRORS = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(OSError, EOFError, ValueError, RuntimeError, LookupError, ArithmeticError, struct.error),
)
_OLDEST_ZIP_TIME = 315_619_200
_SUFFIXES = {b"PK": ".zip", b"\x1f\x8b": ".tar.gz", b"BZ": ".tar.bz2", b"\xfd7": ".tar.xz"}
_OPENERS: dict[str, Callable[..., Any]] = {".tar.gz": gzip.open, ".tar.bz2": bz2.open, ".tar.xz": lzma.open}


@frozen
class Member:
    name: str
    size: int
    modified: float
    is_file: bool
    read: Callable[[], bytes]


_Members = Generator[Member, None, None]


def archive_suffix(path: Path) -> str:
    """The format, by content: old releases have all kinds of names."""
    with path.open("rb") as file:
        return _SUFFIXES.get(file.read(2), ".tar")


@frozen
class Contents:
    top: str
    """The folder that holds every file, with its slash. Empty if there is none."""
    sizes: dict[str, int]
    """Of each file, by its name below `top`."""
    modified: int
    """When the newest file was changed, in Unix time."""
    files: dict[str, bytes]
    """The first `MAX_READ_BYTES` of the files that were asked for."""


def read_contents(path: Path, max_bytes: int, wanted: Collection[str]) -> Contents:
    """Read an archive through. One that is damaged or passes a limit raises one of `ARCHIVE_ERRORS`."""
    sizes: dict[str, int] = {}
    found: dict[str, bytes] = {}
    size, name_bytes, modified, first_folder = 0, 0, float(_OLDEST_ZIP_TIME), ""
    for count, member in enumerate(members_of(path), 1):
        size, name_bytes = size + member.size, name_bytes + len(member.name)
        if size > max_bytes:
            raise ValueError(f"it unpacks to more than {max_bytes // 2**20} MiB")
        if count > MAX_MEMBERS or name_bytes > MAX_NAME_BYTES:
            raise ValueError(f"it has more than {MAX_MEMBERS} members, or their names are too long")
        if member.name.startswith("/") or ".." in member.name.split("/"):
            raise ValueError(f"its member {member.name} lies outside it")
        if member.is_file:
            first_folder = first_folder or member.name.partition("/")[0] + "/"
            sizes[member.name] = member.size
            modified = max(modified, min(member.modified, 2**31 - 1))
            # Only the last member tells whether the first folder holds them all.
            if member.name in wanted or member.name.removeprefix(first_folder) in wanted:
                found[member.name] = member.read()
    if not sizes:
        raise ValueError("it holds no file")
    top = first_folder if all(name.startswith(first_folder) for name in sizes) else ""
    files = {name: found[top + name] for name in wanted if top + name in found}
    return Contents(top, {name.removeprefix(top): each for name, each in sizes.items()}, int(modified), files)


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """A zip file, unless its list of members alone would fill the memory."""
    with path.open("rb") as file, zipfile.ZipFile(_bounded(file, MAX_ZIP_DIRECTORY_BYTES)) as archive:
        yield archive


def members_of(path: Path) -> _Members:
    suffix = archive_suffix(path)
    return _zip_members(path) if suffix == ".zip" else _tar_members(path, _OPENERS.get(suffix, open))


def _zip_members(path: Path) -> _Members:
    with open_zip(path) as archive:
        for info in archive.infolist():

            def read(info: zipfile.ZipInfo = info) -> bytes:
                with archive.open(info) as content:
                    return content.read(MAX_READ_BYTES)

            year, month, *_ = info.date_time
            modified = datetime(year, min(max(month, 1), 12), 1, tzinfo=UTC).timestamp()
            yield Member(info.filename.removeprefix("./"), info.file_size, modified, not info.is_dir(), read)


def _tar_members(path: Path, opener: Callable[..., Any]) -> _Members:
    with (
        opener(path, "rb") as file,
        tarfile.open(fileobj=_bounded(file, MAX_READ_BYTES), mode="r:") as archive,
    ):
        while info := archive.next():

            def read(info: tarfile.TarInfo = info) -> bytes:
                content = archive.extractfile(info) if info.isreg() else None
                return content.read(MAX_READ_BYTES) if content else b""

            if info.size < 0:
                raise ValueError("a member has a negative size")
            yield Member(info.name.removeprefix("./"), info.size, info.mtime, not info.isdir(), read)
            # tarfile keeps every header that it has seen, which a bomb could use to fill the memory.
            vars(archive)["members"].clear()


class _BoundedReads:
    """tarfile and zipfile read a header of any claimed size in one piece."""

    def __init__(self, file: IO[bytes], limit: int) -> None:
        self._file = file
        self._limit = limit

    def read(self, size: int = -1) -> bytes:
        if size > self._limit:
            raise ValueError(f"it has a header of more than {self._limit} bytes")
        return self._file.read(size if size >= 0 else self._limit)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def _bounded(file: IO[bytes], limit: int) -> IO[bytes]:
    return cast("IO[bytes]", _BoundedReads(file, limit))
