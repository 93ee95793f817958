"""Printing jobs' results, and the exit status that they make."""

from collections.abc import Sequence

from wheelfarm_common.outcomes import State
from wheelfarm_common.text import one_line
from wheelfarm_master.cli.shared import say, say_json
from wheelfarm_master.queue.results import JobResult


def describe(result: JobResult) -> list[str]:
    """A heading, then indented lines with all that the reader needs next."""
    release = f"{result.name} {result.version}" if result.version else result.name
    because = result.reason or result.note
    heading = f"{release} on {result.target}: {result.state}" + (f" ({because})" if because else "")
    details = [wheel.filename for wheel in result.wheels]
    if result.runtime_packages:
        details.append(f"On the device: sudo apt install {' '.join(result.runtime_packages)}")
    details += [f"Warning: {warning}" for warning in result.warnings]
    if result.diagnosis:
        details.append(summary := result.diagnosis.summary)
        details += [f"| {line}" for line in result.diagnosis.evidence if line != summary]
        details.append(result.diagnosis.advice)
        if result.attempt:
            details.append(f"Log: wheelfarm log '{result.name}=={result.version}' --target {result.target}")
    return [one_line(heading), *(f"  {one_line(line, 1000)}" for line in details if line)]


def print_results(results: Sequence[JobResult], as_json: bool) -> None:
    if as_json:
        say_json([result.as_json() for result in results])
    else:
        for result in results:
            say("\n".join(describe(result)))


def exit_status(results: Sequence[JobResult]) -> int:
    """0 when everything is installable or still on its way."""
    return int(any(result.state in (State.FAILED, State.SKIPPED) for result in results))
