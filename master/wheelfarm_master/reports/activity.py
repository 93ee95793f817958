"""The farm over time: builds, the depth of the queue, and downloads."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from sqlalchemy import Connection, text

MINUTE = timedelta(minutes=1)
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)

UNSUMMED_MINUTES = """
    SELECT date_trunc('minute', finished_at) AS minute, count(*) FILTER (WHERE outcome = 'built') AS built,
           count(*) FILTER (WHERE outcome = 'failed') AS failed, CAST(NULL AS bigint) AS queued
    FROM attempts
    WHERE outcome IN ('built', 'failed')
      AND finished_at >= (SELECT greatest(max(minute) + interval '1 minute', :start) FROM activity)
    GROUP BY 1
"""
"""The builds since `:start` that are too new to be in the activity table, in that table's shape."""

_PERIODS = text(f"""
    SELECT CAST(floor(date_part('epoch', minute - :start) / :step) AS int) AS number,
           CAST(sum(built) AS bigint) AS built, CAST(sum(failed) AS bigint) AS failed, max(queued) AS queued
    FROM (SELECT * FROM activity WHERE minute >= :start UNION ALL {UNSUMMED_MINUTES}) AS minutes
    GROUP BY 1
""")


@dataclass(frozen=True)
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
    rows = connection.execute(_PERIODS, {"start": start, "step": step.total_seconds()})
    found = {row.number: row[1:] for row in rows}
    return [Period(start + step * number, *found.get(number, ())) for number in range(count)]


def total(parts: list[Period]) -> Period:
    return Period(parts[0].start, sum(part.built for part in parts), sum(part.failed for part in parts))


def last_build_at(connection: Connection) -> datetime | None:
    query = text("SELECT max(finished_at) FROM attempts WHERE outcome IN ('built', 'failed')")
    moment: datetime | None = connection.scalar(query)
    return moment


def daily_downloads(connection: Connection, count: int) -> dict[date, int]:
    """The last `count` days, oldest first."""
    first = datetime.now(UTC).date() - DAY * (count - 1)
    rows = connection.execute(text("SELECT * FROM download_totals WHERE day >= :first"), {"first": first})
    found = {row["day"]: row["count"] for row in rows.mappings()}
    return {day: found.get(day, 0) for day in (first + DAY * number for number in range(count))}


def all_downloads(connection: Connection) -> int:
    return int(connection.scalar(text("SELECT sum(count) FROM download_totals")) or 0)
