"""Running a wheel's code on a device's root. Nothing else in this package touches the sandbox."""

import re
import secrets
import signal
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from wheelfarm_common.model.text import one_line
from wheelfarm_slave.building import fake_pi
from wheelfarm_slave.sandbox import runner
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.limits import Exceeded, LimitError, SandboxLimits
from wheelfarm_slave.sandbox.root import ENVIRONMENT, Root
from wheelfarm_slave.sandbox.runner import CommandResult
from wheelfarm_slave.verify.observations import Ending, Kind, Observation, Observations, Step

EXPLORING_SECONDS = 300
"""For all of a wheel's public modules together. Its main modules and its scripts are tried regardless."""

_PYTHON = (f"{ENVIRONMENT}/bin/python", "-I", "-B")
_PLAN = "/opt/steps"
_PROBE = Mount(Path(__file__).with_name("probe.py"), "/opt/probe.py")
_CRASHES = (signal.SIGILL, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP)
# What glibc's loader prints under LD_DEBUG=files, when it is asked for a library and when it has found it.
_ASKED_FOR = re.compile(r"\tfile=(lib[\w.+-]{1,100}) \[\d+\];  (?:needed|dynamically loaded) by ")
_FOUND = re.compile(r"\tfile=(\S+) \[\d+\];  generating link map")
_ANY_VERSION = re.compile(r"lib[\w.+-]{1,100}\.so\.\*")
_TEXT_FIELDS = ("message", "culprit", "missing_module", "lacking_from", "resource")
_FLAG_FIELDS = ("is_deliberate", "is_from_loader", "beside_stand_ins")
_MAX_LINE_BYTES = 16384
_MAX_KEPT_BYTES = 32 * 2**20
_MAX_SEARCHES = 200


class Observer:
    """Takes steps for one wheel, within one time budget."""

    def __init__(
        self, site: str, limits: Callable[[], SandboxLimits], scratch: Path, *, as_pi: bool, watches: bool
    ) -> None:
        """With `as_pi`, the code sees a Pi's files. With `watches`, its searches for libraries are noted."""
        self._site = site
        self._limits = limits
        self._scratch = scratch
        self._board = fake_pi.mounts(scratch / "fake-pi") if as_pi else []
        self._watches = watches
        self._seconds_left: float = EXPLORING_SECONDS

    def observe(self, root: Root, steps: Sequence[Step], stand_ins: Collection[str] = ()) -> Observations:
        """After a step that ends the interpreter, the rest get a new run."""
        seen: Observations = {}
        while pending := [step for step in steps if step not in seen]:
            started = time.monotonic()
            ended, lines, marker = self._run_probe(root, pending, stand_ins)
            self._seconds_left -= time.monotonic() - started
            finished, unfinished = read_probe(lines, marker, pending)
            seen |= finished
            if unfinished or not finished:
                seen |= _after_sudden_end(unfinished or pending[0], ended, seen, pending)
        return {step: seen[step] for step in steps}

    def run_check(self, root: Root, code: str) -> tuple[int, str]:
        """The exit status and output of Python source."""
        script = self._scratch / "check.py"
        script.write_text(code, encoding="utf-8")
        ended, output = runner.capture(
            root,
            [*_PYTHON, "/opt/check.py"],
            mounts=[Mount(script, "/opt/check.py")],
            directory="/tmp",
            limits=self._limits(),
            scratch=self._scratch,
        )
        if ended.exceeded:
            raise LimitError(ended.exceeded)
        return ended.exit_status, output

    def _run_probe(
        self, root: Root, steps: Sequence[Step], stand_ins: Collection[str]
    ) -> tuple[CommandResult, list[str], str]:
        marker, plan = secrets.token_hex(8), self._scratch / "steps"
        lines = [f"{kind} {subject}" for kind, subject in steps] + [f"stand-in {x}" for x in stand_ins]
        plan.write_text("\n".join([*lines, *["watch"] * self._watches]), encoding="utf-8")
        kept = LinesWith(marker.encode(), b"\tfile=")
        ended = runner.run(
            root,
            [*_PYTHON, _PROBE.destination, marker, self._site, _PLAN, str(self._seconds_left)],
            output=kept.write,
            mounts=[Mount(plan, _PLAN), _PROBE, *self._board],
            environment={"LD_DEBUG": "files"},
            directory="/tmp",
            limits=self._limits(),
            scratch=self._scratch,
        )
        return ended, kept.lines, marker


