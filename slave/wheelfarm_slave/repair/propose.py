"""From the findings of a try to the repairs worth trying, most promising first, by remedies.toml."""

import contextlib
import functools
import itertools
import tomllib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

from packaging.utils import canonicalize_name

from wheelfarm_common.diagnosis.findings import Finding
from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.records import RecordError, from_json
from wheelfarm_common.model.states import Reason
from wheelfarm_slave.debian.suppliers import Suppliers, Supply
from wheelfarm_slave.repair.changes import TOOLS_FROM_DEBIAN, with_change, without_packages
from wheelfarm_slave.repair.hints import Hints
from wheelfarm_slave.repair.history import Kind
from wheelfarm_slave.repair.outcomes import Outcome

_FINDINGS_PER_RULE = 3
_MAX_GAPS = 12
_SUBJECT = "{subject}"
_FIND_BEFORE_FETCHING = {"CMAKE_TOOLCHAIN_FILE": "/opt/shims/find-before-fetching.cmake"}
_GUESSES_MAY_HELP = (
    *(Reason.UNKNOWN, Reason.INCOMPLETE_SDIST),
    *(Reason.MISSING_SYSTEM_PACKAGE, Reason.MISSING_BUILD_REQUIREMENT),
)


@dataclass(frozen=True)
class Repair:
    kind: Kind
    change: Recipe
    why: str
    cause: Finding | None = None


def propose(outcome: Outcome, suppliers: Suppliers, hints: Hints, base: Collection[str]) -> Iterator[Repair]:
    """`base` has the Debian packages of every build. A repair that adds nothing to the try is left out."""
    present = {*base, *(pin.partition("=")[0] for pin in outcome.debian_packages)}
    # A message that only names CMake is no reason to exchange its wheel for Debian's package.
    tools = (pin.partition("=")[0] for pin in outcome.build_requirements)
    present |= {TOOLS_FROM_DEBIAN[name] for name in tools if name in TOOLS_FROM_DEBIAN}
    repairs = itertools.chain(
        _newer_library(outcome),
        _remedies(outcome, suppliers, hints),
        _guesses(outcome, suppliers, hints, present),
        _for_gaps(outcome, suppliers, hints, present),
    )
    return (repair for repair in repairs if without_packages(repair.change, present))


def _newer_library(outcome: Outcome) -> Iterator[Repair]:
    if (old := outcome.old_library) and old.can_be_bundled and old.newer:
        change = Recipe(options=BuildOptions(newer_libraries={old.package: old.newer.suite}))
        if outcome.diagnosis and outcome.diagnosis.reason is Reason.LIBRARY_TOO_OLD:
            yield Repair(Kind.REMEDY, change, old.summary, outcome.findings[0])
        else:
            yield Repair(Kind.FOR_GAPS, change, old.summary)


def _remedies(outcome: Outcome, suppliers: Suppliers, hints: Hints) -> Iterator[Repair]:
    """For the findings that say just what is wrong: the usual answers, and then the sdist's own."""
    exact = [finding for finding in _main_findings(outcome) if not _is_hint(finding)]
    for finding in exact:
        kind = Kind.GUESS if finding.rule.lack is Lack.WORDS else Kind.REMEDY
        for change in changes_for(finding, suppliers):
            yield Repair(kind, change, finding.diagnosis.summary, finding)
    for finding in exact:
        for way in hints.other_spellings(finding):
            for change in remedies_for(way):
                yield Repair(Kind.REMEDY, change, way.diagnosis.summary, finding)


