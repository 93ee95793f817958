"""Demand, which is a project's downloads and index requests of the last 30 days, and the charts' samples."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, text

from wheelfarm_master.db.state import read_state, write_state
from wheelfarm_master.queue.jobs import NewJob, Priority, promote_jobs
from wheelfarm_master.reports.activity import MINUTE, UNSUMMED_MINUTES
from wheelfarm_master.web.downloads.counts import RECENT_DAYS, lock_usage

PROJECTS_IN_DEMAND = 1000
PROMOTED_RELEASES = 3
"""Only a project's newest releases move up, or one with thousands would hold up all the others."""

_STATE_KEY = "demand_day"

_MOST_WANTED = text(f"""
    SELECT project_id, recent_downloads + recent_lookups AS demand FROM demand
    WHERE recent_downloads + recent_lookups > 0 ORDER BY 2 DESC, 1 LIMIT {PROJECTS_IN_DEMAND}
""")

_HELD_BACK = text(f"""
    SELECT project_id, release_id, target, turn FROM jobs
    WHERE project_id = ANY(:projects) AND finished_at IS NULL
      AND priority > {Priority.FRESH.value} AND turn < {PROMOTED_RELEASES}
""")

_RECOUNT = text(f"""
    DELETE FROM lookups WHERE day <= current_date - {RECENT_DAYS};
    UPDATE demand SET recent_downloads = fresh.downloads, recent_lookups = fresh.lookups
    FROM (
        SELECT project_id, coalesce(downloaded.count, 0) AS downloads, coalesce(asked.count, 0) AS lookups
        FROM demand
        LEFT JOIN (
            SELECT project_id, sum(count) AS count FROM downloads JOIN wheels ON wheels.id = wheel_id
            WHERE day > current_date - {RECENT_DAYS} GROUP BY 1
        ) AS downloaded USING (project_id)
        LEFT JOIN (SELECT project_id, sum(count) AS count FROM lookups GROUP BY 1) AS asked USING (project_id)
    ) AS fresh
    WHERE demand.project_id = fresh.project_id
      AND (recent_downloads, recent_lookups) <> (fresh.downloads, fresh.lookups)
""")


def most_wanted(connection: Connection) -> dict[int, int]:
    """The demand of the projects that are in demand, by their ids."""
    return {row.project_id: row.demand for row in connection.execute(_MOST_WANTED)}


def promote_projects(connection: Connection, project_ids: Collection[int]) -> None:
    """Take these projects' newest releases out of the backlog."""
    rows = connection.execute(_HELD_BACK, {"projects": list(project_ids)})
    promote_jobs(connection, [NewJob(**row, priority=Priority.FRESH) for row in rows.mappings()])


def age_demand(connection: Connection) -> None:
    """Once a day, take the day that is no longer recent out of every project's demand."""
    today = datetime.now(UTC).date().isoformat()
    if read_state(connection, _STATE_KEY) != today:
        lock_usage(connection)
        connection.execute(_RECOUNT)
        write_state(connection, _STATE_KEY, today)


_KEPT = timedelta(days=90)

_SAMPLE = text(f"""
    DELETE FROM activity WHERE minute < :start;
    INSERT INTO activity SELECT * FROM ({UNSUMMED_MINUTES}) AS minutes WHERE minute <= :settled
    ON CONFLICT DO NOTHING;
    INSERT INTO activity (minute, queued)
    SELECT :settled, coalesce(sum(jobs), 0) FROM job_counts WHERE state IN ('queued', 'waiting')
    ON CONFLICT (minute) DO UPDATE SET queued = greatest(activity.queued, excluded.queued)
""")


def sample_activity(connection: Connection) -> None:
    now = datetime.now(UTC).replace(second=0, microsecond=0)
    # A build that ended in the minute before this one may not be committed yet.
    connection.execute(_SAMPLE, {"start": now - _KEPT, "settled": now - 2 * MINUTE})
