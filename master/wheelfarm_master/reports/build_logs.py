"""Reading a build's log as safe text, in pieces or by line numbers, in bounded memory, while it may grow."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.text import one_line, printable, without_credentials
from wheelfarm_master.storage.logs import Log, LogStore
from wheelfarm_master.storage.s3 import StorageAwayError

PIECE_BYTES = 256 * 2**10


@frozen
class Piece:
    text: str
    end: int
    """The offset at which the next piece starts."""


def clean(data: bytes) -> str:
    return without_credentials(printable(data.decode(errors="replace")))


def _without_last_character(data: bytes) -> bytes:
    """The data, cut where no UTF-8 sequence is split."""
    starts = (end for end in range(len(data) - 1, len(data) - 5, -1) if data[end] & 0xC0 != 0x80)
    return data[: next(starts, len(data))]


def read_pieces(log: Log, offset: int = 0, *, growing: bool) -> Iterator[Piece]:
    """The log from `offset` on. The unfinished last line of a growing log is left for a later call.

    Pieces end with a line, since half of an escape sequence or of a password can't be recognised.
    """
    with contextlib.suppress(FileNotFoundError), log.open() as file:
        file.seek(offset)
        rest = b""
        while data := rest + file.read(PIECE_BYTES - len(rest)):
            piece = lines = data[: data.rfind(b"\n") + 1]
            if len(data) == PIECE_BYTES:
                piece = lines or _without_last_character(data)
            elif not growing:
                piece = data
            if not piece:
                return
            offset, rest = offset + len(piece), data[len(piece) :]
            yield Piece(clean(piece), offset)


_TAIL_BYTES = 8192
_TIMESTAMP = re.compile(r"^\d{4}-\d\d-\d\dT[\d:,]+")


def last_lines(logs: LogStore, attempt: int, count: int) -> tuple[str, ...]:
    """Without timestamps or blank lines. They only add to a report, so an outage gives none."""
    try:
        start = max(logs.size(attempt) - _TAIL_BYTES, 0)
        pieces = clean(logs.log(attempt).read(start, _TAIL_BYTES)).split("\n")
    except StorageAwayError:
        return ()
    # A line that is cut at either end may hold half of a password.
    lines = (one_line(_TIMESTAMP.sub("", line)) for line in pieces[bool(start) : -1])
    return tuple(filter(None, lines))[-count:]


WINDOW_LINES = 2000
MAX_LINE_BYTES = 2000
_BLOCK_BYTES = 2**20
_QUOTES = 20
_QUOTE_CHARACTERS = 120
_STAMP = re.compile(r"\d{4}-\d\d-\d\dT(\d\d:\d\d:\d\d),\d{3} ")
_FARMS_LINE = re.compile(rb"(?:[\dT:,-]{23} )?wheelfarm: ")


class Line(NamedTuple):
    number: int
    time: str
    text: str


@frozen
class Window:
    lines: list[Line]
    end: int
    """The offset of the line that comes next."""


def _blocks(log: Log) -> Iterator[tuple[int, bytes]]:
    offset = 0
    with contextlib.suppress(FileNotFoundError), log.open() as file:
        while block := file.read(_BLOCK_BYTES):
            yield offset, block
            offset += len(block)


def count_lines(log: Log, *, growing: bool) -> int:
    count, is_open = 0, False
    for _, block in _blocks(log):
        count += block.count(b"\n")
        is_open = not block.endswith(b"\n")
    return count + (is_open and not growing)


def offset_of_line(log: Log, number: int) -> int:
    """Where a line starts, or where the log ends if it has no such line."""
    ahead, end = number - 1, 0
    for offset, block in _blocks(log):
        end = offset + len(block)
        if (here := block.count(b"\n")) >= ahead:
            return end - len(block.split(b"\n", ahead)[-1])
        ahead -= here
    return end


def _line(number: int, data: bytes, is_cut: bool) -> Line:
    text = clean(data).removesuffix("\n") + (" …" if is_cut else "")
    stamp = _STAMP.match(text)
    return Line(number, stamp[1], text[stamp.end() :]) if stamp else Line(number, "", text)


def read_window(log: Log, offset: int, first_number: int, *, growing: bool) -> Window:
    """The lines from an offset on. A long line is cut short, and a growing log's unfinished one waits."""
    lines: list[Line] = []
    with contextlib.suppress(FileNotFoundError), log.open() as file:
        file.seek(offset)
        while len(lines) < WINDOW_LINES and (head := file.readline(MAX_LINE_BYTES)):
            last = head
            while not last.endswith(b"\n") and (more := file.readline(_BLOCK_BYTES)):
                last = more
            if growing and not last.endswith(b"\n"):
                break
            lines.append(_line(first_number + len(lines), head, last is not head))
            offset = file.tell()
    return Window(lines, offset)


def _last_line_with(log: Log, pattern: str, *, by_the_farm: bool) -> int | None:
    wanted = re.compile(pattern.encode())
    found, lines, overlap = None, 1, b""
    for _, block in _blocks(log):
        data = overlap + block
        for start in reversed([match.start() for match in wanted.finditer(data)]):
            if bool(_FARMS_LINE.match(data, data.rfind(b"\n", 0, start) + 1)) == by_the_farm:
                found = lines + data.count(b"\n", 0, start)
                break
        lines += block.count(b"\n")
        overlap = data[-MAX_LINE_BYTES:].rpartition(b"\n")[2]
    return found


def _patterns(evidence: Sequence[str]) -> list[str]:
    """A diagnosis quotes lines with their spaces squeezed, and perhaps cut short."""
    quotes = (line.removesuffix("…")[:_QUOTE_CHARACTERS].split() for line in evidence)
    return [r"[ \t]+".join(map(re.escape, words)) for words in quotes if words]


def quoted_lines(window: Window, evidence: Sequence[str]) -> set[int]:
    patterns = [re.compile(pattern) for pattern in _patterns(evidence[:_QUOTES])]
    return {line.number for line in window.lines if any(pattern.search(line.text) for pattern in patterns)}


@functools.lru_cache(maxsize=256)
def error_line(log: Log, evidence: tuple[str, ...]) -> int | None:
    """The line of a finished log that shows its failure. It is the last, since repairs repeat the build.

    The farm's summary quotes the evidence again, and counts only where the build's output lacks it.
    """
    quotes = _patterns(evidence[:3])
    searches = [(quote, by_the_farm) for by_the_farm in (False, True) for quote in quotes]
    for pattern, by_the_farm in (*searches, ("error", False), ("Error", False), ("[Ee]rror|failed", True)):
        if number := _last_line_with(log, pattern, by_the_farm=by_the_farm):
            return number
    return None
