"""A log by line numbers: a window of it, and the line that shows the error. Memory use is bounded."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from wheelfarm_master.reports.log_text import clean, read_bytes

WINDOW_LINES = 2000
MAX_LINE_BYTES = 2000
_BLOCK_BYTES = 2**20
_QUOTES = 20
_QUOTE_CHARACTERS = 120
_STAMP = re.compile(r"\d{4}-\d\d-\d\dT(\d\d:\d\d:\d\d),\d{3} ")


class Line(NamedTuple):
    number: int
    time: str
    text: str


@dataclass(frozen=True)
class Window:
    lines: list[Line]
    end: int
    """The offset of the line that comes next."""


def _blocks(path: Path) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while block := read_bytes(path, offset, _BLOCK_BYTES):
        yield offset, block
        offset += len(block)


def count_lines(path: Path, *, growing: bool) -> int:
    count, is_open = 0, False
    for _, block in _blocks(path):
        count += block.count(b"\n")
        is_open = not block.endswith(b"\n")
    return count + (is_open and not growing)


def offset_of_line(path: Path, number: int) -> int:
    """Where a line starts, or where the log ends if it has no such line."""
    ahead, end = number - 1, 0
    for offset, block in _blocks(path):
        end = offset + len(block)
        if (here := block.count(b"\n")) >= ahead:
            return end - len(block.split(b"\n", ahead)[-1])
        ahead -= here
    return end


def _line(number: int, data: bytes, is_cut: bool) -> Line:
    text = clean(data).removesuffix("\n") + (" …" if is_cut else "")
    stamp = _STAMP.match(text)
    return Line(number, stamp[1], text[stamp.end() :]) if stamp else Line(number, "", text)


def read_window(path: Path, offset: int, first_number: int, *, growing: bool) -> Window:
    """The lines from an offset on. A long line is cut short, and a growing log's unfinished one waits."""
    lines: list[Line] = []
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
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


def _last_line_with(path: Path, pattern: str) -> int | None:
    wanted = re.compile(pattern.encode())
    found, lines, overlap = None, 1, b""
    for _, block in _blocks(path):
        data = overlap + block
        if starts := [match.start() for match in wanted.finditer(data)]:
            found = lines + data.count(b"\n", 0, starts[-1])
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
def error_line(path: Path, evidence: tuple[str, ...]) -> int | None:
    """The line of a finished log that shows its failure. It is the last, since repairs repeat the build."""
    found = (_last_line_with(path, pattern) for pattern in (*_patterns(evidence[:3]), "error", "Error"))
    return next(filter(None, found), None)
