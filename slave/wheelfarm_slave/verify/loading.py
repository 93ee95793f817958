"""Loading a wheel on a system like a fresh device, and adding what that system turns out to lack."""

import re
import secrets
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.parser import BytesHeaderParser
from enum import StrEnum
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfarm_common.model.text import one_line
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.environments import Environment
from wheelfarm_slave.building.errors import (
    BuildError,
    InvalidBuildSystemError,
    NoWheelError,
    UnsatisfiableError,
    UrlRequirementError,
)
from wheelfarm_slave.building.installation import site_packages
from wheelfarm_slave.building.resolution import BuildRequirements
from wheelfarm_slave.building.source import applicable_requirement
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.limits import LimitError
from wheelfarm_slave.sandbox.root import ENVIRONMENT, Root
from wheelfarm_slave.sandbox.runner import CommandResult, capture

MAX_DEPENDENCY_BYTES = 64 * 2**20
"""A larger wheel is not fetched only to try an import."""
MAX_DEPENDENCIES = 60

_PYTHON = f"{ENVIRONMENT}/bin/python"
_PLAN = "/opt/steps"
_PROBE = Mount(Path(__file__).with_name("probe.py"), "/opt/probe.py")
_CRASHES = (signal.SIGILL, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP)
# What glibc's loader prints under LD_DEBUG=files, when it is asked for a library and when it has found it.
_ASKED_FOR = re.compile(r"\tfile=(lib[\w.+-]{1,100}) \[\d+\];  (?:needed|dynamically loaded) by ")
_FOUND = re.compile(r"\tfile=(\S+) \[\d+\];  generating link map")
_LIBRARY = re.compile(r"lib[\w.+-]{1,100}\.so\.\*")
_PROJECT = re.compile(r"[A-Za-z0-9._-]*")


class Result(StrEnum):
    STARTED = "started"
    LOADED = "loaded"
    LACKS = "lacks"
    """A Python module, of its own or of another project."""
    OBJECTS = "objects"
    """To the hardware, usually."""
    BROKEN = "broken"


@dataclass(frozen=True)
class Load:
    result: Result
    detail: str = ""


@dataclass(frozen=True)
class Probed:
    loads: dict[str, Load]
    """By step. probe.py lists the kinds of step."""
    missed_libraries: tuple[str, ...] = ()
    """Those that were looked for in vain. One that ends in `.*` stands for any version."""
    askers: dict[str, str] = field(default_factory=dict)
    """For those that ctypes looked for, the Python file that had it do so, below site-packages."""

    @property
    def stuck(self) -> set[str]:
        return {step for step, load in self.loads.items() if load.result is not Result.LOADED}


def project_of(requirement: str) -> str:
    match = _PROJECT.match(requirement.strip())
    return canonicalize_name(match[0] if match else "")


def await_dependencies(attempt: Attempt) -> None:
    """Raise NoWheelError now for what a recipe's check will lack, so that no long build is done twice."""
    listed = (
        BytesHeaderParser().parsebytes(attempt.sdist().read("PKG-INFO") or b"").get_all("Requires-Dist", [])
    )
    own = (canonicalize_name(attempt.order.project),)
    # The sdist's list is only a forecast. The wheel's own has the last word.
    with suppress(UnsatisfiableError, UrlRequirementError, InvalidBuildSystemError):
        attempt.environment(BuildRequirements(tuple(map(str, listed)), provided=own))


