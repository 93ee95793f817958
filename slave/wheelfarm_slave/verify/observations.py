"""What is tried on a device, and what was seen there. Nothing here says whether that is good or bad."""

from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import NamedTuple

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.wheels.survey import Survey
from wheelfarm_slave.wheel_edit.binaries import Binary

_MAX_STARTED_SCRIPTS = 3


class Kind(StrEnum):
    """In the order in which probe.py takes them."""

    LINK = "link"
    """Resolve the libraries and symbols of a shared object."""
    PROGRAM = "program"
    """The same for a program, without running it."""
    EXTENSION = "extension"
    IMPORT = "import"
    """A Python module that users start with, or that opens a library."""
    SCRIPT = "script"
    """Load the function of a console script."""
    EXPLORE = "explore"
    """Any other public module, while the time budget lasts."""
    START = "start"
    """Call a console script with --help, only to see which programs it looks for."""


class Step(NamedTuple):
    kind: Kind
    subject: str
    """A path, a module, or a script's MODULE:FUNCTION."""

    @property
    def is_linking(self) -> bool:
        return self.kind in (Kind.LINK, Kind.PROGRAM)

    @property
    def is_import(self) -> bool:
        return not self.is_linking and self.kind is not Kind.START

    @property
    def module(self) -> str:
        return self.subject.partition(":")[0]


class Ending(StrEnum):
    LOADED = "loaded"
    RAISED = "raised"
    CRASHED = "crashed"
    EXITED = "exited"
    """The interpreter ended without an exception."""
    TIMED_OUT = "timed-out"
    NOT_REACHED = "not-reached"
    INSIDE_FAILURE = "inside-failure"
    """It was not tried, because its package had failed."""


@frozen
class Observation:
    ending: Ending
    exception: tuple[str, ...] = ()
    """The name of its class, and then those of its bases."""
    message: str = ""
    culprit: str = ""
    """The file whose code failed, relative to site-packages if it lies there."""
    missing_module: str = ""
    lacking_from: str = ""
    """The module in which a `from` import did not find its name."""
    resource: str = ""
    """The path that the system refused, `$NAME` for an unset variable, or `?` for another refusal."""
    is_deliberate: bool = False
    """A `raise` statement made the exception."""
    is_from_loader: bool = False
    """The dynamic loader refused an extension module."""
    beside_stand_ins: bool = False
    missing_libraries: tuple[str, ...] = ()
    """Those that were looked for in vain. One that ends in `.*` stands for any version."""
    library_askers: tuple[tuple[str, str], ...] = ()
    """For those that ctypes looked for: the library, and the Python file that asked."""
    missing_programs: tuple[str, ...] = ()

    @property
    def has_failed(self) -> bool:
        return self.ending is not Ending.LOADED

    @property
    def was_tried(self) -> bool:
        return self.ending not in (Ending.NOT_REACHED, Ending.INSIDE_FAILURE)

    @property
    def kind_of_failure(self) -> tuple[object, ...]:
        return self.ending, self.exception, self.missing_module

    @property
    def error(self) -> str:
        """In Python's or the loader's words, where they had any."""
        if self.exception:
            return f"{self.exception[0]}: {self.message}".removesuffix(": ")
        return self.message


Observations = dict[Step, Observation]


def linking_step(binary: Binary) -> Step:
    return Step(Kind.PROGRAM if binary.is_program else Kind.LINK, str(binary.path))


def plan_steps(
    survey: Survey, binaries: Sequence[Binary], borrowed: Collection[str], opening_modules: Sequence[str]
) -> list[Step]:
    """All of a wheel, the parts that matter most first.

    A binary that needs one of the `borrowed` libraries can be linked only by an import.
    """
    steps = [linking_step(binary) for binary in binaries if set(borrowed).isdisjoint(binary.needed)]
    extensions = [binary.module for binary in binaries if binary.module]
    steps += [Step(Kind.EXTENSION, module) for module in extensions]
    first = [*survey.entry_modules, *survey.namesake_modules, *opening_modules]
    steps += [Step(Kind.IMPORT, module) for module in first if module not in extensions]
    steps += [Step(Kind.SCRIPT, function) for function in survey.scripts]
    covered = {*extensions, *first}
    steps += [Step(Kind.EXPLORE, module) for module in survey.public_modules if module not in covered]
    if survey.looks_for_programs:
        steps += [Step(Kind.START, function) for function in list(survey.scripts)[:_MAX_STARTED_SCRIPTS]]
    return list(dict.fromkeys(steps))
