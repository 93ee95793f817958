"""`wheelfarm status`."""

import click

from wheelfarm_master.cli.columns import columns
from wheelfarm_master.cli.shared import current_farm, json_option, say, say_json
from wheelfarm_master.reports.problems import find_problems
from wheelfarm_master.reports.sentences import (
    QUEUE_HEADINGS,
    VITALS_HEADINGS,
    describe_vitals,
    describe_work,
    queue_rows,
    summary,
)
from wheelfarm_master.reports.status import FarmStatus, farm_status
from wheelfarm_master.reports.status_json import status_json


def _queue(farm: FarmStatus) -> str:
    if not farm.counts.by_target:
        return "There are no jobs yet. Queue one with `wheelfarm add NAME`."
    return columns([QUEUE_HEADINGS, *queue_rows(farm)], right=range(1, len(QUEUE_HEADINGS)))


def _failures(farm: FarmStatus) -> str:
    rows = [(reason, f"{count:,}") for reason, count in farm.counts.by_reason.most_common()]
    return columns([("reason", "failed"), *rows], right=[1]) if rows else ""


def _slaves(farm: FarmStatus) -> str:
    rows = []
    for slave in farm.slaves:
        cells = (slave.name, slave.state, *describe_vitals(slave))
        for work in describe_work(slave):
            rows.append((*cells, work))
            cells = ("",) * len(cells)
    return columns([("slave", "state", *VITALS_HEADINGS, ""), *rows], right=range(2, 6)) if rows else ""


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show the queue, the slaves, and whatever needs attention.

    \b
    Example:
      wheelfarm status
    """
    with current_farm() as farm, farm.database.connect() as connection:
        found = farm_status(connection, farm.settings)
    if as_json:
        say_json(status_json(found))
        return
    problems = "\n".join(f"! {problem.cause} {problem.remedy}" for problem in find_problems(found))
    parts = (columns(list(summary(found).items())), _queue(found), _failures(found), _slaves(found), problems)
    say("\n\n".join(filter(None, parts)))
