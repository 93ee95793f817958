"""Packing a folder's snapshot so that the same files give the same bytes."""

import gzip
import hashlib
import os
import stat
import tarfile
from pathlib import Path
from typing import IO, Any, cast

from wheelfarm_common.model.frozen import frozen
from wheelfarm_master.own_sources.history import commit_time, copy_history
from wheelfarm_master.own_sources.selection import Selection

_TOP = "source"
_FILE_TIME = 1_577_836_800  # 2020. A real time would make a new checkout look changed.


@frozen
class Packed:
    files_sha256: str
    """Of the archive's files, without the history."""
    has_history: bool


def pack(selection: Selection, destination: Path, *, with_history: bool) -> Packed:
    history = destination.with_name("history")
    if with_history and selection.is_repository:
        copy_history(selection, history)
    with destination.open("wb") as file, gzip.GzipFile("", "wb", 1, file, mtime=0) as compressed:
        hashing = _HashingWriter(compressed)
        with tarfile.open(fileobj=cast("IO[bytes]", hashing), mode="w") as archive:
            for name in sorted(selection.files):
                _add(archive, selection.top / name, name, _FILE_TIME)
            files_sha256 = hashing.digest.hexdigest()
            if history.exists():
                # The newest time in a source is the build's SOURCE_DATE_EPOCH, which dates a version.
                committed = commit_time(selection.top)
                for path in sorted(history.rglob("*")):
                    _add(archive, path, str(path.relative_to(history)), committed)
    return Packed(files_sha256, history.exists())


def _add(archive: tarfile.TarFile, path: Path, name: str, modified: int) -> None:
    member, status = tarfile.TarInfo(f"{_TOP}/{name}"), path.lstat()
    member.mtime, member.mode = modified, 0o755 if status.st_mode & stat.S_IXUSR else 0o644
    if stat.S_ISREG(status.st_mode):
        member.size = status.st_size
        with path.open("rb") as file:
            archive.addfile(member, file)
    elif stat.S_ISLNK(status.st_mode):
        # Relative, and straight to its end, so that it needs no file but that one.
        member.type, member.linkname = tarfile.SYMTYPE, os.path.relpath(os.path.realpath(path), path.parent)
        archive.addfile(member)
    else:
        member.type = tarfile.DIRTYPE
        archive.addfile(member)


class _HashingWriter:
    def __init__(self, file: gzip.GzipFile) -> None:
        self._file = file
        self.digest = hashlib.sha256()

    def write(self, data: bytes) -> int:
        self.digest.update(data)
        return self._file.write(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)
