"""`wheelfarm monitor`."""

import contextlib
import time
from collections.abc import Iterable, Sequence

import click
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from wheelfarm_common.model.text import ago, one_line, without_credentials
from wheelfarm_master.cli.options import current_farm
from wheelfarm_master.db.connections import OUTAGES, DatabaseUnreachableError
from wheelfarm_master.farm import Farm
from wheelfarm_master.reports.activity import Period
from wheelfarm_master.reports.farm_status import SlaveReport, SlaveState, farm_status
from wheelfarm_master.reports.job_lists import JobLine, recent_builds
from wheelfarm_master.reports.status_formats import (
    QUEUE_HEADINGS,
    describe_vitals,
    describe_work,
    find_problems,
    queue_rows,
    summary,
)

_REFRESH_SECONDS = 1
_FAILURES = 5
_PROBLEMS = 4
_BARS = "·▁▂▃▄▅▆▇█"
_COLOURS: dict[str, str] = {
    SlaveState.BUILDING: "cyan",
    SlaveState.IDLE: "green",
    SlaveState.DRAINING: "yellow",
    SlaveState.PAUSED: "yellow",
    SlaveState.SET_ASIDE: "red",
    SlaveState.OFFLINE: "dim",
}


def _text(words: str, style: str = "") -> Text:
    """Text, unlike str, is never read as rich's markup."""
    return Text(without_credentials(one_line(words)), style, no_wrap=True, overflow="ellipsis")


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A row takes one line, and only its last cell gives way on a narrow terminal."""
    table = Table(box=None, pad_edge=False, header_style="bold", expand=True)
    for heading in headings[:-1]:
        table.add_column(heading, no_wrap=True, max_width=32)
    table.add_column(headings[-1], no_wrap=True, ratio=1)
    for row in rows:
        table.add_row(*(_text(cell, _COLOURS.get(cell, "")) for cell in row))
    return table


def _throughput(minutes: list[Period]) -> Text:
    peak = max(minute.builds for minute in minutes)
    line = Text("Builds/min ", no_wrap=True)
    for minute in minutes:
        height = -(-minute.builds * (len(_BARS) - 1) // (peak or 1))
        line.append(_BARS[height], "red" if minute.failed > minute.built else "green" if height else "dim")
    return line.append(f" peak {peak:,}")


def _slaves(slaves: Sequence[SlaveReport], room: int) -> Table:
    rows: list[Sequence[str]] = [
        (slave.name, slave.state, *describe_vitals(slave), work)
        for slave in sorted(slaves, key=lambda slave: (not slave.jobs, not slave.connected))
        for work in describe_work(slave)
    ]
    if len(rows) > room:
        rows[room - 1 :] = [(f"{len(rows) - room + 1:,} more",)]
    return _table(("slave", "state", "load", "memory", "disk", "heat", "job"), rows)


def _failures(jobs: list[JobLine]) -> Table:
    rows = [
        (job.spec, job.target, ago(job.finished_at or job.created_at), f"{job.reason}: {job.summary or ''}")
        for job in jobs
    ]
    return _table(("recent failures", "target", "when", "reason"), rows)


def _screen(farm: Farm, height: int) -> RenderableType:
    with farm.database.connect() as connection:
        status = farm_status(connection, farm.settings)
        failures = recent_builds(connection, _FAILURES, only_failed=True)
    facts = Text("   ").join(Text.assemble((f"{key} ", "dim"), fact) for key, fact in summary(status).items())
    problems = [_text(f"! {problem.cause} {problem.remedy}", "yellow") for problem in find_problems(status)]
    top = [facts, _throughput(status.last_hour), *problems[:_PROBLEMS]]
    # Three headings, three gaps, and a second line for the facts.
    room = height - len(top) - len(status.counts.by_target) - len(failures) - 7
    return Group(
        *top,
        "",
        _table(QUEUE_HEADINGS, queue_rows(status)),
        "",
        _slaves(status.slaves, max(room, 2)),
        "",
        _failures(failures),
    )


def _watch(farm: Farm, console: Console) -> None:
    with Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            try:
                live.update(_screen(farm, console.height), refresh=True)
            except OUTAGES as error:
                live.update(Text(str(DatabaseUnreachableError(error)), "red"), refresh=True)
            time.sleep(_REFRESH_SECONDS)


@click.command()
@click.option("--once", is_flag=True, help="Print one screen and end, as it does in a pipe.")
def monitor(once: bool) -> None:
    """Watch the slaves, the queue, the throughput and recent failures. Ctrl-C ends it.

    \b
    Example:
      wheelfarm monitor
    """
    console = Console(highlight=False)
    with current_farm() as farm:
        if console.is_terminal and not once:
            with contextlib.suppress(KeyboardInterrupt):
                _watch(farm, console)
        else:
            if not console.is_terminal:
                console.width = 160
            console.print(_screen(farm, height=10_000))
