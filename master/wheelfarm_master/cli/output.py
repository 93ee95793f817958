"""Printing text, JSON, tables and jobs' results. Whatever a stranger wrote stays text."""

import json
from collections.abc import Container, Iterable, Sequence

import click

from wheelfarm_common.model.text import one_line, printable, without_credentials
from wheelfarm_master.queue.results import JobResult


def say(text: str = "") -> None:
    """Print a result. Whatever a stranger put in it stays text."""
    click.echo(without_credentials(printable(text)))


def tell(text: str) -> None:
    """Print progress or a problem, on standard error."""
    click.echo(without_credentials(printable(text)), err=True)


def tell_all(label: str, lines: Iterable[str]) -> None:
    for line in lines:
        tell(f"{label}: {line}")


def say_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def columns(rows: Sequence[Sequence[str]], *, right: Container[int] = ()) -> str:
    """The rows with their cells lined up. The columns numbered in `right` are aligned to the right."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if number in right else cell.ljust(width)
            for number, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def describe(result: JobResult) -> list[str]:
    """A heading, then indented lines with all that the reader needs next."""
    release = f"{result.name} {result.version}" if result.version else result.name
    because = result.reason or result.note
    state = result.state if result.state.is_final else result.state_word
    heading = f"{release} on {result.target}: {state}" + (f" ({because})" if because else "")
    details = [wheel.filename for wheel in result.wheels]
    if result.runtime_packages:
        details.append(f"On the device: sudo apt install {' '.join(result.runtime_packages)}")
    if result.tests:
        details.append(f"Tests: {result.tests.summary}")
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
    return int(any(result.is_unusable for result in results))
