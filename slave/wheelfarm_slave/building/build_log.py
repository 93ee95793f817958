"""An attempt's log: appended to as output arrives, with a time on each line, and bounded."""

import datetime
from pathlib import Path

from wheelfarm_common.model.text import printable, without_credentials
from wheelfarm_slave.sandbox.host_programs import writing_to

MAX_LINE_BYTES = 2**16
_MAX_TAIL_BYTES = 2**20
_MAX_NOTE_CHARACTERS = 8000


class BuildLog:
    """The file only grows. Output past the limit is dropped, but for its tail, which `flush` appends."""

    def __init__(self, path: Path, limit_bytes: int) -> None:
        self._path = path
        with writing_to(path.parent):
            self._file = path.open("ab")
        self._limit = limit_bytes
        self._tail_bytes = min(_MAX_TAIL_BYTES, limit_bytes // 8)
        # Room is kept for the tails of later tries, and for notes.
        self._head_bytes = limit_bytes - 4 * self._tail_bytes
        self._unfinished = b""
        self._tail = bytearray()
        self._overflow = 0

    @property
    def position(self) -> int:
        return self._file.tell()

    def note(self, text: str) -> None:
        """Add the farm's own words, a line at a time."""
        self.flush()
        lines = printable(without_credentials(text[:_MAX_NOTE_CHARACTERS])).split("\n")
        self._append(_stamped("".join(f"wheelfarm: {line}\n" for line in lines).encode()))

    def write(self, data: bytes) -> None:
        """Add a command's output. A line is written once it is whole."""
        whole, newline, self._unfinished = (self._unfinished + data).rpartition(b"\n")
        if newline:
            self._add_lines(whole + newline)
        if len(self._unfinished) >= MAX_LINE_BYTES:
            self._finish_line()

    def flush(self) -> None:
        """End a command's output."""
        self._finish_line()
        if self._overflow:
            room = min(self._tail_bytes, (self._limit - self.position) // 2)
            tail = bytes(self._tail[max(0, len(self._tail) - room) :])
            if len(tail) < self._overflow:
                tail = tail.partition(b"\n")[2]
                gap = f"wheelfarm: {self._overflow - len(tail)} bytes of output are left out here\n"
                self._append(_stamped(gap.encode()))
            self._append(tail)
            self._tail.clear()
            self._overflow = 0

    def read(self, start: int, end: int) -> str:
        with self._path.open("rb") as file:
            file.seek(start)
            return file.read(end - start).decode(errors="replace")

    def close(self) -> None:
        with writing_to(self._path.parent), self._file:
            self.flush()

    def _finish_line(self) -> None:
        line, self._unfinished = self._unfinished, b""
        if line:
            self._add_lines(line + b"\n")

    def _add_lines(self, lines: bytes) -> None:
        stamped = _stamped(lines)
        fitting = (
            0 if self._overflow else stamped.rfind(b"\n", 0, max(0, self._head_bytes - self.position)) + 1
        )
        self._append(stamped[:fitting])
        self._overflow += len(stamped) - fitting
        self._tail += stamped[fitting:]
        del self._tail[: -self._tail_bytes]

    def _append(self, data: bytes) -> None:
        if data and self.position + len(data) <= self._limit:
            with writing_to(self._path.parent):
                self._file.write(data)
                self._file.flush()


def _stamped(lines: bytes) -> bytes:
    """Whole lines, each after the time in UTC, in the form of pip's own log files."""
    now = datetime.datetime.now(datetime.UTC)
    stamp = f"{now:%Y-%m-%dT%H:%M:%S},{now.microsecond // 1000:03} ".encode()
    return stamp + lines[:-1].replace(b"\n", b"\n" + stamp) + b"\n"
