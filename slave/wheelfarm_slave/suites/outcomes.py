"""What the runs of a suite on a device and on a PC say about a wheel."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import field
from enum import StrEnum

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.suites import Counts, SuiteResult
from wheelfarm_common.model.text import counted, one_line
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    TOO_SLOW = "too-slow"
    PENDING = "pending"
    """The time limit came first."""
    COLLECTED = "collected"
    """Of a file: it was imported. One that can't be has failed."""


@frozen
class Run:
    outcomes: Mapping[str, Outcome] = field(default_factory=dict)
    """By pytest's name of each test and file."""
    details: Mapping[str, str] = field(default_factory=dict)
    """How each failure ended."""
    last_words: str = ""

    def named(self, *wanted: Outcome) -> list[str]:
        return [name for name, outcome in self.outcomes.items() if outcome in wanted]


def gaps(device: Run, pc: Run) -> list[str]:
    """The tests that fail on the device and pass on the PC."""
    good = set(pc.named(Outcome.PASSED, Outcome.COLLECTED))
    return [name for name in device.named(Outcome.FAILED) if name in good]


def conclude(what: str, device: Run, pc: Run, why_no_pc: str = "") -> tuple[SuiteResult, list[WheelWarning]]:
    """`what` names the suite. `pc` is empty if no PC was asked."""
    failed, tally = gaps(device, pc), Counter(device.outcomes.values())
    on_both = [name for name in device.named(Outcome.FAILED) if pc.outcomes.get(name) is Outcome.FAILED]
    uncompared = tally[Outcome.FAILED] - len(failed) - len(on_both)
    cut_off = tally[Outcome.PENDING] + tally[Outcome.TOO_SLOW]
    counts = Counts(
        tally[Outcome.PASSED], len(failed), len(on_both), tally[Outcome.SKIPPED] + cut_off + uncompared
    )
    summary = (
        f"pytest ran {what}: {counts.passed:,} passed, {counts.failed:,} failed on the device alone, "
        f"{counts.failed_on_pc:,} failed on a PC too, and {counts.skipped:,} skipped."
    )
    if cut_off:
        summary += f" Of those, {cut_off:,} did not end in time."
    warnings = []
    if failed:
        detail = _error_in(device.details.get(failed[0], ""))
        sentence = (
            f"{counted(len(failed), 'test')} of the project failed on this device and passed on a PC, such "
            f"as {one_line(failed[0], 150)} ({one_line(detail, 150)}): "
            "check that you don't rely on what that tests, or use another release."
        )
        warnings.append(WheelWarning(WarningCode.TESTS_FAIL, sentence))
    if uncompared and why_no_pc:
        warnings.append(unchecked(f"{counted(uncompared, 'test')} failed, and {why_no_pc}"))
    elif not counts.passed and not failed and (tally[Outcome.FAILED] or cut_off):
        warnings.append(unchecked("None of the project's tests passed, on the device or on a PC"))
    elif not tally[Outcome.COLLECTED] and not tally[Outcome.SKIPPED] and not counts.passed and not failed:
        return not_run(device.last_words)
    return SuiteResult(summary, counts), warnings


def _error_in(detail: str) -> str:
    """pytest marks the lines of an error with an E. The first has its message."""
    lines = detail.strip().splitlines() or [""]
    marked = (line[2:] for line in lines if line.startswith("E "))
    return next(marked, lines[-1]).strip(" .")


def not_run(why: str) -> tuple[SuiteResult, list[WheelWarning]]:
    sentence = f"The project's tests could not be run ({one_line(why, 300).rstrip('.')})"
    return SuiteResult(f"{sentence}."), [unchecked(sentence)]


def unchecked(sentence: str) -> WheelWarning:
    advice = "check what you need of it with `wheelfarm try`"
    return WheelWarning(WarningCode.NOT_CHECKED, f"{one_line(sentence, 550)}: {advice}.")
