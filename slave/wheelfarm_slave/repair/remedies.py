"""From the findings of a try to the repairs worth trying, most promising first, by remedies.toml."""

import functools
import itertools
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import resources
from typing import Any

from packaging.utils import canonicalize_name

from wheelfarm_common.diagnosis.findings import Finding
from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_common.model.records import from_json
from wheelfarm_common.model.states import Reason
from wheelfarm_slave.debian.suppliers import Suppliers, Supply
from wheelfarm_slave.repair.changes import Change, describe
from wheelfarm_slave.repair.hints import Hints
from wheelfarm_slave.repair.outcomes import Outcome

_FINDINGS_PER_RULE = 3
_MAX_GAPS = 12
_SUBJECT = "{subject}"
_FIND_BEFORE_FETCHING = {"CMAKE_TOOLCHAIN_FILE": "/opt/shims/find-before-fetching.cmake"}
_GUESSES_MAY_HELP = (
    Reason.UNKNOWN,
    Reason.MISSING_SYSTEM_PACKAGE,
    Reason.MISSING_BUILD_REQUIREMENT,
    Reason.INCOMPLETE_SDIST,
    Reason.NEEDS_NETWORK,
)


@dataclass(frozen=True)
class Repair:
    change: Change
    why: str
    cause: Finding | None = None
    is_guess: bool = False
    """Made on a hint, so that what it adds has yet to prove necessary."""
    is_for_gaps: bool = False
    """Made for a wheel that loads, and that it is to make whole."""

    @property
    def sentence(self) -> str:
        return f"{self.why.rstrip('.')}. Trying with {describe(self.change)}."


@functools.cache
def remedies() -> dict[str, tuple[Change, ...]]:
    """The table: for the name of a finding, the changes to try in turn."""
    return {name: tuple(from_json(Change, each) for each in row) for name, row in _load("remedies").items()}


def propose(
    outcome: Outcome, suppliers: Suppliers, hints: Hints, is_new: Callable[[Change], bool] = bool
) -> Iterator[Repair]:
    """`is_new` says whether a change adds anything to what the try had."""

    def repairs(finding: Finding, *, is_guess: bool, is_cause: bool = True) -> Iterator[Repair]:
        for change in filter(is_new, changes_for(finding, suppliers)):
            yield Repair(change, finding.diagnosis.summary, finding if is_cause else None, is_guess)

    reason = outcome.diagnosis.reason if outcome.diagnosis else None
    takes_guesses = not outcome.wheels and reason in _GUESSES_MAY_HELP
    by_rule = itertools.groupby(outcome.findings, key=lambda finding: finding.rule)
    findings = [each for _, group in by_rule for each in itertools.islice(group, _FINDINGS_PER_RULE)]
    exact = [finding for finding in findings if not _is_hint(finding)]
    for finding in exact:
        yield from repairs(finding, is_guess=finding.rule.lack is Lack.WORDS)
    for finding in exact:
        for way in hints.ways_round(finding):
            yield from (replace(each, cause=finding) for each in repairs(way, is_guess=False))
    for finding in filter(_is_hint, findings):
        if takes_guesses or finding.rule.name in remedies():
            yield from repairs(finding, is_guess=True)
    switches = hints.switches(reason) if reason else ()
    for finding in itertools.chain(switches, hints.needs(suppliers) if takes_guesses else ()):
        yield from itertools.islice(repairs(finding, is_guess=True, is_cause=False), 1)
    causes = [gap for gap in outcome.gaps if gap.rule.lack][:_MAX_GAPS]
    if len(causes) < len(outcome.gaps):
        causes += hints.ways_to_compile(outcome.build_requirements, [x.subject or "" for x in outcome.gaps])
    first_answers = (next(changes_for(each, suppliers), Change()) for each in causes)
    yield from _for_gaps(outcome.gaps, list(filter(is_new, first_answers)))


def _is_hint(finding: Finding) -> bool:
    """A log rule that has no reason only says where to look. A finding from outside the log is exact."""
    return finding.rule.reason is Reason.UNKNOWN and bool(finding.rule.patterns)


def _for_gaps(gaps: Sequence[Finding], changes: Sequence[Change]) -> Iterator[Repair]:
    """All changes in one try, since each try is a whole build. If that breaks it, each by itself."""
    names = [gap.subject or "" for gap in gaps]
    why = f"The wheel was built without {', '.join(names[:3])}{' and more' if names[3:] else ''}"
    if changes:
        yield Repair(sum(changes, Change()), why, is_for_gaps=True)
    for change in changes[:_FINDINGS_PER_RULE] if len(changes) > 1 else ():
        yield Repair(change, why, is_for_gaps=True)


def changes_for(finding: Finding, suppliers: Suppliers) -> Iterator[Change]:
    """The table's changes, and then whatever may supply the thing that the finding lacks."""
    subject, lack = finding.subject, finding.rule.lack
    for change in remedies().get(finding.rule.name, ()):
        yield _with_subject(change, subject.split() if subject else [])
    if subject is None or lack is None:
        return
    if lack is not Lack.MODULE:
        yield from (_using(supply, lack) for supply in suppliers.of(lack, subject))
    elif project := _curated_project(subject):
        yield Change(build_requirements=(project,))


def _using(supply: Supply, lack: Lack) -> Change:
    link_flags = ""
    if supply.library_folder:
        link_flags = f"-Wl,-rpath,{supply.library_folder}"
    elif supply.library:
        link_flags = f"-Wl,--push-state,--no-as-needed,-l{supply.library},--pop-state"
    return Change(
        debian_packages=supply.debian_packages,
        include_path=supply.include_folder,
        library_path=supply.library_folder,
        pkg_config_path=supply.pkg_config_folder,
        link_flags=link_flags,
        variables=_FIND_BEFORE_FETCHING if lack is Lack.CMAKE_DOWNLOAD else {},
    )


def _with_subject(change: Change, words: list[str]) -> Change:
    filled: dict[str, Any] = {name: tuple(words) for name, x in vars(change).items() if x == (_SUBJECT,)}
    for name in ("variables", "links"):
        if _SUBJECT in getattr(change, name):
            filled[name] = dict(word.split("=", 1) for word in words)
    return replace(change, **filled)


def _curated_project(name: str) -> str | None:
    """By the name of a module, or by its own name where a build script tries to install it."""
    projects: dict[str, str] = _load("imports")["projects_by_import"]
    by_own_name = {canonicalize_name(project): project for project in projects.values()}
    return projects.get(name) or by_own_name.get(canonicalize_name(name))


@functools.cache
def _load(name: str) -> dict[str, Any]:
    return tomllib.loads((resources.files(__package__) / f"{name}.toml").read_text(encoding="utf-8"))
