"""What the attempts table records about stored logs: their sizes, and which have been pruned."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, cast, func, select, text, update
from sqlalchemy.dialects.postgresql import REGCLASS

from wheelfarm_master.db.tables import attempts

# An attempt that waited for a build requirement is the first part of a build that may have succeeded.
_KEPT_OUTCOMES = ("running", "built", "waiting")
_NUMBERS = cast(func.pg_get_serial_sequence(attempts.name, "id"), REGCLASS)


class LogRecord(NamedTuple):
    attempt: int
    size: int
    is_closed: bool
    """Only a report closes a log. A last chunk may land just after an attempt is given up."""


def kept_logs(connection: Connection, after: int, limit: int) -> list[LogRecord]:
    """The ended attempts whose logs should be in the store, in order."""
    query = select(attempts.c.id, attempts.c.log_size, attempts.c.report["state"].astext.is_not(None))
    query = query.where(attempts.c.log_size > 0, ~attempts.c.log_pruned, attempts.c.id > after)
    return [LogRecord(*row) for row in connection.execute(query.order_by(attempts.c.id).limit(limit))]


def is_pruned(connection: Connection, attempt: int) -> bool:
    return bool(connection.scalar(select(attempts.c.log_pruned).where(attempts.c.id == attempt)))


def record_log_size(connection: Connection, attempt: int, size: int) -> None:
    """Accept a log as it is now. With no bytes left, it counts as pruned."""
    values = {"log_size": size} if size else {"log_pruned": True}
    connection.execute(update(attempts).where(attempts.c.id == attempt).values(values))


def _expired(among: Collection[int], before: datetime) -> ColumnElement[bool]:
    is_old = attempts.c.outcome.not_in(_KEPT_OUTCOMES) & (attempts.c.finished_at < before)
    return attempts.c.id.in_(among) & (is_old | attempts.c.log_pruned)


def expired_logs(connection: Connection, among: Collection[int], before: datetime) -> list[int]:
    return list(connection.scalars(select(attempts.c.id).where(_expired(among, before))))


def mark_pruned(connection: Connection, among: Collection[int], before: datetime) -> list[int]:
    """Mark those that `expired_logs` gives, and return them."""
    mark = update(attempts).where(_expired(among, before)).values(log_pruned=True)
    return list(connection.scalars(mark.returning(attempts.c.id)))


def last_attempt_number(connection: Connection) -> int:
    return connection.scalar(select(func.pg_sequence_last_value(_NUMBERS))) or 0


def skip_attempt_numbers(connection: Connection, up_to: int) -> None:
    connection.execute(text("LOCK TABLE attempts IN SHARE MODE"))
    highest = func.greatest(up_to, select(func.max(attempts.c.id)).scalar_subquery())
    connection.execute(select(func.setval(_NUMBERS, highest)))
