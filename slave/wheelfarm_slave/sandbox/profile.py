"""Which programs used a sandbox's processor time, and which of them ran emulated.

Processes are sampled ten times a second. The total is exact, since the kernel adds a child's time to its
parent's. What a process used after its last sample is shared out among the programs last seen running.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wheelfarm_common.model.frozen import frozen

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_MAX_PROGRAMS = 500
_LISTED_PROGRAMS = 8
_INTERPRETER = re.compile(r"(python|perl)[\d.]*")
_TRIPLET = re.compile(r"^\w+-linux-gnu\w*-")


class Program(NamedTuple):
    name: str
    is_emulated: bool


@frozen
class Sample:
    process: tuple[int, int]
    """Its id and the time of its start."""
    program: Program
    is_running: bool
    seconds: float
    child_seconds: float
    """Of the children that it has waited for."""


def identify(arguments: Sequence[str]) -> Program:
    """The program behind a command line. An interpreter is named with its script."""
    is_emulated = "qemu" in arguments[0] and len(arguments) > 2
    # qemu-user is given the program's path, and then the program's own arguments with its name first.
    command, *rest = arguments[2:] if is_emulated else arguments
    name = _TRIPLET.sub("", command.rpartition("/")[2])
    if interpreter := _INTERPRETER.fullmatch(name):
        script = next((word for word in rest if not word.startswith("-") or word == "-c"), "")
        name = f"{interpreter[1]} {script.rpartition('/')[2]}".strip()
    # The build chooses these names, and they end up in the farm's own lines of the log.
    return Program(re.sub(r"[^\w.+ -]", "?", name[:40], flags=re.ASCII), is_emulated)


def read_sample(process: Path) -> Sample | None:
    """None for a process that has just ended."""
    with suppress(OSError, IndexError, ValueError):
        fields = (process / "stat").read_bytes().rpartition(b")")[2].split()
        with (process / "cmdline").open("rb") as file:
            arguments = file.read(1024).decode(errors="replace").rstrip("\0").split("\0")
        user, system, child_user, child_system = (int(ticks) / _TICKS_PER_SECOND for ticks in fields[11:15])
        key = (int(process.name), int(fields[19]))
        return Sample(key, identify(arguments), fields[0] == b"R", user + system, child_user + child_system)
    return None


class Profile:
    """It adds up the commands that it is given to, one after another."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._earlier_seconds = 0.0
        self._seen: dict[Program, float] = {}
        self._ended_running: Counter[Program] = Counter()
        self._latest: dict[tuple[int, int], Sample] = {}

    def add(self, samples: Iterable[Sample]) -> None:
        """Take in all of the sandbox's processes at one moment."""
        previous, self._latest, total = self._latest, {}, 0.0
        for sample in samples:
            before = previous.pop(sample.process, None)
            total += sample.seconds + sample.child_seconds
            if not sample.program.name:  # It has ended, and waits for its parent.
                self._latest |= {sample.process: before} if before else {}
            elif sample.program in self._seen or len(self._seen) < _MAX_PROGRAMS:
                used = sample.seconds - (before.seconds if before else 0)
                self._seen[sample.program] = self._seen.get(sample.program, 0) + used
                self._latest[sample.process] = sample
        self._ended_running.update(sample.program for sample in previous.values() if sample.is_running)
        self.seconds = max(self.seconds, self._earlier_seconds + total)

    def end_command(self) -> None:
        self.add(())
        self._earlier_seconds = self.seconds

    def by_program(self) -> dict[Program, float]:
        """Seconds of processor time, the most first."""
        unseen = max(0, self.seconds - sum(self._seen.values())) / max(1, self._ended_running.total())
        seconds = {each: seen + unseen * self._ended_running[each] for each, seen in self._seen.items()}
        return dict(sorted(seconds.items(), key=lambda item: -item[1]))

    def summary(self) -> str:
        """For the end of a log."""
        programs = self.by_program()
        emulated = sum(seconds for program, seconds in programs.items() if program.is_emulated)
        share = f", of which {emulated:.1f} s ({emulated / self.seconds:.0%}) emulated" if emulated else ""
        lines = [f"processor time of the build: {self.seconds:.1f} s{share}"]
        for heading, is_emulated in (("emulated", True), ("native", False)):
            listed = [
                f"{program.name} {seconds:.1f} s"
                for program, seconds in programs.items()
                if program.is_emulated == is_emulated and seconds >= 0.05
            ]
            if listed:
                lines.append(f"  {heading}: {', '.join(listed[:_LISTED_PROGRAMS])}")
        return "\n".join(lines)
