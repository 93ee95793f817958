"""How far a build has come, read from the counts that ninja, CMake's makefiles and cargo print."""

import re
import time
from collections.abc import Callable

from wheelfarm_slave.building.build_log import MAX_LINE_BYTES

CARGO_VARIABLES = {"CARGO_TERM_PROGRESS_WHEN": "always", "CARGO_TERM_PROGRESS_WIDTH": "80"}
"""cargo gives its total only in its progress bar, which is kept out of the log."""

_CARGO_BAR = re.compile(rb"^ *(?:\x1b\[K)? *Building \[[=> ]*\] +(\d{1,7})/(\d{1,7})[^\r\n]*[\r\n]", re.M)
_COUNT = re.compile(rb"^ *\[ *(\d{1,7})(?:/(\d{1,7})|%)\] ", re.MULTILINE)
_ERASE_LINE = b"\x1b[K"
_UNCOUNTED = "building: past the counted steps"
_SECONDS_BETWEEN_STAGES = 2.0


def stage_of(lines: bytes) -> str | None:
    """The stage that the last count in some output stands for."""
    counts = _CARGO_BAR.findall(lines) or _COUNT.findall(lines)
    if not counts:
        return None
    done, total = counts[-1]
    # A count may be that of a bundled library alone, which hours of other work can follow.
    if int(done) >= int(total or 100):
        return _UNCOUNTED
    return f"building: step {int(done)} of {int(total)}" if total else f"building: {int(done)}%"


class StepCounter:
    """Stands between a command's output and the log."""

    def __init__(self, write: Callable[[bytes], None], report: Callable[[str], None]) -> None:
        self._write = write
        self._report = report
        self._unfinished = b""
        self._unreported: str | None = None
        self._next_report = 0.0

    def write(self, data: bytes) -> None:
        whole, newline, self._unfinished = (self._unfinished + data).rpartition(b"\n")
        lines = whole + newline
        self._write(_CARGO_BAR.sub(b"", lines).replace(_ERASE_LINE, b""))
        if len(self._unfinished) >= MAX_LINE_BYTES:
            self.flush()
        self._unreported = stage_of(lines) or self._unreported
        # A count that is out of date would stay until the next output, which may be minutes away.
        is_due = self._unreported == _UNCOUNTED or time.monotonic() >= self._next_report
        if self._unreported and is_due:
            self._report(self._unreported)
            self._unreported, self._next_report = None, time.monotonic() + _SECONDS_BETWEEN_STAGES

    def flush(self) -> None:
        self._write(self._unfinished)
        self._unfinished = b""
