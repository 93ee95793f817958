"""What a line of nginx's access log counts for."""

import functools
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from wheelfarm_master.downloads.tally import Tally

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
