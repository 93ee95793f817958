"""Counting what nginx serves. Each line of its log is read once, however logrotate treats the file.

A file is known by its first line, which renaming, copying and compressing preserve. Its inode breaks ties.
"""

import contextlib
import functools
import gzip
import hashlib
import io
import os
import re
import zlib
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name
from sqlalchemy import Connection

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_master.db.state import read_state, write_state
from wheelfarm_master.web.downloads.counts import Tally, lock_usage, record

BATCH_BYTES = 2 * 2**20
_FIRST_LINE_BYTES = 2**16
# A file that is being renamed may be missed by one listing, so marks outlive their files.
_SPARE_MARKS = 20
_DAMAGED = (EOFError, zlib.error, gzip.BadGzipFile)


@frozen
class Mark:
    """How far one file has been read."""

    first_line: str
    """Its hash."""
    inode: int
    offset: int = 0
    drained_size: int | None = None
    """The file's size on disk when it had no more, which spares unpacking an old file at every look."""


@frozen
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


# The combined format, with or without the address. nginx escapes a client's quotes, so the first is its own.
_REQUEST = re.compile(
    r'[^"]*\[(?P<time>\d\d/\w{3}/\d{4}:[\d:]{8} [+-]\d{4})\] '
    r'"GET (?P<path>[^ "]+) HTTP/[\d.]+" (?P<status>\d{3})\b'
)
_FILE = re.compile(r"/files/([0-9a-f]{64})/([^/]{1,240}\.whl)\Z")
_PAGE = re.compile(r"/simple/([A-Za-z0-9._-]{1,200})/(?:index\.[\w.]+)?\Z")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


@functools.lru_cache(maxsize=64)
def _utc_day(time: str) -> date | None:
    try:
        # strptime would read the month in the machine's language, and nginx always writes English.
        month = _MONTHS.index(time[3:6]) + 1
        moment = datetime.fromisoformat(f"{time[7:11]}-{month:02}-{time[:2]}T{time[12:20]}{time[21:]}")
        return moment.astimezone(UTC).date()
    except (ValueError, OverflowError):
        return None


def tally_lines(lines: Iterable[bytes]) -> Tally:
    """Whole downloads of wheels, and requests for index pages. Any other line is passed over."""
    tally = Tally()
    for line in lines:
        request = _REQUEST.match(line.decode(errors="replace"))
        if request is None or (day := _utc_day(request["time"])) is None:
            continue
        path = unquote(request["path"].partition("?")[0])
        if request["status"] == "200" and (file := _FILE.search(path)):
            tally.downloads[day, file[1], file[2]] += 1
        elif request["status"] in ("200", "304") and (page := _PAGE.search(path)):
            tally.lookups[day, canonicalize_name(page[1])] += 1
    return tally


_STATE_KEY = "access_log"


def count_access_log(connection: Connection, path: Path) -> bool:
    """Count a batch of new lines, and say whether there were any.

    The counts and the place in the log are committed together, so a crash neither loses nor repeats a line.
    """
    lock_usage(connection)
    marks = [from_json(Mark, mark) for mark in read_state(connection, _STATE_KEY) or ()]
    lines, moved = read_new_lines(path, marks)
    if moved != marks:
        record(connection, tally_lines(lines))
        write_state(connection, _STATE_KEY, to_json(moved))
    return bool(lines)
