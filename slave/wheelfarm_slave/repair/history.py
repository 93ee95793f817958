"""The tries of one attempt, and what each of them has shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from wheelfarm_common.diagnosis.findings import Finding
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason
from wheelfarm_slave.repair.changes import stand_ins
from wheelfarm_slave.repair.outcomes import Outcome


class Kind(Enum):
    """Why a try is made."""

    FIRST = auto()
    REMEDY = auto()
    """The known answer to a finding."""
    GUESS = auto()
    """Made on a hint, so that what it adds has yet to prove necessary."""
    FOR_GAPS = auto()
    """To make whole a wheel that already loads."""
    OLDER_TOOLS = auto()
    EMULATED = auto()
    WITHOUT_LEARNED = auto()
    WITHOUT_FEATURES = auto()
    WITHOUT_DOUBTFUL = auto()
    """After a success, to learn whether a Debian package was needed."""

    @property
    def is_speculative(self) -> bool:
        return self not in (Kind.FIRST, Kind.REMEDY, Kind.FOR_GAPS, Kind.WITHOUT_DOUBTFUL)


@frozen
class Start:
    """What is known before the first try."""

    needs: Recipe = field(default_factory=Recipe)
    """What every try has."""
    features: tuple[str, ...] = ()
    """Debian packages that make the wheel whole, and that it may be possible to build without."""
    learned: Recipe = field(default_factory=Recipe)
    """What an earlier build needed. It may have gone stale."""
    period_tools_allowed: bool = True


@frozen
class Step:
    """A try that is yet to be made."""

    kind: Kind
    change: Recipe
    """All that it has beyond the operator's recipe."""
    sentence: str = ""
    """For the log and the report."""
    parent: "Try | None" = None
    """The try that it is to improve on."""
    added: Recipe = field(default_factory=Recipe)
    """What it has beyond its parent."""
    cause: Finding | None = None
    """The parent's finding that it answers."""


@dataclass(frozen=True, eq=False)
class Try:
    step: Step
    outcome: Outcome

    @property
    def depth(self) -> int:
        """How many repairs led here."""
        return self.step.parent.depth + 1 if self.step.parent else 0

    @property
    def has_helped(self) -> bool:
        """Whether it got further than its parent, so that more repairs may build on it."""
        step, after = self.step, self.outcome
        if step.parent is None:
            return True
        before = step.parent.outcome
        if step.kind is Kind.WITHOUT_DOUBTFUL:
            return after.is_success and after.binaries >= before.binaries
        if step.kind is Kind.FOR_GAPS:
            has_found_cause = after.old_library not in (None, before.old_library)
            return (
                not (before.wheels and after.wheels) or len(after.gaps) < len(before.gaps) or has_found_cause
            )
        if step.kind is Kind.EMULATED:
            # A limit that is reached only under emulation says nothing about the build.
            return not after.is_final and bool(after.wheels or after.needs or self.has_new_findings)
        if after.needs:
            # Building an old release of a tool, perhaps for hours, is too much to stake on a last resort.
            return step.kind is not Kind.OLDER_TOOLS
        if after.has_passed or after.is_final:
            return True
        if not after.has_run:
            return False
        if after.reason is Reason.OUT_OF_MEMORY:
            return True  # It got far enough to need a larger slave, and the report has to say so.
        if step.kind is Kind.REMEDY and step.cause:
            return step.cause.key not in _keys(after)
        return not before.has_run or self.has_new_findings

    @property
    def has_new_findings(self) -> bool:
        parent = self.step.parent
        return parent is None or bool(_keys(self.outcome) - _keys(parent.outcome))

    @property
    def ends_search(self) -> bool:
        """Whether it passed, or can't be repaired, or has to wait for the farm to build a requirement."""
        outcome = self.outcome
        must_wait = bool(outcome.needs) and outcome.diagnosis is None and not stand_ins(outcome.needs)
        return self.has_helped and (outcome.is_success or outcome.is_final or must_wait)


def leads(history: Sequence[Try]) -> list[Try]:
    """The tries that helped and still fell short, oldest first."""
    found: list[Try] = []
    for tried in history:
        if tried.step.kind is Kind.WITHOUT_LEARNED and not tried.ends_search:
            # What a stale recipe led to says little about this release, unless it is a wheel.
            found = [each for each in found if each.outcome.wheels]
        if tried.has_helped and not tried.ends_search:
            found.append(tried)
    return found


def furthest(tries: Sequence[Try]) -> Try:
    """The one whose failure says most about the release."""

    def progress(tried: Try) -> tuple[bool, bool, int]:
        # Old tools fail in ways of their own, which say little unless they only lack a part of the system.
        is_the_systems = tried.outcome.reason in (Reason.MISSING_SYSTEM_PACKAGE, Reason.LIBRARY_TOO_OLD)
        is_telling = not tried.step.change.period_tools or is_the_systems
        return is_telling, tried.outcome.reason is not None, tried.depth

    return max(tries, key=progress)


def full_builds(history: Sequence[Try]) -> list[Try]:
    """The leads from before any feature was left out."""
    kinds = [tried.step.kind for tried in history]
    end = kinds.index(Kind.WITHOUT_FEATURES) if Kind.WITHOUT_FEATURES in kinds else len(kinds)
    return leads(history[:end])


def last_success(history: Sequence[Try]) -> Try | None:
    return next((each for each in reversed(history) if each.outcome.is_success and each.has_helped), None)


def _keys(outcome: Outcome) -> set[tuple[str, str]]:
    return {finding.key for finding in outcome.findings}
