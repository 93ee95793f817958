"""From what was seen of one failure to the facts about it, which rules.toml is written in."""

import functools
import re
import sys
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from importlib import resources

from packaging.utils import canonicalize_name

from wheelfarm_common.wheels.survey import REMOVED_MODULES, Survey
from wheelfarm_slave.verify.installation import Dependencies
from wheelfarm_slave.verify.observations import Kind, Observation, Observations, Step

TABLES = tomllib.loads((resources.files(__package__) / "rules.toml").read_text(encoding="utf-8"))
_MANY_PARTS, _VERY_MANY_PARTS = 15, 100
_AFFIXES = re.compile(r"^(?:python-|py-?)|(?:-python|-?py)$")


class Fact(StrEnum):
    # Which part of the wheel it is. Its Ending is a fact too, under the same name.
    BINARY = "binary"
    EXTENSION = "extension"
    SCRIPT = "script"
    ESSENTIAL = "essential"
    """The wheel is of little use without it."""
    INNER = "inner"
    """A module inside a package, or a private one, that is not essential."""
    REMOTE = "remote"
    """An inner module deep in a wheel of which many parts load, or anywhere in a very large one."""

    RAISED = "raised"
    CRASHED = "crashed"
    EXITED = "exited"
    TIMED_OUT = "timed-out"
    NOT_REACHED = "not-reached"
    INSIDE_FAILURE = "inside-failure"

    # Whose module is missing. At most one of these holds.
    LACKS_OWN = "lacks-own"
    LACKS_REMOVED = "lacks-removed"
    """A part of an older Python."""
    LACKS_STANDARD = "lacks-standard"
    """A part of Python on other systems, or one that Debian packages apart."""
    LACKS_UNBUILT = "lacks-unbuilt"
    """That of a dependency with no wheel for the target."""
    LACKS_EXTRA = "lacks-extra"
    LACKS_UNDECLARED = "lacks-undeclared"

    LACKS_MODULE = "lacks-module"
    LACKS_STANDARD_NAME = "lacks-standard-name"
    """A name that a module of Python no longer has."""
    LACKS_LIBRARY = "lacks-library"
    LACKS_ONLY_LIBRARY = "lacks-only-library"
    """The wheel's own code asked for it, and has no other library or extension to work with."""
    LACKS_HARDWARE = "lacks-hardware"
    LACKS_SURROUNDINGS = "lacks-surroundings"
    """The network, a variable, or a file that no package installs."""

    OWN_CODE = "own-code"
    """It failed in the wheel's code, and not in a dependency's."""
    DELIBERATE = "deliberate"
    FROM_LOADER = "from-loader"
    BESIDE_STAND_INS = "beside-stand-ins"
    WORKS_ON_PC = "works-on-pc"
    SAME_ON_PC = "same-on-pc"


@dataclass(frozen=True)
class Evidence:
    """All that is known of a wheel on one system."""

    project: str
    survey: Survey
    seen: Observations
    dependencies: Dependencies = field(default_factory=Dependencies)
    has_libraries: bool = False
    """Whether it found a library to open, or Debian's maintainer found that it needs none."""
    on_pc: "Evidence | None" = None

    @functools.cached_property
    def loaded_count(self) -> int:
        return sum(not seen.has_failed for seen in self.seen.values())

    @functools.cached_property
    def main_modules(self) -> list[str]:
        """The entry modules that are named like the project or, if none is, all of them."""
        entries = self.survey.entry_modules
        return [name for name in entries if canonicalize_name(name) == self.project] or entries

    @functools.cached_property
    def essential_modules(self) -> set[str]:
        found = {*self.main_modules, *self.survey.namesake_modules}
        inner = {step.subject: seen for step, seen in self.seen.items() if not step.is_linking}
        for package in self.survey.empty_packages:
            members = {name for name in inner if name.startswith(f"{package}.")}
            # They can't all be plug-ins, when there is nothing to plug them into.
            if all(inner[name].has_failed for name in members):
                found |= members
        return found


def facts_about(step: Step, evidence: Evidence) -> set[Fact]:
    seen = evidence.seen[step]
    facts = {Fact(seen.ending), *_role(step, evidence), *_lacks(seen, evidence), *_pc_facts(step, evidence)}
    flags = {
        Fact.OWN_CODE: seen.culprit in evidence.survey.files or not seen.culprit,
        Fact.DELIBERATE: seen.is_deliberate,
        Fact.FROM_LOADER: seen.is_from_loader,
        Fact.BESIDE_STAND_INS: seen.beside_stand_ins,
    }
    return facts | {fact for fact, holds in flags.items() if holds}


