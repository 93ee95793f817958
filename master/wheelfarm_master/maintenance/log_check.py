"""Whether every log is as long as the master acknowledged."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import Row, select, text, update

from wheelfarm_master.database.tables.queue import attempts
from wheelfarm_master.farm import Farm
from wheelfarm_master.maintenance.problems import Kind, Problem

_BATCH = 5000
_KEPT_LOGS = (
    select(
        attempts.c.id, attempts.c.log_size, attempts.c.report["state"].astext.is_not(None).label("reported")
    )
    .where(attempts.c.log_size > 0, ~attempts.c.log_pruned)
    .order_by(attempts.c.id)
)
_NUMBERS = "pg_get_serial_sequence('attempts', 'id')"


def log_problems(farm: Farm) -> Iterator[Problem]:
    yield from _logs_ahead(farm)
    after = 0
    while True:
        with farm.database.connect() as connection:
            rows = connection.execute(_KEPT_LOGS.where(attempts.c.id > after).limit(_BATCH)).all()
        if not rows:
            return
        for row in rows:
            yield from _compare(farm, row)
        after = rows[-1].id


def _compare(farm: Farm, attempt: Row[Any]) -> Iterator[Problem]:
    size = farm.logs.size(attempt.id)
    # Only a report closes a log. A last chunk may land just after an attempt is given up.
    if size == attempt.log_size or (size > attempt.log_size and not attempt.reported):
        return
    with farm.database.connect() as connection:
        if connection.scalar(select(attempts.c.log_pruned).where(attempts.c.id == attempt.id)):
            return
    path = farm.logs.path(attempt.id)
    if size:
        description = f"The log of attempt {attempt.id} has {size} bytes, not {attempt.log_size}: {path}"
        mend = functools.partial(_record, farm, attempt.id, log_size=size)
        yield Problem(Kind.DAMAGED_LOG, description, "Keep the log as it is now.", mend)
    else:
        description = f"The log of attempt {attempt.id} is missing: {path}"
        mend = functools.partial(_record, farm, attempt.id, log_pruned=True)
        yield Problem(Kind.MISSING_LOG, description, "Record that the log is gone.", mend)


def _record(farm: Farm, attempt: int, **values: object) -> None:
    with farm.database.begin() as connection:
        connection.execute(update(attempts).where(attempts.c.id == attempt).values(values))


def _logs_ahead(farm: Farm) -> Iterator[Problem]:
    """A database restored from before the newest logs would number new attempts into their files."""
    newest = _newest_log(farm.logs.root)
    with farm.database.connect() as connection:
        issued = connection.scalar(text(f"SELECT pg_sequence_last_value(CAST({_NUMBERS} AS regclass))")) or 0
    if newest > issued:
        yield Problem(
            Kind.LOGS_AHEAD,
            f"The logs go up to attempt {newest}, and the database only to {issued}, as after a restore",
            f"Number new attempts from {newest + 1}.",
            functools.partial(_skip_numbers, farm, newest),
        )


def _newest_log(root: Path) -> int:
    folders = [folder for folder in root.glob("*") if folder.name.isdecimal()]
    for folder in sorted(folders, key=lambda each: int(each.name), reverse=True):
        if numbers := [int(log.stem) for log in folder.glob("*.log") if log.stem.isdecimal()]:
            return max(numbers)
    return 0


def _skip_numbers(farm: Farm, newest: int) -> None:
    with farm.database.begin() as connection:
        connection.execute(text("LOCK TABLE attempts IN SHARE MODE"))
        skip = text(f"SELECT setval({_NUMBERS}, greatest(:newest, (SELECT max(id) FROM attempts)))")
        connection.execute(skip, {"newest": newest})
