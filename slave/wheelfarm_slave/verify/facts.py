"""From what was seen of one failure to the facts about it, which rules.toml is written in."""

import functools
import re
import sys
import tomllib
from collections.abc import Collection
from dataclasses import field
from enum import StrEnum
from importlib import resources

from packaging.utils import canonicalize_name

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.wheels.survey import REMOVED_MODULES, Survey
from wheelfarm_slave.verify.installation import Dependencies
from wheelfarm_slave.verify.observations import Ending, Kind, Observation, Observations, Step

TABLES = tomllib.loads((resources.files(__package__) / "rules.toml").read_text(encoding="utf-8"))
_MANY_PARTS, _VERY_MANY_PARTS = 15, 100
_AFFIXES = re.compile(r"^(?:python-|py-?)|(?:-python|-?py)$")
_HARDWARE = ("/dev/", "/sys/", "/proc/")
_SURROUNDINGS = ("?", "$", "/etc/", "/run/", "/var/", "/boot/", "/home/", "/tmp/home/")
"""The network, a variable, or a file that no package installs."""


class Owner(StrEnum):
    """Who should have brought a missing module."""

    OWN = "own"
    REMOVED = "removed"
    """An older Python."""
    STANDARD = "standard"
    """Python on other systems, or a part of it that Debian packages apart."""
    UNBUILT = "unbuilt"
    """A dependency with no wheel for the target."""
    EXTRA = "extra"
    UNDECLARED = "undeclared"


@frozen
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


def facts_about(step: Step, evidence: Evidence) -> dict[str, bool]:
    """Each fact that a rule can name, and whether it holds."""
    seen, survey = evidence.seen[step], evidence.survey
    owner = owner_of_missing_module(seen, evidence)
    on_pc = evidence.on_pc.seen.get(step) if evidence.on_pc else None
    asked_itself = any(asker in survey.files for _, asker in seen.library_askers)
    has_other_code = evidence.has_libraries or bool(survey.binaries)
    return {
        "binary": step.is_linking,
        "extension": step.kind is Kind.EXTENSION,
        "script": step.kind is Kind.SCRIPT,
        "essential": _is_essential(step, evidence),
        "inner": _is_inner(step, evidence),
        "remote": _is_remote(step, evidence),
        **{ending: seen.ending is ending for ending in Ending},
        **{f"lacks-{each}": owner is each for each in Owner},
        "lacks-module": owner is not None,
        # A module of Python no longer has a name.
        "lacks-standard-name": not owner and seen.lacking_from.partition(".")[0] in sys.stdlib_module_names,
        "lacks-library": bool(seen.missing_libraries),
        "lacks-only-library": bool(seen.missing_libraries) and asked_itself and not has_other_code,
        "lacks-hardware": seen.resource.startswith(_HARDWARE),
        "lacks-surroundings": seen.resource.startswith(_SURROUNDINGS),
        # It did not fail in a dependency's code.
        "own-code": seen.culprit in survey.files or not seen.culprit,
        "deliberate": seen.is_deliberate,
        "from-loader": seen.is_from_loader,
        "beside-stand-ins": seen.beside_stand_ins,
        "works-on-pc": on_pc is not None and not on_pc.has_failed,
        "same-on-pc": on_pc is not None and on_pc.kind_of_failure == seen.kind_of_failure,
    }


def _is_essential(step: Step, evidence: Evidence) -> bool:
    """Whether the wheel is of little use without that script or module."""
    survey = evidence.survey
    if step.kind is Kind.SCRIPT:
        return len(survey.scripts) == 1 or canonicalize_name(survey.scripts[step.subject]) == evidence.project
    return not step.is_linking and (step.subject in evidence.essential_modules or not survey.entry_modules)


def _is_inner(step: Step, evidence: Evidence) -> bool:
    """Whether it is a module inside a package, or a private one, that is not essential."""
    if step.is_linking or step.kind is Kind.SCRIPT or _is_essential(step, evidence):
        return False
    return step.subject not in evidence.survey.entry_modules or step.subject.startswith("_")


def _is_remote(step: Step, evidence: Evidence) -> bool:
    """Whether it is an inner module deep in a wheel of many parts, or anywhere in a very large one."""
    is_deep = step.subject.rpartition(".")[0] not in ("", *evidence.survey.entry_modules)
    enough = _MANY_PARTS if is_deep else _VERY_MANY_PARTS
    return _is_inner(step, evidence) and evidence.loaded_count >= enough


def owner_of_missing_module(seen: Observation, evidence: Evidence) -> Owner | None:
    if not (module := seen.missing_module):
        return None
    family, dependencies = module.partition(".")[0], evidence.dependencies
    if evidence.survey.lacks_own_module(module):
        # Another project may put modules into this one's package, as PyQt5-sip does.
        if any(name.startswith(f"{canonicalize_name(family)}-") for name in dependencies.absent):
            return Owner.UNBUILT
        return Owner.EXTRA if canonicalize_name(module) in dependencies.optional else Owner.OWN
    if comes_from(family, dependencies.absent):
        return Owner.UNBUILT
    if family in REMOVED_MODULES:
        return Owner.REMOVED
    if family in sys.stdlib_module_names:
        return Owner.STANDARD
    if _has_unmatched_dependency(seen, evidence):
        return Owner.UNBUILT
    return Owner.EXTRA if comes_from(family, dependencies.optional) else Owner.UNDECLARED


def _has_unmatched_dependency(seen: Observation, evidence: Evidence) -> bool:
    """Whether a dependency with no wheel may bring the missing module, although their names differ.

    One that the code imports under its own name does not. So adafruit-blinka's sysv_ipc can't stand for RPi.
    """
    survey, dependencies = evidence.survey, evidence.dependencies
    if seen.culprit and seen.culprit not in survey.files:
        return bool(dependencies.absent)
    unbuilt = dependencies.absent & dependencies.direct
    return any(not any(comes_from(name, [project]) for name in survey.imported) for project in unbuilt)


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
