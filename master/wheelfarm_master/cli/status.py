"""`wheelfarm status` and `wheelfarm history`."""

import contextlib
import time

import click

from wheelfarm_common.model.text import iso_time, printable
from wheelfarm_master.cli.options import current_farm, json_option
from wheelfarm_master.cli.output import columns, say, say_json, tell
from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.db.history import recent_actions
from wheelfarm_master.index.stored_wheels import scan_store
from wheelfarm_master.reports.farm_status import FarmStatus, farm_status
from wheelfarm_master.reports.status_formats import (
    QUEUE_HEADINGS,
    VITALS_HEADINGS,
    describe_vitals,
    describe_work,
    find_problems,
    queue_rows,
    status_json,
    summary,
)

_SCAN_SECONDS = 0.25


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
    with current_farm() as farm:
        if farm.files.is_local:
            # This covers a small farm that has no master to watch its store.
            deadline = time.monotonic() + _SCAN_SECONDS
            with contextlib.suppress(OSError, *OUTAGES):  # A full disk may keep it from recording.
                scan_store(farm.database, farm.files, lambda: time.monotonic() > deadline)
        with farm.database.connect() as connection:
            found = farm_status(connection, farm.settings)
    if as_json:
        say_json(status_json(found))
        return
    problems = "\n".join(f"! {problem.cause} {problem.remedy}" for problem in find_problems(found))
    parts = (columns(list(summary(found).items())), _queue(found), _failures(found), _slaves(found), problems)
    say("\n\n".join(filter(None, parts)))


@click.command()
@click.argument("word", default="")
@click.option(
    "--limit", type=click.IntRange(1, 1_000_000), default=50, show_default=True, help="How many to list."
)
@json_option
def history(word: str, limit: int, as_json: bool) -> None:
    """List what operators have done, newest last. With WORD, list only the actions that mention it.

    \b
    Example:
      wheelfarm history cffi
    """
    with current_farm() as farm, farm.database.connect() as connection:
        found = recent_actions(connection, limit, printable(word))
    records = [vars(action) | {"taken_at": iso_time(action.taken_at)} for action in found]
    if as_json:
        say_json(records)
    elif records:
        rows = [[value or "" for value in record.values()] for record in records]
        say(columns([("time", "operator", "command", "subject", "detail"), *rows]))
    else:
        tell(f"No recorded action mentions {word!r}." if word else "No action has been recorded.")