class Device:
    """The target's Python with no compiler, and the wheel in its environment."""

    def __init__(self, attempt: Attempt, scratch: Path, requirements: Sequence[str]) -> None:
        self._attempt = attempt
        self._layer = scratch / "wheel"
        self._site = site_packages(ENVIRONMENT, attempt.order.target)
        self.folder = self._layer / self._site[1:]
        """Where to unpack the wheel."""
        self.folder.mkdir(parents=True)
        self.project = canonicalize_name(attempt.order.project)
        self.declared = requirements
        self.requirements: list[str] = []
        """The dependencies that apply to the target."""
        self.absent: set[str] = set()
        """The dependencies that could not be had."""
        self.dependencies: Environment | None = None
        for text in requirements:
            try:
                if applicable_requirement(text, attempt.order.target.markers):
                    self.requirements.append(text)
            except BuildError:
                self.absent.add(project_of(text))

    def install_dependencies(self) -> None:
        """Install those that have a wheel. Nothing is built for this, and nothing here fails the wheel."""
        self.dependencies = Environment((), ())
        for _ in range(MAX_DEPENDENCIES):
            try:
                found = self._prepare(sorted(self.absent), MAX_DEPENDENCY_BYTES)
            except NoWheelError as error:
                self.absent |= set(map(project_of, error.requirements))
            except UnsatisfiableError as error:
                self.absent.add(project_of(error.requirement))
            except BuildError as error:
                self._attempt.log.note(one_line(error.cause))
                break
            else:
                self.dependencies = found if len(found.layers) <= MAX_DEPENDENCIES else self.dependencies
                break
        self.absent |= set(map(project_of, self.requirements)) - self.dependencies.versions.keys()
        if self.absent:
            self._attempt.log.note(one_line(f"verifying without: {' '.join(sorted(self.absent))}"))

    def require_dependencies(self) -> None:
        """Install them all. Raises NoWheelError for those that the farm must build first."""
        if self.dependencies is None or self.absent:
            self.dependencies, self.absent = self._prepare([], None), set()

    def root(self, packages: Sequence[str]) -> Root:
        extra = self.dependencies or Environment((), ())
        root = self._attempt.roots.runtime([*packages, *extra.runtime_packages])
        return root.with_layers(self._layer, *extra.layers)

    def probe(self, steps: Sequence[str], packages: Sequence[str], switches: Sequence[str] = ()) -> Probed:
        """A result for each step. After one that ends the interpreter, the rest get a new run."""
        loads, missed, askers = dict[str, Load](), list[str](), dict[str, str]()
        while pending := [step for step in steps if step not in loads]:
            probed = self._run_probe(pending, self.root(packages), switches)
            loads |= probed.loads
            missed += probed.missed_libraries
            askers |= probed.askers
        return Probed(loads, tuple(dict.fromkeys(missed)), askers)

    def imports_natively(self, modules: Sequence[str]) -> bool:
        """A short cut for plain Python on an emulated target. False proves nothing."""
        if not (twin := self._attempt.roots.twin) or self._attempt.order.target.python_archive:
            return False
        steps = [f"import:{module}" for module in modules]
        probed = self._run_probe(steps, twin.runtime().with_layers(self._layer), ()) if steps else Probed({})
        return len(probed.loads) == len(steps) and not probed.stuck

    def run(self, code: str, packages: Sequence[str]) -> tuple[int, str]:
        """The exit status and output of Python source."""
        script = self._layer.with_name("check.py")
        script.write_text(code, encoding="utf-8")
        ended, output = self._capture(
            ["/opt/check.py"], self.root(packages), [Mount(script, "/opt/check.py")], {}
        )
        if ended.exceeded:
            raise LimitError(ended.exceeded)
        return ended.exit_status, output

    def _prepare(self, left_out: Sequence[str], max_bytes: int | None) -> Environment:
        provided = (self.project, *left_out)
        needed = BuildRequirements(tuple(self.requirements), provided=provided, max_wheel_bytes=max_bytes)
        return self._attempt.environment(needed)

    def _capture(
        self,
        arguments: Sequence[str],
        root: Root,
        mounts: list[Mount],
        variables: dict[str, str],
    ) -> tuple[CommandResult, str]:
        return capture(
            root,
            [_PYTHON, "-I", "-B", *arguments],
            mounts=mounts,
            environment=variables,
            directory="/tmp",
            limits=self._attempt.limits(),
            scratch=self._attempt.slot.workspace,
        )

    def _run_probe(self, steps: list[str], root: Root, switches: Sequence[str]) -> Probed:
        """The results of at least one step."""
        marker, plan, known = secrets.token_hex(8), self._layer.with_name("steps"), set(steps)
        plan.write_text("\n".join(steps), encoding="utf-8")
        arguments = [_PROBE.destination, marker, self._site, _PLAN, *switches]
        ended, output = self._capture(arguments, root, [Mount(plan, _PLAN), _PROBE], {"LD_DEBUG": "files"})
        loads, missed, found = dict[str, Load](), list[str](), set(_FOUND.findall(output))
        askers = dict[str, str]()
        for line in output.split("\n"):
            match line.split("\t"):
                case [first, "library", name, asker] if first == marker:
                    askers[name] = asker
                    missed += [name] if _LIBRARY.fullmatch(name) else []
                case [first, step, result, detail] if (
                    first == marker and step in known and result in _RESULTS
                ):
                    loads[step] = Load(Result(result), one_line(detail.replace(f"{self._site}/", "")))
                case _:
                    missed += [name for name in _ASKED_FOR.findall(line) if name not in found]
        unfinished = [step for step, load in loads.items() if load.result is Result.STARTED]
        unfinished = unfinished if loads else steps[:1]
        # What a Python module does when it is imported is no reason to refuse its wheel.
        if ended.exceeded and not all(step.startswith("import:") for step in unfinished):
            raise LimitError(ended.exceeded)
        loads |= {step: _sudden_end(step, ended) for step in unfinished}
        return Probed(loads, tuple(missed), askers)


_RESULTS = frozenset(Result)


def _sudden_end(step: str, ended: CommandResult) -> Load:
    number = ended.exit_status - 128
    if number in _CRASHES:
        # Python code that crashes has most likely reached for the hardware through ctypes.
        result = Result.OBJECTS if step.startswith("import:") else Result.BROKEN
        return Load(result, f"the interpreter crashed with {signal.Signals(number).name}")
    if number == signal.SIGALRM:
        return Load(Result.OBJECTS, "it was still starting when its time was up")
    return Load(Result.OBJECTS, f"it ended the interpreter with exit status {ended.exit_status}")
