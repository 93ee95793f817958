"""From the findings of a try to the repairs worth trying, most promising first, by remedies.toml."""

import functools
import itertools
import re
import tomllib
from collections.abc import Collection, Iterator
from importlib import resources
from typing import Any

from packaging.utils import canonicalize_name

from wheelfarm_common.diagnosis.findings import Finding
from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.records import from_json
from wheelfarm_common.model.states import Reason
from wheelfarm_slave.debian.suppliers import Suppliers, Supply
from wheelfarm_slave.repair.changes import stand_ins, with_change, without_packages
from wheelfarm_slave.repair.hints import Hints
from wheelfarm_slave.repair.history import Kind
from wheelfarm_slave.repair.outcomes import Outcome

_FINDINGS_PER_RULE = 3
_MAX_PACKAGES = 12
_FIND_BEFORE_FETCHING = {"CMAKE_TOOLCHAIN_FILE": "/opt/shims/find-before-fetching.cmake"}
_MISSING_FILES = ("missing-source-file", "missing-header", "missing-generated-source")
_PROJECTS_OWN_FILE = re.compile(r"(?<!CMakeLists)\.(?:md|rst|txt|px[di])$")


@frozen
class Repair:
    kind: Kind
    change: Recipe
    why: str
    cause: Finding | None = None


class Proposer:
    def __init__(self, outcome: Outcome, suppliers: Suppliers, hints: Hints, base: Collection[str]) -> None:
        """`base` has the Debian packages of every build."""
        self._outcome, self._suppliers, self._hints = outcome, suppliers, hints
        # A message that only names CMake is no reason to exchange its wheel for Debian's package.
        tools = stand_ins(outcome.inputs.build_requirements)
        self._present = {*base, *outcome.inputs.debian_packages, *tools}
        self._findings: list[Finding] = []
        for _, of_one_rule in itertools.groupby(outcome.findings, key=lambda finding: finding.rule):
            self._findings += itertools.islice(of_one_rule, _FINDINGS_PER_RULE)

    def repairs(self) -> Iterator[Repair]:
        """One that adds nothing to the try is left out."""
        repairs = itertools.chain(self._newer_library(), self._remedies(), self._guesses(), self._for_gaps())
        return (repair for repair in repairs if self._is_new(repair.change))

    def _is_new(self, change: Recipe) -> bool:
        return bool(without_packages(change, self._present))

    def _newer_library(self) -> Iterator[Repair]:
        if (old := self._outcome.old_library) and old.can_be_bundled and old.newer:
            change = Recipe(options=BuildOptions(newer_libraries={old.package: old.newer.suite}))
            if self._outcome.reason is Reason.LIBRARY_TOO_OLD:
                yield Repair(Kind.REMEDY, change, old.summary, self._findings[0])
            else:
                yield Repair(Kind.FOR_GAPS, change, old.summary)

    def _remedies(self) -> Iterator[Repair]:
        """For the findings that say just what is wrong: the usual answers, and then the sdist's own."""
        tools = stand_ins(self._outcome.needs)
        yield Repair(Kind.REMEDY, Recipe(tools), "A build tool has no wheel for the target")
        exact = [finding for finding in self._findings if not _is_hint(finding)]
        for finding in exact:
            yield from self._answers(finding, Kind.GUESS if finding.rule.lack is Lack.WORDS else Kind.REMEDY)
        for finding in exact:
            if finding.rule.name in _MISSING_FILES and (name := finding.subject):
                why = f"The sdist spells {name} in another case"
                yield Repair(Kind.REMEDY, self._hints.other_spellings(name), why, finding)

    def _guesses(self) -> Iterator[Repair]:
        """On hints in the log, and then on those in the sdist's files."""
        is_open = _may_lack_a_package(self._outcome)
        is_download = self._outcome.reason is Reason.NEEDS_NETWORK
        for finding in filter(_is_hint, self._findings):
            # A build often downloads a library only because it has looked for the system's in vain.
            may_help = finding.rule.lack is Lack.SOFTWARE if is_download else is_open or not finding.rule.lack
            if may_help:
                yield from self._answers(finding, Kind.GUESS)
        for change in self._hints.switches(self._outcome.reason):
            yield Repair(Kind.GUESS, change, "The sdist offers a switch")
        if not is_open and not is_download:
            return
        if self._hints.reads_hardware:
            change = Recipe(options=BuildOptions(as_pi=True))
            yield Repair(Kind.GUESS, change, "The sdist's code looks at the hardware")
        for name in self._hints.sought_libraries:
            change = next(filter(self._is_new, self._supplies(Lack.LIBRARY, name)), Recipe())
            yield Repair(Kind.GUESS, change, "The sdist's code looks for a library")
        packages = tuple(filter(self._suppliers.has_package, self._hints.named_packages))[:_MAX_PACKAGES]
        yield Repair(Kind.GUESS, Recipe(packages), "The sdist's instructions name Debian packages")

    def _for_gaps(self) -> Iterator[Repair]:
        """All changes in one try, since each try is a whole build. If that breaks it, each by itself."""
        gaps = self._outcome.gaps
        lacks = [(gap.kind.lack, gap.name) for gap in gaps if gap.kind.lack][:_MAX_PACKAGES]
        changes = [next(self._supplies(lack, name), Recipe()) for lack, name in lacks]
        if len(lacks) < len(gaps):
            changes += self._hints.ways_to_compile(self._outcome.inputs.build_requirements)
        changes = list(filter(self._is_new, changes))
        names = ", ".join(gap.name for gap in gaps[:3]) + (" and more" if gaps[3:] else "")
        why = f"The wheel was built without {names}"
        if len(changes) > 1:
            yield Repair(Kind.FOR_GAPS, functools.reduce(with_change, changes), why)
        for change in changes[:_FINDINGS_PER_RULE]:
            yield Repair(Kind.FOR_GAPS, change, why)

    def _answers(self, finding: Finding, kind: Kind) -> Iterator[Repair]:
        """The table's changes, and then whatever may supply the thing that the finding lacks."""
        supplies = self._supplies(finding.rule.lack, finding.subject)
        for change in itertools.chain(remedies(finding.rule.name), supplies):
            yield Repair(kind, change, finding.diagnosis.summary, finding)

    def _supplies(self, lack: Lack | None, subject: str | None) -> Iterator[Recipe]:
        if subject is None or lack is None:
            return
        if lack is not Lack.MODULE:
            yield from (_using(supply, lack) for supply in self._suppliers.of(lack, subject))
        elif project := _curated_project(subject):
            yield Recipe(build_requirements=(project,))