def _role(step: Step, evidence: Evidence) -> Iterator[Fact]:
    if step.is_linking:
        yield Fact.BINARY
    elif step.kind is Kind.SCRIPT:
        yield Fact.SCRIPT
        scripts = evidence.survey.scripts
        if len(scripts) == 1 or canonicalize_name(scripts[step.subject]) == evidence.project:
            yield Fact.ESSENTIAL
    elif step.subject in evidence.essential_modules or not evidence.survey.entry_modules:
        yield Fact.ESSENTIAL
    elif step.subject not in evidence.survey.entry_modules or step.subject.startswith("_"):
        yield Fact.INNER
        is_deep = step.subject.rpartition(".")[0] not in ("", *evidence.survey.entry_modules)
        if evidence.loaded_count >= (_MANY_PARTS if is_deep else _VERY_MANY_PARTS):
            yield Fact.REMOTE
    if step.kind is Kind.EXTENSION:
        yield Fact.EXTENSION


def _lacks(seen: Observation, evidence: Evidence) -> Iterator[Fact]:
    if seen.missing_module:
        yield from (Fact.LACKS_MODULE, _whose_module(seen, evidence))
    elif seen.lacking_from.partition(".")[0] in sys.stdlib_module_names:
        yield Fact.LACKS_STANDARD_NAME
    if seen.missing_libraries:
        yield Fact.LACKS_LIBRARY
        is_own_request = any(asker in evidence.survey.files for _, asker in seen.library_askers)
        if is_own_request and not evidence.has_libraries and not evidence.survey.binaries:
            yield Fact.LACKS_ONLY_LIBRARY
    if seen.resource.startswith(("/dev/", "/sys/", "/proc/")):
        yield Fact.LACKS_HARDWARE
    elif seen.resource.startswith(("?", "$", "/etc/", "/run/", "/var/", "/boot/", "/home/", "/tmp/home/")):
        yield Fact.LACKS_SURROUNDINGS


def _whose_module(seen: Observation, evidence: Evidence) -> Fact:
    module = seen.missing_module
    family, dependencies = module.partition(".")[0], evidence.dependencies
    if evidence.survey.lacks_own_module(module):
        # Another project may put modules into this one's package, as PyQt5-sip does.
        if any(name.startswith(f"{canonicalize_name(family)}-") for name in dependencies.absent):
            return Fact.LACKS_UNBUILT
        return Fact.LACKS_EXTRA if canonicalize_name(module) in dependencies.optional else Fact.LACKS_OWN
    if comes_from(family, dependencies.absent):
        return Fact.LACKS_UNBUILT
    if family in REMOVED_MODULES:
        return Fact.LACKS_REMOVED
    if family in sys.stdlib_module_names:
        return Fact.LACKS_STANDARD
    if _has_unmatched_dependency(seen, evidence):
        return Fact.LACKS_UNBUILT
    return Fact.LACKS_EXTRA if comes_from(family, dependencies.optional) else Fact.LACKS_UNDECLARED


def _has_unmatched_dependency(seen: Observation, evidence: Evidence) -> bool:
    """Whether a dependency with no wheel may bring the missing module, although their names differ.

    One that the code imports under its own name does not. So adafruit-blinka's sysv_ipc can't stand for RPi.
    """
    survey, dependencies = evidence.survey, evidence.dependencies
    if seen.culprit and seen.culprit not in survey.files:
        return bool(dependencies.absent)
    unbuilt = dependencies.absent & dependencies.direct
    return any(not any(comes_from(name, [project]) for name in survey.imported) for project in unbuilt)


def _pc_facts(step: Step, evidence: Evidence) -> Iterator[Fact]:
    here, there = evidence.seen[step], evidence.on_pc.seen.get(step) if evidence.on_pc else None
    if there is None:
        return
    if not there.has_failed:
        yield Fact.WORKS_ON_PC
    elif there.kind_of_failure == here.kind_of_failure:
        yield Fact.SAME_ON_PC


def comes_from(module: str, projects: Collection[str]) -> bool:
    """Whether one of the projects brings that top-level module, to go by their names."""
    name = canonicalize_name(module).strip("-")
    known = TABLES["projects_by_module"].get(module, ())
    for project in projects:
        if project in known or _AFFIXES.sub("", name) == _AFFIXES.sub("", project):
            return True
        # The module's name may be the shorter one, as in RPi.GPIO, or the longer, as with _cffi_backend.
        if name in project.split("-") or name.startswith(f"{project}-"):
            return True
    return False


def split_off_package(seen: Observation) -> str | None:
    """The Debian package with the part of the standard library that the import lacks."""
    lacking = seen.missing_module or seen.lacking_from
    package: str | None = TABLES["packaged_apart"].get(lacking.partition(".")[0])
    return package


def has_question(seen: Observations) -> bool:
    """Whether a PC's answer could change the verdict."""
    return any(step.is_import and each.has_failed and each.was_tried for step, each in seen.items())