def _guesses(outcome: Outcome, suppliers: Suppliers, hints: Hints, present: set[str]) -> Iterator[Repair]:
    """On hints in the log, and then on those in the sdist's files."""
    is_open = not outcome.wheels and outcome.reason in _GUESSES_MAY_HELP
    is_download = outcome.reason is Reason.NEEDS_NETWORK
    for finding in filter(_is_hint, _main_findings(outcome)):
        # A build often downloads a library only because it has looked for the system's in vain.
        may_help = finding.rule.lack is Lack.SOFTWARE if is_download else is_open or not finding.rule.lack
        for change in changes_for(finding, suppliers) if may_help else ():
            yield Repair(Kind.GUESS, change, finding.diagnosis.summary, finding)
    switches = hints.switches(outcome.reason) if outcome.reason else ()
    for finding in itertools.chain(switches, hints.needs(suppliers) if is_open or is_download else ()):
        new = (change for change in changes_for(finding, suppliers) if without_packages(change, present))
        for change in itertools.islice(new, 1):
            yield Repair(Kind.GUESS, change, finding.diagnosis.summary)


def _for_gaps(outcome: Outcome, suppliers: Suppliers, hints: Hints, present: set[str]) -> Iterator[Repair]:
    """All changes in one try, since each try is a whole build. If that breaks it, each by itself."""
    names = [gap.subject or "" for gap in outcome.gaps]
    causes = [gap for gap in outcome.gaps if gap.rule.lack][:_MAX_GAPS]
    if len(causes) < len(outcome.gaps):
        causes += hints.ways_to_compile(outcome.build_requirements)
    first_answers = (next(changes_for(each, suppliers), Recipe()) for each in causes)
    changes = [change for change in first_answers if without_packages(change, present)]
    why = f"The wheel was built without {', '.join(names[:3])}{' and more' if names[3:] else ''}"
    if len(changes) > 1:
        yield Repair(Kind.FOR_GAPS, functools.reduce(with_change, changes), why)
    for change in changes[:_FINDINGS_PER_RULE]:
        yield Repair(Kind.FOR_GAPS, change, why)


def _main_findings(outcome: Outcome) -> list[Finding]:
    by_rule = itertools.groupby(outcome.findings, key=lambda finding: finding.rule)
    return [each for _, group in by_rule for each in itertools.islice(group, _FINDINGS_PER_RULE)]


def _is_hint(finding: Finding) -> bool:
    """A log rule that has no reason only says where to look. A finding from outside the log is exact."""
    return finding.rule.reason is Reason.UNKNOWN and bool(finding.rule.patterns)


def changes_for(finding: Finding, suppliers: Suppliers) -> Iterator[Recipe]:
    """The table's changes, and then whatever may supply the thing that the finding lacks."""
    subject, lack = finding.subject, finding.rule.lack
    yield from remedies_for(finding)
    if subject is None or lack is None:
        return
    if lack is not Lack.MODULE:
        yield from (_using(supply, lack) for supply in suppliers.of(lack, subject))
    elif project := _curated_project(subject):
        yield Recipe(build_requirements=(project,))


def remedies_for(finding: Finding) -> Iterator[Recipe]:
    return remedies(finding.rule.name, (finding.subject or "").split())


def remedies(name: str, words: Sequence[str] = ()) -> Iterator[Recipe]:
    """The table's changes for a finding of that name, whose subject has those words."""
    for table in load_table("remedies").get(name, ()):
        # The words come from an sdist, and may make no valid recipe.
        with contextlib.suppress(RecordError):
            yield from_json(Recipe, _with_words(table, words))


def _with_words(value: Any, words: Sequence[str]) -> Any:
    if value == [_SUBJECT]:
        return list(words)
    if value == _SUBJECT:
        return dict(word.split("=", 1) for word in words)
    if isinstance(value, dict):
        return {key: _with_words(each, words) for key, each in value.items()}
    return value


def _using(supply: Supply, lack: Lack) -> Recipe:
    options = BuildOptions()
    if supply.include_folder:
        options = BuildOptions(include_folders=(supply.include_folder,))
    elif supply.pkg_config_folder:
        options = BuildOptions(pkg_config_folders=(supply.pkg_config_folder,))
    elif folder := supply.library_folder:
        options = BuildOptions(library_folders=(folder,), link_flags=(f"-Wl,-rpath,{folder}",))
    elif supply.library:
        options = BuildOptions(
            link_flags=(f"-Wl,--push-state,--no-as-needed,-l{supply.library},--pop-state",)
        )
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
