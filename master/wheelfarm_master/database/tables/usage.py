"""How the farm is used and how busy it is, summed ahead so that no page has to scan a large table."""

from typing import Any

from sqlalchemy import BigInteger, Column, Date, DateTime, ForeignKey, Index, Table, func, text

from wheelfarm_master.database.tables.base import metadata
from wheelfarm_master.database.tables.catalogue import projects
from wheelfarm_master.database.tables.queue import attempts, jobs


def _tally(name: str) -> Column[Any]:
    return Column(name, BigInteger, nullable=False, server_default=text("0"))


# A file that several targets share is counted on its first row in `wheels`.
downloads = Table(
    "downloads",
    metadata,
    Column("day", Date, primary_key=True),
    Column("wheel_id", BigInteger, ForeignKey("wheels.id"), primary_key=True),
    _tally("count"),
)

download_totals = Table("download_totals", metadata, Column("day", Date, primary_key=True), _tally("count"))

# Requests for a project's index page: the only sign of demand for a project that has no wheel yet.
lookups = Table(
    "lookups",
    metadata,
    Column("day", Date, primary_key=True),
    Column("project_id", BigInteger, ForeignKey("projects.id"), primary_key=True),
    _tally("count"),
)

# The sums of `downloads` and `lookups` by project. Recent is the last 30 days.
demand = Table(
    "demand",
    metadata,
    Column("project_id", BigInteger, ForeignKey("projects.id"), primary_key=True),
    _tally("all_downloads"),
    _tally("recent_downloads"),
    _tally("recent_lookups"),
)

# The builds that ended in each minute, and the queue's depth if a master was there to see it.
activity = Table(
    "activity",
    metadata,
    Column("minute", DateTime(timezone=True), primary_key=True),
    _tally("built"),
    _tally("failed"),
    Column("queued", BigInteger),
)

Index("attempts_results", attempts.c.finished_at, postgresql_where=text("outcome IN ('built', 'failed')"))
Index(
    "jobs_large",
    jobs.c.target,
    jobs.c.min_memory_mb,
    postgresql_where=text("state = 'queued' AND min_memory_mb > 0"),
)
Index("projects_letters", func.replace(projects.c.name, "-", ""))
