"""From the findings of a try to the repairs worth trying, most promising first, by remedies.toml."""

import functools
import itertools
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import resources
from typing import Any

from packaging.utils import canonicalize_name

from wheelfarm_common.diagnosis.findings import Finding
from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_common.model.records import from_json
from wheelfarm_common.model.states import Reason
from wheelfarm_slave.repair.changes import Change, describe
from wheelfarm_slave.repair.debian import Suppliers
from wheelfarm_slave.repair.hints import Hints
from wheelfarm_slave.repair.outcomes import Outcome

_FINDINGS_PER_RULE = 3
_SUBJECT = "{subject}"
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

    @property
    def sentence(self) -> str:
        return f"{self.why.rstrip('.')}. Trying with {describe(self.change)}."


@functools.cache
def remedies() -> dict[str, tuple[Change, ...]]:
    """The table: for the name of a finding, the changes to try in turn."""
    return {name: tuple(from_json(Change, each) for each in row) for name, row in _load("remedies").items()}


def propose(outcome: Outcome, suppliers: Suppliers, hints: Hints) -> Iterator[Repair]:
    reason = outcome.diagnosis.reason if outcome.diagnosis else None
    takes_guesses = not outcome.wheels and reason in _GUESSES_MAY_HELP
    for rule, findings in itertools.groupby(outcome.findings, key=lambda finding: finding.rule):
        # A log rule with no reason is only a hint. A finding from outside the log has no patterns.
        is_hint = rule.reason is Reason.UNKNOWN and bool(rule.patterns)
        if takes_guesses or not is_hint or rule.name in remedies():
            for finding in itertools.islice(findings, _FINDINGS_PER_RULE):
                is_guess = is_hint or rule.lack is Lack.WORDS
                for change in changes_for(finding, suppliers):
                    yield Repair(change, finding.diagnosis.summary, finding, is_guess)
    switches = hints.switches(reason) if reason else ()
    for finding in itertools.chain(switches, hints.needs(suppliers) if takes_guesses else ()):
        for change in itertools.islice(changes_for(finding, suppliers), 1):
            yield Repair(change, finding.diagnosis.summary, is_guess=True)


def changes_for(finding: Finding, suppliers: Suppliers) -> Iterator[Change]:
    """The table's changes, and then whatever may supply the thing that the finding lacks."""
    subject, lack = finding.subject, finding.rule.lack
    for change in remedies().get(finding.rule.name, ()):
        yield _with_subject(change, subject.split() if subject else [])
    if subject is None or lack is None:
        return
    if lack is not Lack.MODULE:
        yield from suppliers.of(lack, subject)
    elif project := _curated_project(subject):
        yield Change(build_requirements=(project,))


def _with_subject(change: Change, words: list[str]) -> Change:
    filled: dict[str, Any] = {name: tuple(words) for name, x in vars(change).items() if x == (_SUBJECT,)}
    if _SUBJECT in change.variables:
        filled["variables"] = dict(word.split("=", 1) for word in words)
    return replace(change, **filled)


def _curated_project(name: str) -> str | None:
    """By the name of a module, or by its own name where a build script tries to install it."""
    projects: dict[str, str] = _load("imports")["projects_by_import"]
    by_own_name = {canonicalize_name(project): project for project in projects.values()}
    return projects.get(name) or by_own_name.get(canonicalize_name(name))


@functools.cache
def _load(name: str) -> dict[str, Any]:
    return tomllib.loads((resources.files(__package__) / f"{name}.toml").read_text(encoding="utf-8"))
