"""Picking the few lines that matter out of a log of any size, in constant memory."""

import re
from collections.abc import Collection, Iterator
from typing import IO

from wheelfarm_common.text import printable

MAX_LINE_LENGTH = 1000

_BLOCK_LENGTH = 2**20
# The stamps of pip's --log, of CI services, of the journal and of container builds.
_STAMP = re.compile(
    r"\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?(?: |$)"
    r"|[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \S+ \S+: "
    r"|#\d+ \d+\.\d+ "
)


def lines_with(triggers: Collection[str], log: IO[str]) -> Iterator[tuple[str, list[str]]]:
    """Each line that holds any of the lower-case triggers, without its timestamp, and those it holds."""
    needles = [(trigger, trigger.encode()) for trigger in triggers]
    for block in _blocks(log):
        # Lowering bytes keeps every offset, which lowering text does not.
        content = printable(block.replace("\r", "\n")).encode()
        lowered = content.lower()
        held: dict[int, list[str]] = {}
        for trigger, needle in needles:
            position = lowered.find(needle)
            while position >= 0:
                held.setdefault(lowered.rfind(b"\n", 0, position) + 1, []).append(trigger)
                position = lowered.find(needle, lowered.index(b"\n", position))
        for start in sorted(held):
            end = min(content.index(b"\n", start), start + MAX_LINE_LENGTH)
            line = content[start:end].decode(errors="ignore").rstrip()
            stamp = _STAMP.match(line)
            yield line[stamp.end() :] if stamp else line, held[start]


def _blocks(log: IO[str]) -> Iterator[str]:
    """Runs of whole lines. A line longer than a block is cut into several."""
    while block := log.read(_BLOCK_LENGTH):
        yield block + log.readline(_BLOCK_LENGTH) + "\n"
