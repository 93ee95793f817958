"""Picking the few lines that matter out of a log of any size, in constant memory."""

import re
from collections.abc import Collection, Iterator
from typing import IO, NamedTuple

from wheelfarm_common.model.text import printable

MAX_LINE_LENGTH = 1000

_BLOCK_LENGTH = 2**20
_TIME = r"\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?"
# What stands before the lines of a log, by the program that puts it there. A line may have several.
_PREFIXES = {
    "the journal": rf"[A-Z][a-z]{{2}} [ \d]\d {_TIME} \S+ \S+: |{_TIME} [\w.-]+ [\w.@-]+\[\d+\]: ",
    "Home Assistant": rf"{_TIME} [A-Z]+ \(\w+\) \[[\w.]+\] (?:Unable to install package \S+: )?",
    "OctoPrint's log": rf"{_TIME} - [\w.]+ - [A-Z]+ - ",
    "pip's log and CI services": rf"(?:[^\t]{{1,100}}\t[^\t]{{1,200}}\t)?{_TIME}(?: \d\d[OE]\+?)?(?: |$)",
    "OctoPrint's console, and a quotation": r"[!>](?: |$)",
    "Docker's BuildKit": r"#\d+ \d+\.\d+ |\d+\.\d{1,3} (?=\D)|#\d+ (?=ERROR)",
    "Docker Compose": r"[a-z][\w.-]*[-_]\d+ +\| ",
    "balena": r"\[Build\] +|\[[a-z][\w-]*\] {2,5}",
    "GitHub Actions, and a git server": r"##\[\w+\]|remote: ",
}
_STAMP = re.compile(f"(?:{'|'.join(_PREFIXES.values())}){{1,4}}")


class Line(NamedTuple):
    text: str
    """Without its timestamp, or any other prefix."""
    triggers: list[str]
    above: bytes
    """The end of the log before it."""

    def previous(self) -> str:
        """The nearest line above that is not blank."""
        return next(filter(None, (_text(line).strip() for line in reversed(self.above.split(b"\n")[1:]))), "")


def lines_with(triggers: Collection[str], log: IO[str]) -> Iterator[Line]:
    """Each line that holds any of the lower-case triggers."""
    needles = [(trigger, trigger.encode()) for trigger in triggers]
    for block in _blocks(log):
        # A log that was copied from a web page or an email may have no-break spaces.
        content = block.replace("\r", "\n").replace("\xa0", " ").encode(errors="replace")
        # Lowering bytes keeps every offset, which lowering text does not.
        lowered = content.lower()
        held: dict[int, list[str]] = {}
        for trigger, needle in needles:
            position = lowered.find(needle)
            while position >= 0:
                held.setdefault(lowered.rfind(b"\n", 0, position) + 1, []).append(trigger)
                position = lowered.find(needle, lowered.index(b"\n", position))
        for start in sorted(held):
            end = min(content.index(b"\n", start), start + MAX_LINE_LENGTH)
            above = (
                content[start - MAX_LINE_LENGTH : start]
                if start > MAX_LINE_LENGTH
                else b"\n" + content[:start]
            )
            yield Line(_text(content[start:end]), held[start], above)


def _text(line: bytes) -> str:
    text = printable(line.decode(errors="ignore")).rstrip()
    stamp = _STAMP.match(text)
    return text[stamp.end() :] if stamp else text


def _blocks(log: IO[str]) -> Iterator[str]:
    """Runs of whole lines. A line longer than a block is cut into several."""
    while block := log.read(_BLOCK_LENGTH):
        yield block + log.readline(_BLOCK_LENGTH) + "\n"
