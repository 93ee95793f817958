"""Text for people: strangers' text made safe to show, and figures and reasons in plain words."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

_ESCAPE_SEQUENCE = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]{0,64}[ -/]{0,8}[@-~]"
    r"|(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x9c\n]{0,2048}(?:\x07|\x1b\\|\x9c)"
    r"|\x1b[ -/]{0,8}[0-~]"
)
# Control characters but tab and newline, direction overrides, and lone surrogates.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# People paste passwords with a "/" unescaped, so a login may run past what looks like the host's end.
URL_LOGIN = re.compile(
    r"""
    # A URL that was given in the place of a file has lost a slash.
    (?: (?<=://) | (?:(?<=http:/)|(?<=https:/))(?!/) ) (?:
        # A user, and any password that stands before what is clearly a host.
        [^/\s:\[]{0,256} : (?:(?!://)[^\s"<>]){0,2048}?
            @(?= (?: [\w.-]+\.[a-zA-Z]{2,} | \d+(?:\.\d+){3} | localhost | [\w-]+(?=:\d) ) [:/] )
        # A token with a slash. Its start could be a host only if that had no domain and no port.
        | [\w+=%-]{1,256} / [\w+=%/-]{0,2048} @(?= [\w.-]+\.[a-zA-Z]{2,} [:/] )
        # Before any other host, unless this is host:port/path@ref.
        | [^/\s:@\[]{0,256} : (?!\d+/) [^/\s@]{0,2048} / (?:(?!://)[^\s"<>@]){0,2048} @
        | [^/\s]{1,2048} @
        # A password with spaces, unless this is host:port and more words.
        | [^/\s:@\[]{1,256} : (?!\s|\d+\b) [^/@\n"<>]{1,256} @
    )""",
    re.VERBOSE,
)


def printable(text: str) -> str:
    """The text without anything that a terminal would obey. Lines and tabs stay."""
    return _CONTROL.sub("", _ESCAPE_SEQUENCE.sub("", text))


def one_line(text: str, limit: int = 500) -> str:
    """Printable text on a single line of at most `limit` characters."""
    line = " ".join(printable(text[: limit * 8]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def without_credentials(text: str) -> str:
    """The text with the user and password cut from every URL in it."""
    return URL_LOGIN.sub("", text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 10:
        return f"{minutes} min {rest} s" if minutes else f"{rest} s"
    return f"{minutes} min" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def seconds_since(moment: datetime) -> float:
    return (datetime.now(UTC) - moment).total_seconds()


def ago(moment: datetime) -> str:
    seconds = max(int(seconds_since(moment)), 0)
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length} {unit} ago"
    return f"{seconds} s ago"


def size(count: float) -> str:
    for unit, length in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= length:
            return f"{count / length:.{1 if count < 100 * length else 0}f} {unit}"
    return f"{count:.0f} B"


def megabytes(count: float) -> str:
    return size(count * 2**20)


def apt_line(packages: Iterable[str]) -> str:
    return "sudo apt install " + " ".join(sorted(set(packages)))


def iso_time(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if moment else None
