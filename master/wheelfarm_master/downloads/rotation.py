"""Reading each line of a log once, however logrotate renames, copies, truncates or compresses it.

A file is known by its first line, which all of those preserve. Its inode only breaks ties.
"""

import contextlib
import gzip
import hashlib
import io
import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

BATCH_BYTES = 2 * 2**20
_FIRST_LINE_BYTES = 2**16
# A file that is being renamed may be missed by one listing, so marks outlive their files.
_SPARE_MARKS = 20
_DAMAGED = (EOFError, zlib.error, gzip.BadGzipFile)


@dataclass(frozen=True)
class Mark:
    """How far one file has been read."""

    first_line: str
    """Its hash."""
    inode: int
    offset: int = 0
    drained_size: int | None = None
    """The file's size on disk when it had no more, which spares unpacking an old file at every look."""


@dataclass(frozen=True)
class _Log:
    stream: io.BufferedIOBase
    first_line: str
    inode: int
    size: int
    is_live: bool


def _open_logs(live: Path, stack: contextlib.ExitStack) -> list[_Log]:
    """The live file and its rotated forms that hold a line, the compressed ones last."""
    family = re.compile(re.escape(live.name) + r"(?:[.-][\d_-]+)?(?:\.gz)?")
    paths = [path for path in live.parent.iterdir() if family.fullmatch(path.name)]
    logs = []
    for path in sorted(paths, key=lambda path: (path.suffix == ".gz", path.name)):
        with contextlib.suppress(FileNotFoundError, *_DAMAGED):
            file = stack.enter_context(path.open("rb"))
            stream = gzip.GzipFile(fileobj=file) if path.suffix == ".gz" else file
            line = stream.readline(_FIRST_LINE_BYTES)
            if line.endswith(b"\n") or len(line) == _FIRST_LINE_BYTES:
                status = os.fstat(file.fileno())
                digest = hashlib.sha256(line).hexdigest()
                logs.append(_Log(stream, digest, status.st_ino, status.st_size, path == live))
    return logs


def _pair(logs: list[_Log], marks: Sequence[Mark]) -> tuple[list[tuple[_Log, Mark]], list[Mark]]:
    """Each file that is to be read with its mark, and the marks that are left over."""
    spare = list(marks)
    pairs, strangers = [], []
    for log in logs:
        same = (mark for mark in spare if (mark.first_line, mark.inode) == (log.first_line, log.inode))
        mark = next(same, None)
        if mark and not (log.is_live and log.size < mark.offset):
            spare.remove(mark)
            pairs.append((log, mark))
        else:
            strangers.append(log)
    for log in strangers:
        earlier = next((mark for mark in spare if mark.first_line == log.first_line), None)
        if log.is_live:
            pairs.append((log, Mark(log.first_line, log.inode)))
        elif earlier:
            spare.remove(earlier)
            pairs.append((log, Mark(log.first_line, log.inode, earlier.offset)))
        # A copy whose original is still there waits until that is gone.
        elif all(other.first_line != log.first_line for other, _ in pairs):
            pairs.append((log, Mark(log.first_line, log.inode)))
    return pairs, spare


def _read(log: _Log, mark: Mark) -> tuple[bytes, Mark]:
    data = b""
    with contextlib.suppress(*_DAMAGED):
        log.stream.seek(mark.offset)
        data = log.stream.read(BATCH_BYTES)
    is_full = len(data) == BATCH_BYTES
    lines = data[: data.rfind(b"\n") + 1] or (data if is_full else b"")
    return lines, Mark(log.first_line, log.inode, mark.offset + len(lines), None if is_full else log.size)


def read_new_lines(live: Path, marks: Sequence[Mark]) -> tuple[list[bytes], list[Mark]]:
    """A batch of the lines that the marks do not cover, and marks that cover those too."""
    with contextlib.ExitStack() as stack:
        pairs, spare = _pair(_open_logs(live, stack), marks)
        data, moved = b"", []
        for log, mark in pairs:
            if not data and mark.drained_size != log.size:
                data, mark = _read(log, mark)
            moved.append(mark)
    return data.splitlines(), moved + spare[:_SPARE_MARKS]
