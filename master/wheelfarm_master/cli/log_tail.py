"""The end of a build's log, as safe text."""

import re

from wheelfarm_common.text import one_line
from wheelfarm_master.reports.log_text import clean, read_bytes
from wheelfarm_master.store.logs import LogStore

_TAIL_BYTES = 8192
_TIMESTAMP = re.compile(r"^\d{4}-\d\d-\d\dT[\d:,]+")


def last_lines(logs: LogStore, attempt: int, count: int) -> tuple[str, ...]:
    """Without timestamps or blank lines."""
    start = max(logs.size(attempt) - _TAIL_BYTES, 0)
    pieces = clean(read_bytes(logs.path(attempt), start, _TAIL_BYTES)).split("\n")
    # A line that is cut at either end may hold half of a password.
    lines = (one_line(_TIMESTAMP.sub("", line)) for line in pieces[bool(start) : -1])
    return tuple(filter(None, lines))[-count:]
