"""The farm over time: builds, the depth of the queue, and downloads."""

from datetime import UTC, date, datetime, timedelta
from typing import Any

from sqlalchemy import (
    BigInteger,
    Connection,
    Integer,
    Select,
    cast,
    func,
    null,
    select,
    union_all,
)

from wheelfarm_common.model.frozen import frozen
from wheelfarm_master.db.tables import activity, attempts, demand, download_totals

MINUTE = timedelta(minutes=1)
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)

HAS_RESULT = attempts.c.outcome.in_(["built", "failed"])
"""The condition of the index `attempts_results`, which a query must repeat in order to use it."""

RECENT_DEMAND = demand.c.recent_downloads + demand.c.recent_lookups
"""How often a project was downloaded or looked up in the last 30 days."""


def unsummed_minutes(start: datetime) -> Select[*tuple[Any, ...]]:
    """The builds since `start` that are too new to be in the activity table, in that table's shape."""
    first = select(func.greatest(func.max(activity.c.minute) + MINUTE, start)).scalar_subquery()
    minute = func.date_trunc("minute", attempts.c.finished_at).label("minute")
    return (
        select(
            minute,
            func.count().filter(attempts.c.outcome == "built").label("built"),
            func.count().filter(attempts.c.outcome == "failed").label("failed"),
            cast(null(), BigInteger).label("queued"),
        )
        .where(HAS_RESULT, attempts.c.finished_at >= first)
        .group_by(minute)
    )


@frozen
class Period:
    start: datetime
    built: int = 0
    failed: int = 0
    queued: int | None = None
    """The deepest that the queue was seen to be."""

    @property
    def builds(self) -> int:
        return self.built + self.failed

    @property
    def success_rate(self) -> float | None:
        return self.built / self.builds if self.builds else None


def periods(connection: Connection, step: timedelta, count: int) -> list[Period]:
    """The last `count` minutes, hours or days, oldest first. The last one is still running."""
    now = datetime.now(UTC)
    start = now - (now - datetime.fromtimestamp(0, UTC)) % step - step * (count - 1)
    minutes = union_all(
        select(activity).where(activity.c.minute >= start), unsummed_minutes(start)
    ).subquery()
    seconds = func.date_part("epoch", minutes.c.minute - start)
    query = select(
        cast(func.floor(seconds / step.total_seconds()), Integer).label("number"),
        cast(func.sum(minutes.c.built), BigInteger),
        cast(func.sum(minutes.c.failed), BigInteger),
        func.max(minutes.c.queued),
    ).group_by("number")
    found = {row.number: row[1:] for row in connection.execute(query)}
    return [Period(start + step * number, *found.get(number, ())) for number in range(count)]


def total(parts: list[Period]) -> Period:
    return Period(parts[0].start, sum(part.built for part in parts), sum(part.failed for part in parts))


def last_build_at(connection: Connection) -> datetime | None:
    query = select(func.max(attempts.c.finished_at)).where(HAS_RESULT)
    moment: datetime | None = connection.scalar(query)
    return moment


def daily_downloads(connection: Connection, count: int) -> dict[date, int]:
    """The last `count` days, oldest first."""
    first = datetime.now(UTC).date() - DAY * (count - 1)
    rows = connection.execute(select(download_totals).where(download_totals.c.day >= first))
    found = {row["day"]: row["count"] for row in rows.mappings()}
    return {day: found.get(day, 0) for day in (first + DAY * number for number in range(count))}


def all_downloads(connection: Connection) -> int:
    return int(connection.scalar(select(func.sum(download_totals.c.count))) or 0)
