"""A stranger's wheel and its RECORD, opened within stated limits and read in constant memory."""

import base64
import contextlib
import csv
import io
import itertools
import re
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from wheelfarm_common.model.builds import MAX_WHEEL_BYTES
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.text import one_line

MEBIBYTE = 2**20
MAX_MEMBERS = 100_000
MAX_DIRECTORY_BYTES = 16 * MEBIBYTE
MAX_PATH_LENGTH = 1024
MAX_UNPACKED_BYTES = 32 * 2**30
MAX_EXPANSION = 100
EXPANSION_ALLOWANCE_BYTES = 512 * MEBIBYTE
"""Up to this unpacked size, any ratio of compression is accepted."""

_CHUNK_BYTES = 256 * 1024
_DIRECTORY_ENTRY = b"PK\x01\x02"
_UNSAFE_PATH = re.compile(r"[\x00-\x1f\x7f\\]|^[A-Za-z]:|(?:^|/)\.{0,2}(?:/|$)")
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
)


def refusal(cause: str) -> InvalidWheelError:
    return InvalidWheelError(one_line(cause))


@contextlib.contextmanager
def _damage_refused() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise refusal(f"The wheel is not a readable zip file: {error}") from None


class _LimitedFile(io.BufferedReader):
    """zipfile loads the whole directory with one read, so its limits are enforced on that read."""

    listed = False

    def read(self, size: int | None = -1, /) -> bytes:
        if self.listed:
            return super().read(size)
        if size is not None and size > MAX_DIRECTORY_BYTES:
            raise refusal(f"The wheel's list of files is over the limit of {MAX_DIRECTORY_BYTES} bytes")
        content = super().read(size)
        if content.count(_DIRECTORY_ENTRY) > MAX_MEMBERS:
            raise refusal(f"The wheel holds more than the limit of {MAX_MEMBERS} files")
        return content


class WheelArchive:
    """A wheel whose members are known to be plain files with safe, distinct paths."""

    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self._archive = archive
        _check_sizes(archive.infolist(), size)
        self.files = _plain_files(archive.infolist())
        self.dist_info = _only_dist_info(self.files)

    def chunks(self, name: str) -> Iterator[bytes]:
        with self.stream(name) as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                yield chunk

    @contextlib.contextmanager
    def stream(self, name: str) -> Iterator[IO[bytes]]:
        with _damage_refused(), self._archive.open(self.files[name]) as stream:
            yield stream

    def read_dist_info(self, name: str, limit: int) -> bytes:
        path = f"{self.dist_info}/{name}"
        if path not in self.files:
            raise refusal(f"The wheel has no {path}")
        if self.files[path].file_size > limit:
            raise refusal(f"The wheel's {name} is over the limit of {limit} bytes")
        return b"".join(self.chunks(path))


@contextlib.contextmanager
def open_wheel(path: Path) -> Iterator[WheelArchive]:
    with contextlib.ExitStack() as stack:
        with _damage_refused():
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise refusal("The wheel is not a regular file")
            if status.st_size > MAX_WHEEL_BYTES:
                raise refusal(f"The wheel is over the limit of {MAX_WHEEL_BYTES} bytes")
            # zipfile seeks for every read, which in a small wheel would be most of the work.
            raw = io.BytesIO(path.read_bytes()) if status.st_size <= _CHUNK_BYTES else io.FileIO(path)
            file = stack.enter_context(_LimitedFile(raw))
            archive = stack.enter_context(zipfile.ZipFile(file))
            file.listed = True
        yield WheelArchive(archive, status.st_size)


def _check_sizes(members: list[zipfile.ZipInfo], size: int) -> None:
    """Declared sizes are enough to judge by, since zipfile never reads past them."""
    limit = min(MAX_UNPACKED_BYTES, max(EXPANSION_ALLOWANCE_BYTES, MAX_EXPANSION * size))
    unpacked = sum(member.file_size for member in members)
    if unpacked > limit:
        raise refusal(f"The wheel unpacks to {unpacked} bytes, over the limit of {limit} for its size")
    if sum(member.compress_size for member in members) > size:
        raise refusal("The wheel's members overlap")


def _plain_files(members: list[zipfile.ZipInfo]) -> dict[str, zipfile.ZipInfo]:
    files: dict[str, zipfile.ZipInfo] = {}
    for member in members:
        name = member.orig_filename
        if len(name) > MAX_PATH_LENGTH or _UNSAFE_PATH.search(name.removesuffix("/")):
            raise refusal(f"The wheel holds the unsafe path {name[:200]!r}")
        if stat.S_IFMT(member.external_attr >> 16 & 0xFFFF) not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise refusal(f"The wheel's {name} is a symbolic link or a special file")
        # zipfile puts no bound on the memory that its other methods take.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise refusal(f"The wheel's {name} is compressed by a method other than deflate")
        if name in files:
            raise refusal(f"The wheel holds {name} twice")
        if not name.endswith("/"):
            files[name] = member
    # In this order, whatever lies below a path comes right after it.
    ordered = sorted(name.replace("/", "\0") for name in files)
    for earlier, later in itertools.pairwise(ordered):
        if later.startswith(earlier + "\0"):
            name = earlier.replace("\0", "/")
            raise refusal(f"The wheel holds {name} both as a file and as a folder")
    return files


def _only_dist_info(files: dict[str, zipfile.ZipInfo]) -> str:
    folders = {name.partition("/")[0] for name in files if "/" in name}
    found = [folder for folder in folders if folder.endswith(".dist-info")]
    if len(found) != 1:
        raise refusal(f"The wheel has {len(found)} .dist-info folders, and must have one")
    return found[0]


MAX_RECORD_BYTES = 32 * MEBIBYTE
STRONG_HASHES = frozenset(
    {"sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s"}
)


class Entry(NamedTuple):
    path: str
    hash: str
    size: str


def encode_hash(algorithm: str, digest: bytes) -> str:
    return f"{algorithm}={base64.urlsafe_b64encode(digest).rstrip(b'=').decode()}"


def unhashed_paths(archive: WheelArchive) -> set[str]:
    """RECORD can't hold its own hash, nor that of a signature made over it."""
    return {f"{archive.dist_info}/RECORD{suffix}" for suffix in ("", ".jws", ".p7s")}


def read_record(archive: WheelArchive) -> dict[str, Entry]:
    content = io.BytesIO(archive.read_dist_info("RECORD", MAX_RECORD_BYTES))
    entries: dict[str, Entry] = {}
    try:
        for number, row in enumerate(csv.reader(io.TextIOWrapper(content, "utf-8", newline="")), 1):
            if number > 2 * MAX_MEMBERS:
                raise refusal(f"The wheel's RECORD is over the limit of {2 * MAX_MEMBERS} lines")
            if not row or row[0].endswith("/"):
                continue
            if len(row) != len(Entry._fields):
                raise refusal(f"Line {number} of the wheel's RECORD is not a path, a hash and a size")
            entry = Entry(*row)
            if entry.path not in archive.files and entry.path not in unhashed_paths(archive):
                raise refusal(f"The wheel's RECORD lists {entry.path}, which it does not hold")
            if entries.setdefault(entry.path, entry) != entry:
                raise refusal(f"The wheel's RECORD lists {entry.path} twice")
    except (csv.Error, UnicodeDecodeError) as error:
        raise refusal(f"The wheel's RECORD is malformed: {error}") from None
    return entries


def format_record(entries: Iterable[Entry]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(entries)
    return text.getvalue().encode()
