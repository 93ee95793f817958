"""Demand, which is a project's downloads and index requests of the last 30 days, and the charts' samples."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from sqlalchemy import (
    Connection,
    delete,
    func,
    or_,
    select,
    update,
)
from sqlalchemy.dialects.postgresql import insert

from wheelfarm_master.db.state import read_state, write_state
from wheelfarm_master.db.tables import activity, demand, downloads, job_counts, jobs, lookups, wheels
from wheelfarm_master.queue.job_types import Priority
from wheelfarm_master.queue.jobs import NewJob, promote_jobs
from wheelfarm_master.reports.activity import MINUTE, RECENT_DEMAND, unsummed_minutes
from wheelfarm_master.web.downloads.counts import is_recent, lock_usage

PROJECTS_IN_DEMAND = 1000
PROMOTED_RELEASES = 3
"""Only a project's newest releases move up, or one with thousands would hold up all the others."""

_STATE_KEY = "demand_day"


def most_wanted(connection: Connection) -> dict[int, int]:
    """The demand of the projects that are in demand, by their ids."""
    query = (
        select(demand.c.project_id, RECENT_DEMAND.label("requests"))
        .where(RECENT_DEMAND > 0)
        .order_by(RECENT_DEMAND.desc(), demand.c.project_id)
        .limit(PROJECTS_IN_DEMAND)
    )
    return {row.project_id: row.requests for row in connection.execute(query)}


def promote_projects(connection: Connection, project_ids: Collection[int]) -> None:
    """Take these projects' newest releases out of the backlog."""
    rows = connection.execute(
        select(*jobs.c["project_id", "release_id", "target", "turn"]).where(
            jobs.c.project_id.in_(project_ids),
            jobs.c.finished_at.is_(None),
            jobs.c.priority > Priority.FRESH.value,
            jobs.c.turn < PROMOTED_RELEASES,
        )
    )
    promote_jobs(connection, [NewJob(**row, priority=Priority.FRESH) for row in rows.mappings()])


def _recount(connection: Connection) -> None:
    connection.execute(delete(lookups).where(~is_recent(lookups.c.day)))
    downloaded = (
        select(wheels.c.project_id, func.sum(downloads.c.count).label("total"))
        .join_from(downloads, wheels)
        .where(is_recent(downloads.c.day))
        .group_by(wheels.c.project_id)
        .subquery()
    )
    asked = (
        select(lookups.c.project_id, func.sum(lookups.c.count).label("total"))
        .group_by(lookups.c.project_id)
        .subquery()
    )
    fresh = (
        select(
            demand.c.project_id,
            func.coalesce(downloaded.c.total, 0).label("downloads"),
            func.coalesce(asked.c.total, 0).label("lookups"),
        )
        .outerjoin_from(demand, downloaded, downloaded.c.project_id == demand.c.project_id)
        .outerjoin(asked, asked.c.project_id == demand.c.project_id)
        .subquery()
    )
    has_changed = or_(
        demand.c.recent_downloads != fresh.c.downloads, demand.c.recent_lookups != fresh.c.lookups
    )
    connection.execute(
        update(demand)
        .where(demand.c.project_id == fresh.c.project_id, has_changed)
        .values(recent_downloads=fresh.c.downloads, recent_lookups=fresh.c.lookups)
    )


def age_demand(connection: Connection) -> None:
    """Once a day, take the day that is no longer recent out of every project's demand."""
    today = datetime.now(UTC).date().isoformat()
    if read_state(connection, _STATE_KEY) != today:
        lock_usage(connection)
        _recount(connection)
        write_state(connection, _STATE_KEY, today)


_KEPT = timedelta(days=90)


def sample_activity(connection: Connection) -> None:
    now = datetime.now(UTC).replace(second=0, microsecond=0)
    # A build that ended in the minute before this one may not be committed yet.
    settled = now - 2 * MINUTE
    connection.execute(delete(activity).where(activity.c.minute < now - _KEPT))

    minutes = unsummed_minutes(now - _KEPT).subquery()
    builds = insert(activity).from_select(
        minutes.c.keys(), select(minutes).where(minutes.c.minute <= settled)
    )
    connection.execute(builds.on_conflict_do_nothing())

    queued = select(func.coalesce(func.sum(job_counts.c.jobs), 0)).where(
        job_counts.c.state.in_(["queued", "waiting"])
    )
    depth = insert(activity).values(minute=settled, queued=queued.scalar_subquery())
    deepest = func.greatest(activity.c.queued, depth.excluded.queued)
    connection.execute(depth.on_conflict_do_update(index_elements=["minute"], set_={"queued": deepest}))
