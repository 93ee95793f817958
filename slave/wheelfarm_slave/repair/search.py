"""The bounded search for a change that builds: follow each repair that helps, and undo those that do not."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_slave.debian.names import library_name
from wheelfarm_slave.repair.advice import with_remaining_advice
from wheelfarm_slave.repair.changes import Change, describe
from wheelfarm_slave.repair.outcomes import Outcome
from wheelfarm_slave.repair.remedies import Repair

MAX_TRIES = 20
MAX_GUESSES = 6
_LONGEST_TRY_TO_REPEAT = 600
"""Seconds. A longer build is not run again only to learn whether a package can go."""

_OLDER_TOOLS_MAY_HELP = frozenset(Reason) - {
    Reason.MISSING_SYSTEM_PACKAGE,
    Reason.NEEDS_NETWORK,
    Reason.OUT_OF_DISK,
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
_PERIOD_TOOLS = Repair(Change(period_tools=True), "No other repair is left")
_MAY_BE_THE_TOOLS = (Reason.COMPILE_ERROR, Reason.UNKNOWN)
_EMULATED_ONLY = Repair(Change(emulated_only=True), "The native tools may be at fault")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Start:
    """What is known before the first try."""

    needs: Change = field(default_factory=Change)
    """What every try has."""
    features: tuple[str, ...] = ()
    """Debian packages that make the wheel whole, and that it may be possible to build without."""
    learned: Change = field(default_factory=Change)
    """What an earlier build needed. It may have gone stale."""
    period_tools_allowed: bool = True

    @property
    def fullest(self) -> Change:
        return self.needs + Change(debian_packages=self.features) + self.learned


@dataclass(frozen=True)
class Step:
    """A change that was tried, and how that ended."""

    change: Change
    outcome: Outcome
    depth: int = 0
    """How many repairs led here."""
    doubtful: tuple[str, ...] = ()
    """Debian packages in the change that nothing has shown to be necessary."""


_Tries = Generator[Change, Outcome, _Result]
"""Yields each change to try, and is sent the outcome."""


class Search:
    """Ask `next_try` for a change, and `record` how it went, until there is none. Then read `best`."""

    best: Step
    """The step to report: a success if there is one, and else the try that got furthest."""

    def __init__(
        self,
        start: Start,
        propose: Callable[[Outcome], Iterable[Repair]],
        announce: Callable[[str], None],
    ) -> None:
        self._propose = propose
        self._announce = announce
        self._has_last_resort = start.period_tools_allowed
        self._tried: list[Change] = []
        self._repairs_tried: list[Repair] = []
        self._guesses = 0
        self._useless: list[tuple[tuple[str, str], Change]] = []
        self._dead_ends: list[Step] = []
        self._tries = self._find(start)
        self.next_try: Change | None = next(self._tries)

    def record(self, outcome: Outcome) -> None:
        try:
            self.next_try = self._tries.send(outcome)
        except StopIteration as end:
            self.next_try, self.best = None, end.value

    def _find(self, start: Start) -> _Tries[Step]:
        """Start with all that is known. If that fails, do without what was learned, then the features."""
        if start.learned:
            self._announce(f"An earlier build needed {describe(start.learned)}. Trying that first.")
        found = yield from self._explore((yield from self._try(start.fullest)))
        full = start.needs + Change(debian_packages=start.features)
        if self._must_start_again(found, full):
            self._announce("What the earlier build needed does not help. Trying without it.")
            found = yield from self._start_again(full, forgets_failures=True)
        failure = max(self._dead_ends, key=self._progress).outcome if self._dead_ends else None
        for dropped in (_blamed(start.features, failure), set(start.features)) if failure else ():
            if self._must_start_again(found, lesser := full.without_packages(dropped)):
                self._announce(f"The full build fails. Trying without {', '.join(sorted(dropped))}.")
                found = yield from self._start_again(lesser, forgets_failures=False)
        found = found or (yield from self._try_emulated())
        best = yield from self._choose(found, start.features)
        return _warn_of_lost_features(best, start.features, failure)

    def _start_again(self, change: Change, *, forgets_failures: bool) -> _Tries[Step | None]:
        step = yield from self._try(change)
        if _reason(step.outcome) is Reason.TIMEOUT:
            return self._out_of_time(change, step.outcome)
        if forgets_failures:
            # What a stale recipe led to says little about this release, unless it is a wheel.
            self._dead_ends = [each for each in self._dead_ends if each.outcome.wheels]
        return (yield from self._explore(step))

    def _must_start_again(self, found: Step | None, change: Change) -> bool:
        """Less to build with closes no gap, so a wheel that only has gaps is kept."""
        has_wheel = any(step.outcome.has_passed for step in self._dead_ends)
        return found is None and not has_wheel and change not in self._tried

    def _choose(self, found: Step | None, features: tuple[str, ...]) -> _Tries[Step]:
        if found and found.outcome.is_success:
            return (yield from self._prune(found))
        is_waiting = found is not None and bool(found.outcome.needs)
        if not is_waiting and (usable := [step for step in self._dead_ends if step.outcome.wheels]):
            return max(usable, key=lambda step: _quality(step, features))
        if found:
            return found
        furthest = max(self._dead_ends, key=self._progress)
        return replace(
            furthest, outcome=with_remaining_advice(furthest.outcome, self._repairs_tried, self._tried)
        )

    def _try_emulated(self) -> _Tries[Step | None]:
        """When all else has failed, repeat the furthest try once without native tools."""
        step = max(self._dead_ends, key=lambda each: (bool(each.outcome.wheels), self._progress(each)))
        # With a wheel at hand, so slow a try is worth it only for an extension that failed inexplicably.
        is_promising = not step.outcome.wheels or _reason(step.outcome) in _MAY_BE_THE_TOOLS
        if not step.outcome.used_native_tools or not is_promising:
            return None
        self._announce(_EMULATED_ONLY.sentence)
        emulated = yield from self._try(step.change + _EMULATED_ONLY.change)
        outcome = emulated.outcome
        # A try that runs into a limit only by being emulated must not hide the real failure.
        if outcome.is_final or not (outcome.wheels or outcome.needs or _keys(outcome) - _keys(step.outcome)):
            return None
        return (yield from self._explore(replace(emulated, depth=step.depth + 1, doubtful=step.doubtful)))

    def _explore(self, step: Step) -> _Tries[Step | None]:
        """A step that ends the search, reached from this one."""
        if _ends_search(step.outcome):
            return step
        self._dead_ends.append(step)
        followed: Repair | None = None
        for repair in self._repairs(step):
            # After a dead end, only another answer to the same finding can lead somewhere new.
            if followed and (repair.cause is None or repair.cause != followed.cause):
                break
            change = step.change + repair.change
            if not self._may_try(change, repair):
                continue
            self._announce(repair.sentence)
            self._repairs_tried.append(repair)
            outcome = (yield from self._try(change)).outcome
            if _reason(outcome) is Reason.TIMEOUT and (repair.is_guess or repair is _PERIOD_TOOLS):
                return self._out_of_time(change, outcome)
            if repair.is_for_gaps:
                is_futile = (
                    outcome.wheels and step.outcome.wheels and not _closed_a_gap(step.outcome, outcome)
                )
                deeper = Step(change, outcome, step.depth + 1, step.doubtful)
                found = None if is_futile else (yield from self._explore(deeper))
                if found or outcome.wheels:
                    return found
            elif _helped(repair, step.outcome, outcome):
                doubtful = step.doubtful + _doubtful(repair, step.outcome, outcome)
                if found := (yield from self._explore(Step(change, outcome, step.depth + 1, doubtful))):
                    return found
                if not repair.is_guess and _reason(outcome) not in _MAY_BE_THE_WRONG_CANDIDATE:
                    break
                followed = None if repair.is_guess else repair
            elif repair.cause and not repair.is_guess:
                self._useless.append((repair.cause.key, repair.change))
        return None

    def _out_of_time(self, change: Change, outcome: Outcome) -> Step:
        """A try on the off chance must not hide why the build failed."""
        failures = [step for step in self._dead_ends if step.outcome.diagnosis]
        step = max(failures, key=self._progress, default=Step(change, outcome))
        if (diagnosis := step.outcome.diagnosis) is None or not failures:
            return step
        advice = f"{diagnosis.advice} A further try, with {describe(change) or 'less'}, ran out of time."
        return replace(step, outcome=replace(step.outcome, diagnosis=replace(diagnosis, advice=advice)))

    def _repairs(self, step: Step) -> Iterator[Repair]:
        yield from self._propose(step.outcome)
        is_promising = _reason(step.outcome) in _OLDER_TOOLS_MAY_HELP and not step.outcome.wheels
        if is_promising and self._has_last_resort and not step.change.period_tools:
            self._has_last_resort = False
            yield _PERIOD_TOOLS

    def _may_try(self, change: Change, repair: Repair) -> bool:
        if len(self._tried) >= MAX_TRIES or change in self._tried:
            return False
        if repair.cause and (repair.cause.key, repair.change) in self._useless:
            return False
        self._guesses += repair.is_guess
        return not repair.is_guess or self._guesses <= MAX_GUESSES

    def _try(self, change: Change) -> _Tries[Step]:
        self._tried.append(change)
        return Step(change, (yield change))

    def _prune(self, step: Step) -> _Tries[Step]:
        """Drop each doubtful package that the same wheel can be built without."""
        for package in step.doubtful:
            change = step.change.without_packages({package})
            is_affordable = step.outcome.seconds < _LONGEST_TRY_TO_REPEAT and len(self._tried) < MAX_TRIES
            if is_affordable and change not in self._tried:
                self._announce(f"Debian's {package} may not be needed. Trying without it.")
                outcome = (yield from self._try(change)).outcome
                if outcome.is_success and outcome.binaries >= step.outcome.binaries:
                    step = replace(step, change=change, outcome=outcome)
        return step

    @staticmethod
    def _progress(step: Step) -> tuple[bool, bool, int]:
        """Old tools fail in ways of their own, which say little unless they only lack a system package."""
        reason = _reason(step.outcome)
        is_telling = not step.change.period_tools or reason is Reason.MISSING_SYSTEM_PACKAGE
        return is_telling, reason is not None, step.depth


def _quality(step: Step, features: tuple[str, ...]) -> tuple[int, ...]:
    kept = len(set(features) & set(step.change.debian_packages))
    return step.outcome.binaries, -len(step.outcome.gaps), step.outcome.has_passed, kept, -step.depth


def _closed_a_gap(before: Outcome, after: Outcome) -> bool:
    return len(after.gaps) < len(before.gaps)


def _blamed(packages: tuple[str, ...], failure: Outcome) -> set[str]:
    """Those whose library the failure names."""
    evidence = " ".join(line for each in failure.findings for line in each.evidence[:1]).lower()
    evidence += " ".join(failure.diagnosis.evidence).lower() if failure.diagnosis else ""
    stems = {package: library_name(package) for package in packages}
    return {package for package, stem in stems.items() if len(stem) > 2 and stem in evidence}


def _warn_of_lost_features(step: Step, features: tuple[str, ...], failure: Outcome | None) -> Step:
    had = {*step.change.debian_packages, *(pin.partition("=")[0] for pin in step.outcome.debian_packages)}
    lost = [package for package in features if package not in had]
    if not lost or not step.outcome.wheels or failure is None or failure.diagnosis is None:
        return step
    warning = WheelWarning(
        WarningCode.ABSENT_FEATURE,
        f"It was built without {', '.join(lost)}, which a full build has, and so may lack features. "
        f"The full build failed: {failure.diagnosis.summary} A recipe can add what that build needs.",
    )
    return replace(step, outcome=replace(step.outcome, warnings=(warning, *step.outcome.warnings)))


def _ends_search(outcome: Outcome) -> bool:
    must_wait = bool(outcome.needs) and outcome.diagnosis is None and not outcome.findings
    return outcome.is_success or outcome.is_final or must_wait


def _helped(repair: Repair, before: Outcome, after: Outcome) -> bool:
    if after.needs:
        # Building an old release of a tool, perhaps for hours, is too much to stake on a last resort.
        return not repair.change.period_tools
    if after.has_passed or after.is_final:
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
    went_further = after.has_passed or not after.has_run or not before.has_run or _keys(after) - _keys(before)
    return packages if not went_further or (repair.is_guess and len(packages) > 1) else ()


def _reason(outcome: Outcome) -> Reason | None:
    return outcome.diagnosis.reason if outcome.diagnosis else None


def _keys(outcome: Outcome) -> set[tuple[str, str]]:
    return {finding.key for finding in outcome.findings}
