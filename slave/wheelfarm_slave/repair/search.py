"""The bounded search for a recipe that builds: follow each repair that helps, and back out of dead ends."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason
from wheelfarm_slave.repair.changes import Repair, apply, describe
from wheelfarm_slave.repair.outcome import Outcome
from wheelfarm_slave.repair.proposals import stand_ins

MAX_TRIES = 20
MAX_GUESSES = 6
_LONGEST_TRY_TO_REPEAT = 600
"""Seconds. A longer build is not run again only to learn whether a package can go."""

_OLDER_TOOLS_MAY_HELP = frozenset(Reason) - {
    Reason.MISSING_SYSTEM_PACKAGE,
    Reason.NEEDS_NETWORK,
    Reason.OUT_OF_MEMORY,
    Reason.REFUSES_TO_BUILD,
    Reason.UNSUPPORTED_ARCHITECTURE,
    Reason.UNSUPPORTED_PYTHON,
}
_MAY_BE_THE_WRONG_CANDIDATE = (
    Reason.COMPILE_ERROR,
    Reason.IMPORT_ERROR,
    Reason.INCOMPATIBLE_BUILD_TOOL,
    Reason.UNKNOWN,
)
_PERIOD_TOOLS = Repair(Recipe(period_tools=True), "No other repair is left")


@dataclass(frozen=True)
class Step:
    """A recipe that was tried, and how that ended."""

    recipe: Recipe
    outcome: Outcome
    depth: int = 0
    """How many repairs led here."""
    doubtful: tuple[str, ...] = ()
    """Debian packages in the recipe that nothing has shown to be necessary."""


class Search:
    def __init__(
        self,
        run: Callable[[Recipe], Outcome],
        propose: Callable[[Outcome], Iterable[Repair]],
        announce: Callable[[str], None],
    ) -> None:
        self._run = run
        self._propose = propose
        self._announce = announce
        self._has_last_resort = True
        self._outcomes: list[tuple[Recipe, Outcome]] = []
        self._guesses = 0
        self._useless: list[tuple[tuple[str, str], Recipe]] = []
        self._dead_ends: list[Step] = []

    def find(self, learned: Recipe, foreseen: Recipe) -> Step:
        """The step to report: a success if there is one, and else the try that got furthest."""
        found = None
        if learned:
            self._announce(f"An earlier build needed {describe(learned)}. Trying that first.")
            found = self._explore(Step(learned, self._try(learned)))
        if found is None and self._is_new(foreseen):
            if learned:
                self._announce("What the earlier build needed does not help. Trying without it.")
            # What a stale recipe led to says little about this release, unless it is a wheel.
            self._dead_ends = [step for step in self._dead_ends if step.outcome.wheels]
            found = self._explore(Step(foreseen, self._try(foreseen)))
        if found and found.outcome.is_success:
            return self._prune(found)
        if usable := [step for step in self._dead_ends if step.outcome.wheels]:
            is_waiting = found is not None and bool(found.outcome.needs)
            if not is_waiting:
                return max(usable, key=lambda step: (step.outcome.binaries, -step.depth))
        return found or max(self._dead_ends, key=self._progress)

    def _explore(self, step: Step) -> Step | None:
        """A step that ends the search, reached from this one."""
        if _ends_search(step.outcome):
            return step
        self._dead_ends.append(step)
        followed: Repair | None = None
        for repair in self._repairs(step):
            # After a dead end, only another answer to the same finding can lead somewhere new.
            if followed and (repair.cause is None or repair.cause != followed.cause):
                break
            recipe = apply(step.recipe, repair.change)
            if not self._may_try(recipe, repair):
                continue
            self._announce(repair.sentence)
            outcome = self._try(recipe)
            if _helped(repair, step.outcome, outcome):
                doubtful = step.doubtful + _doubtful(repair, step.outcome, outcome)
                if found := self._explore(Step(recipe, outcome, step.depth + 1, doubtful)):
                    return found
                if not repair.is_guess and _reason(outcome) not in _MAY_BE_THE_WRONG_CANDIDATE:
                    break
                followed = None if repair.is_guess else repair
            elif repair.cause and not repair.is_guess:
                self._useless.append((repair.cause.key, repair.change))
        return None

    def _repairs(self, step: Step) -> Iterator[Repair]:
        yield from self._propose(step.outcome)
        is_promising = _reason(step.outcome) in _OLDER_TOOLS_MAY_HELP and not step.outcome.wheels
        if is_promising and self._has_last_resort and not step.recipe.period_tools:
            self._has_last_resort = False
            yield _PERIOD_TOOLS

    def _may_try(self, recipe: Recipe, repair: Repair) -> bool:
        if len(self._outcomes) >= MAX_TRIES or not self._is_new(recipe):
            return False
        if repair.cause and (repair.cause.key, repair.change) in self._useless:
            return False
        self._guesses += repair.is_guess
        return not repair.is_guess or self._guesses <= MAX_GUESSES

    def _is_new(self, recipe: Recipe) -> bool:
        return all(recipe != tried for tried, _ in self._outcomes)

    def _try(self, recipe: Recipe) -> Outcome:
        outcome = self._run(recipe)
        self._outcomes.append((recipe, outcome))
        return outcome

    def _prune(self, step: Step) -> Step:
        """Drop each doubtful package that the same wheel can be built without."""
        for package in step.doubtful:
            kept = tuple(name for name in step.recipe.debian_packages if name != package)
            recipe = replace(step.recipe, debian_packages=kept)
            is_affordable = step.outcome.seconds < _LONGEST_TRY_TO_REPEAT and len(self._outcomes) < MAX_TRIES
            if is_affordable and self._is_new(recipe):
                self._announce(f"Debian's {package} may not be needed. Trying without it.")
                outcome = self._try(recipe)
                if outcome.is_success and outcome.binaries >= step.outcome.binaries:
                    step = replace(step, recipe=recipe, outcome=outcome)
        return step

    @staticmethod
    def _progress(step: Step) -> tuple[bool, bool, int]:
        """Old tools fail in ways of their own, which say little unless they only lack a system package."""
        reason = _reason(step.outcome)
        is_telling = not step.recipe.period_tools or reason is Reason.MISSING_SYSTEM_PACKAGE
        return is_telling, reason is not None, step.depth


def _ends_search(outcome: Outcome) -> bool:
    must_wait = bool(outcome.needs) and outcome.diagnosis is None and not stand_ins(outcome.needs)
    return outcome.is_success or outcome.is_final or must_wait


def _helped(repair: Repair, before: Outcome, after: Outcome) -> bool:
    if after.needs:
        # Building an old release of a tool, perhaps for hours, is too much to stake on a last resort.
        return not repair.change.period_tools
    if after.is_success or after.is_final:
        return True
    if not after.has_run:
        return False
    if _reason(after) is Reason.OUT_OF_MEMORY:
        return True  # It got far enough to need a larger slave, and the report has to say so.
    if repair.cause is None or repair.is_guess:
        return not before.has_run or bool(_keys(after) - _keys(before))
    return repair.cause.key not in _keys(after)


def _doubtful(repair: Repair, before: Outcome, after: Outcome) -> tuple[str, ...]:
    """A package is proven when it alone took the build further than it got before."""
    packages = repair.change.debian_packages
    went_further = after.is_success or not after.has_run or not before.has_run or _keys(after) - _keys(before)
    return packages if not went_further or (repair.is_guess and len(packages) > 1) else ()


def _reason(outcome: Outcome) -> Reason | None:
    return outcome.diagnosis.reason if outcome.diagnosis else None


def _keys(outcome: Outcome) -> set[tuple[str, str]]:
    return {finding.key for finding in outcome.findings}
