"""Running a wheel's code on a device's root. Nothing else in this package touches the sandbox."""

import re
import secrets
import shutil
import signal
import sys
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_slave.building import fake_pi
from wheelfarm_slave.roots.cache import cache_key
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox import runner
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.limits import Exceeded, LimitError
from wheelfarm_slave.sandbox.root import ENVIRONMENT, Root
from wheelfarm_slave.sandbox.runner import CommandResult
from wheelfarm_slave.verify.installation import Installation
from wheelfarm_slave.verify.observations import Ending, Kind, Observation, Observations, Step

EXPLORING_SECONDS = 300
"""For all of a wheel's public modules together. Its main modules and its scripts are tried regardless."""

_PYTHON = (f"{ENVIRONMENT}/bin/python", "-I", "-B")
_PLAN = "/opt/steps"
_PROBE = Path(__file__).with_name("probe.py")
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

    def __init__(self, device: Installation, *, watches: bool = False, board: Target | None = None) -> None:
        """With `watches`, searches for libraries are noted. The code sees a Pi's files if `board` is one."""
        self._device = device
        self._watches = watches
        is_pi = (board or device.roots.target).architecture != "x86_64"
        self._board = fake_pi.mounts(device.scratch / "fake-pi") if is_pi else []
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

    def _run_probe(
        self, root: Root, steps: Sequence[Step], stand_ins: Collection[str]
    ) -> tuple[CommandResult, list[str], str]:
        marker, plan = secrets.token_hex(8), self._device.scratch / "steps"
        lines = [f"{kind} {subject}" for kind, subject in steps] + [f"stand-in {x}" for x in stand_ins]
        plan.write_text("\n".join([*lines, *["watch"] * self._watches]), encoding="utf-8")
        kept, probe = LinesWith(marker.encode(), b"\tfile="), _probe_for(root, self._device.roots)
        self._device.progress(f"loading the wheel on {root.target.name}")
        ended = runner.run(
            root,
            [*_PYTHON, probe.destination, marker, self._device.site, _PLAN, str(self._seconds_left)],
            output=kept.write,
            mounts=[Mount(plan, _PLAN), probe, *self._board],
            environment={"LD_DEBUG": "files"},
            directory="/tmp",
            limits=self._device.limits(),
            scratch=self._device.scratch,
        )
        return ended, kept.lines, marker


def _probe_for(root: Root, roots: Roots) -> Mount:
    """As byte code if the root has the target's Python. Compiling it is a sixth of a short emulated run."""

    def make(layer: Path) -> None:
        shutil.copy(_PROBE, layer)
        roots.byte_compile(layer, "/")

    folder = roots.cache.entry("probes", cache_key(hash_file(_PROBE), roots.python_key), make)
    compiled = folder / f"__pycache__/probe.cpython-{root.target.python_minor.replace('.', '')}.pyc"
    probe = compiled if compiled.is_file() else _PROBE
    return Mount(probe, f"/opt/probe{probe.suffix}")


def run_check(device: Installation, packages: Sequence[str], code: str) -> tuple[int, str]:
    """The exit status and output of Python source."""
    script = Mount(device.scratch / "check.py", "/opt/check.py")
    script.source.write_text(code, encoding="utf-8")
    root, command = device.root(packages), [*_PYTHON, script.destination]
    ended, output = runner.capture(
        root, command, mounts=[script], directory="/tmp", limits=device.limits(), scratch=device.scratch
    )
    if ended.exceeded:
        raise LimitError(ended.exceeded)
    return ended.exit_status, output


class LinesWith:
    """Keeps the lines that hold one of some words, so that a talkative module can't push them out."""

    def __init__(self, *words: bytes) -> None:
        self._words = words
        self._rest = b""
        self._room = _MAX_KEPT_BYTES
        self.lines: list[str] = []

    def write(self, data: bytes) -> None:
        *lines, rest = (self._rest + data).split(b"\n")
        self._rest = rest[-_MAX_LINE_BYTES:]
        for line in lines:
            if self._room > 0 and any(word in line for word in self._words):
                self.lines.append(line[:_MAX_LINE_BYTES].decode(errors="replace"))
                self._room -= sys.getsizeof(self.lines[-1])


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
        last = replace(last, ending=Ending.TIMED_OUT, message="it was still starting when its time was up")
    elif ended.exceeded:
        last = replace(last, message=f"it passed the limit of {ended.exceeded}")
    elif number in _CRASHES:
        message = f"the interpreter crashed with {signal.Signals(number).name}"
        last = replace(last, ending=Ending.CRASHED, message=message)
    else:
        last = replace(last, message=f"it ended the interpreter with exit status {ended.exit_status}")
    rest = [each for each in pending if each not in seen]
    if ended.exceeded is Exceeded.TIME:
        return dict.fromkeys(rest, Observation(Ending.NOT_REACHED)) | {step: last}
    inside = [each for each in rest if not each.is_linking and each.module.startswith(f"{step.subject}.")]
    return dict.fromkeys(inside, Observation(Ending.INSIDE_FAILURE)) | {step: last}