def _is_hint(finding: Finding) -> bool:
    """A log rule that has no reason only says where to look. A finding from outside the log is exact."""
    return finding.rule.reason is Reason.UNKNOWN and bool(finding.rule.patterns)


def _may_lack_a_package(outcome: Outcome) -> bool:
    if outcome.wheels or outcome.diagnosis is None:
        return False
    # A build may miss a source file only because it has found no library, or no program to write it.
    if outcome.reason is Reason.INCOMPLETE_SDIST:
        return not _PROJECTS_OWN_FILE.search(outcome.diagnosis.subject or "")
    return outcome.reason in (Reason.UNKNOWN, Reason.MISSING_SYSTEM_PACKAGE, Reason.MISSING_BUILD_REQUIREMENT)


def remedies(name: str) -> list[Recipe]:
    """The table's changes for a finding of that name."""
    return [from_json(Recipe, table) for table in load_table("remedies").get(name, ())]


def _using(supply: Supply, lack: Lack) -> Recipe:
    options = BuildOptions()
    if supply.include_folder:
        options = BuildOptions(include_folders=(supply.include_folder,))
    elif supply.pkg_config_folder:
        options = BuildOptions(pkg_config_folders=(supply.pkg_config_folder,))
    elif folder := supply.library_folder:
        options = BuildOptions(library_folders=(folder,), link_flags=(f"-Wl,-rpath,{folder}",))
    elif name := supply.library:
        options = BuildOptions(link_flags=(f"-Wl,--push-state,--no-as-needed,-l{name},--pop-state",))
    environment = _FIND_BEFORE_FETCHING if lack is Lack.CMAKE_DOWNLOAD else {}
    return Recipe(supply.debian_packages, environment=environment, options=options)


def _curated_project(name: str) -> str | None:
    """By the name of a module, or by its own name where a build script tries to install it."""
    projects: dict[str, str] = load_table("imports")["projects_by_import"]
    by_own_name = {canonicalize_name(project): project for project in projects.values()}
    return projects.get(name) or by_own_name.get(canonicalize_name(name))


@functools.cache
def load_table(name: str) -> dict[str, Any]:
    return tomllib.loads((resources.files(__package__) / f"{name}.toml").read_text(encoding="utf-8"))
