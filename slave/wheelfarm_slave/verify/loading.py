"""Running the probe over a wheel's binaries, and reading what it says."""

import secrets
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from wheelfarm_common.model.text import one_line
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.limits import Exceeded
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.sandbox.runner import CommandResult, capture
from wheelfarm_slave.verify.binaries import Binary

STEP_SECONDS = 120

_SITE = "/opt/wheel"
_PLAN = "/opt/steps"
_PROBE = Mount(Path(__file__).with_name("probe.py"), "/opt/probe.py")
_CRASHES = (signal.SIGILL, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP)


class Result(StrEnum):
    STARTED = "started"
    LOADED = "loaded"
    LACKS = "lacks"
    """A Python dependency, which an installer would bring."""
    OBJECTS = "objects"
    """To the hardware, usually."""
    BROKEN = "broken"


@dataclass(frozen=True)
class Load:
    result: Result
    detail: str = ""


class LimitError(Exception):
    """Loading ran into one of the build's limits."""

    def __init__(self, exceeded: Exceeded) -> None:
        super().__init__(exceeded)
        self.exceeded = exceeded


def load(binaries: Sequence[Binary], folder: Path, root: Root, attempt: Attempt) -> dict[Binary, Load]:
    """How each binary fares."""
    pending = [_linking_step(binary) for binary in binaries]
    pending += dict.fromkeys(f"import:{binary.module}" for binary in binaries if binary.module)
    loads = run_steps(pending, folder, root, attempt, STEP_SECONDS)
    return {
        binary: _combine(loads[_linking_step(binary)], loads.get(f"import:{binary.module}"))
        for binary in binaries
    }


def run_steps(
    steps: Sequence[str], folder: Path, root: Root, attempt: Attempt, seconds: int
) -> dict[str, Load]:
    """The probe's result for each step. After one that ends the interpreter, the rest get a new run."""
    loads: dict[str, Load] = {}
    while pending := [step for step in steps if step not in loads]:
        loads |= _run_probe(pending, folder, root, attempt, seconds)
    return loads


def _linking_step(binary: Binary) -> str:
    return f"{'program' if binary.is_program else 'link'}:{binary.path}"


def _combine(linked: Load, imported: Load | None) -> Load:
    """An import that works is proof enough. One that stops early can't excuse a missing symbol."""
    if imported is None or (linked.result is Result.BROKEN and imported.result is not Result.LOADED):
        return linked
    return imported


def _run_probe(steps: list[str], folder: Path, root: Root, attempt: Attempt, seconds: int) -> dict[str, Load]:
    """The results of at least one step."""
    marker, known = secrets.token_hex(8), set(steps)
    plan = folder.with_name("steps")
    plan.write_text("\n".join(steps), encoding="utf-8")
    ending, output = capture(
        root,
        ["/usr/bin/python3", "-I", "-B", _PROBE.destination, marker, _SITE, str(seconds), _PLAN],
        mounts=[Mount(folder, _SITE), Mount(plan, _PLAN), _PROBE],
        directory="/tmp",
        limits=attempt.limits(),
        scratch=attempt.slot.workspace,
    )
    if ending.exceeded:
        raise LimitError(ending.exceeded)
    loads = {}
    for line in output.split("\n"):
        match line.split("\t"):
            case [first, step, result, detail] if (
                first == marker and step in known and result in list(Result)
            ):
                loads[step] = Load(Result(result), one_line(detail.replace(f"{_SITE}/", "")))
    unfinished = {
        step: _sudden_end(ending, seconds) for step, each in loads.items() if each.result is Result.STARTED
    }
    return (loads | unfinished) or {steps[0]: Load(Result.BROKEN, one_line(output[-500:]))}


def _sudden_end(ending: CommandResult, seconds: int) -> Load:
    number = ending.exit_status - 128
    if number in _CRASHES:
        return Load(Result.BROKEN, f"the interpreter crashed with {signal.Signals(number).name}")
    if number == signal.SIGALRM:
        return Load(Result.OBJECTS, f"it was still starting after {seconds} seconds")
    return Load(Result.OBJECTS, f"it ended the interpreter with exit status {ending.exit_status}")