class LinesWith:
    """Keeps the lines that hold one of some words, so that a talkative module can't push them out."""

    def __init__(self, *words: bytes) -> None:
        self._words = words
        self._rest = b""
        self._kept = bytearray()

    def write(self, data: bytes) -> None:
        *lines, rest = (self._rest + data).split(b"\n")
        self._rest = rest[-_MAX_LINE_BYTES:]
        for line in lines:
            if len(self._kept) < _MAX_KEPT_BYTES and any(word in line for word in self._words):
                self._kept += line[:_MAX_LINE_BYTES] + b"\n"

    @property
    def lines(self) -> list[str]:
        return self._kept.decode(errors="replace").split("\n")[:-1]


def read_probe(lines: Sequence[str], marker: str, steps: Iterable[Step]) -> tuple[Observations, Step | None]:
    """What the probe saw, and the step in which it stopped. The wheel's code can write such lines too."""
    known = {(str(step.kind), step.subject): step for step in steps}
    found = {match[1] for line in lines if (match := _FOUND.search(line))}
    seen: Observations = {}
    current = None
    for line in lines:
        first, event, *words = f"{line}\t".split("\t")
        fields = {key: value for key, _, value in (word.partition("=") for word in words)}
        if first == marker and event == "step":
            current = known.get((fields.get("kind", ""), fields.get("subject", "")))
            if current:
                seen[current] = Observation(Ending.EXITED)
        elif current and first == marker:
            seen[current] = _with_event(seen[current], event, fields)
            current = None if event in tuple(Ending) else current
        elif current and (asked := _ASKED_FOR.search(line)) and asked[1] not in found:
            seen[current] = _with_missing_library(seen[current], asked[1])
    return seen, current


def _with_event(seen: Observation, event: str, fields: dict[str, str]) -> Observation:
    name = fields.get("name", "")
    if event == "program":
        return replace(seen, missing_programs=(*seen.missing_programs, name)[:_MAX_SEARCHES])
    if event == "library":
        askers = (*seen.library_askers, (name, fields.get("asker", "")))
        seen = replace(seen, library_askers=askers[:_MAX_SEARCHES])
        return _with_missing_library(seen, name) if _ANY_VERSION.fullmatch(name) else seen
    if event not in tuple(Ending):
        return seen
    return replace(
        seen,
        ending=Ending(event),
        exception=tuple(filter(None, one_line(fields.get("exception", "")).split(","))),
        **{key: one_line(fields.get(key, ""), 300) for key in _TEXT_FIELDS},  # type: ignore[arg-type]
        **{key: key in fields for key in _FLAG_FIELDS},  # type: ignore[arg-type]
    )


def _with_missing_library(seen: Observation, name: str) -> Observation:
    names = dict.fromkeys([*seen.missing_libraries, name])
    return replace(seen, missing_libraries=tuple(names)[:_MAX_SEARCHES])


def _after_sudden_end(
    step: Step, ended: CommandResult, seen: Observations, pending: Sequence[Step]
) -> Observations:
    """The step that ended the interpreter, and those that are no use trying after it."""
    # What a Python module does when it is imported is no reason to refuse its wheel.
    if ended.exceeded and (step.is_linking or step.kind is Kind.EXTENSION):
        raise LimitError(ended.exceeded)
    last, number = seen.get(step, Observation(Ending.EXITED)), ended.exit_status - 128
    if ended.exceeded is Exceeded.TIME or number == signal.SIGALRM:
        last = replace(last, ending=Ending.TIMED_OUT)
    elif ended.exceeded:
        last = replace(last, message=f"it passed the limit of {ended.exceeded}")
    elif number in _CRASHES:
        last = replace(last, ending=Ending.CRASHED, signal=signal.Signals(number).name)
    else:
        last = replace(last, message=f"it ended the interpreter with exit status {ended.exit_status}")
    rest = [each for each in pending if each not in seen]
    if ended.exceeded is Exceeded.TIME:
        return dict.fromkeys(rest, Observation(Ending.NOT_REACHED)) | {step: last}
    inside = [each for each in rest if not each.is_linking and each.module.startswith(f"{step.subject}.")]
    return dict.fromkeys(inside, Observation(Ending.INSIDE_FAILURE)) | {step: last}
