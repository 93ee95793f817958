"""Short lists of jobs from across the farm: those running, those next, and those just ended."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, text

from wheelfarm_common.model.states import Reason, State


@dataclass(frozen=True)
class JobLine:
    id: int
    name: str
    version: str
    target: str
    state: State
    reason: Reason | None
    summary: str | None
    """Of its diagnosis."""
    priority: int
    created_at: datetime
    finished_at: datetime | None
    slave: str | None
    stage: str | None
    started_at: datetime | None
    """Of its newest attempt, like `slave` and `stage`."""

    @property
    def spec(self) -> str:
        return f"{self.name}=={self.version}"


def _lines(connection: Connection, chosen: str, order: str, **values: object) -> list[JobLine]:
    query = text(f"""
        SELECT job.id, name, version, target, state, reason, diagnosis->>'summary' AS summary, priority,
               created_at, finished_at, slave, stage, started_at
        FROM ({chosen}) AS job
        JOIN projects ON projects.id = job.project_id
        JOIN releases ON releases.id = job.release_id
        LEFT JOIN LATERAL (
            SELECT slave, stage, started_at FROM attempts WHERE job_id = job.id
            ORDER BY started_at DESC LIMIT 1
        ) AS attempt ON true
        ORDER BY {order}
    """)
    return [
        JobLine(**{**row, "state": State(row["state"]), "reason": row["reason"] and Reason(row["reason"])})
        for row in connection.execute(query, values).mappings()
    ]


def running_jobs(connection: Connection) -> list[JobLine]:
    return _lines(connection, "SELECT * FROM jobs WHERE state = 'building'", "started_at")


def waiting_jobs(connection: Connection, limit: int) -> list[JobLine]:
    return _lines(
        connection, "SELECT * FROM jobs WHERE state = 'waiting' LIMIT :limit", "job.id", limit=limit
    )


def next_jobs(connection: Connection, targets: Collection[str], limit: int) -> list[JobLine]:
    chosen = """
        SELECT head.* FROM unnest(CAST(:targets AS text[])) AS wanted, LATERAL (
            SELECT * FROM jobs WHERE state = 'queued' AND target = wanted
            ORDER BY priority, turn, id LIMIT :limit
        ) AS head
        ORDER BY priority, turn, id LIMIT :limit
    """
    return _lines(connection, chosen, "priority, turn, job.id", targets=list(targets), limit=limit)


def recent_builds(connection: Connection, limit: int, *, only_failed: bool = False) -> list[JobLine]:
    """Newest first. Failures are sought among the last 2,000 builds."""
    chosen = """
        SELECT jobs.* FROM (
            SELECT job_id FROM (
                SELECT job_id, outcome FROM attempts WHERE outcome IN ('built', 'failed')
                ORDER BY finished_at DESC LIMIT 2000
            ) AS recent
            WHERE outcome = 'failed' OR NOT :only_failed LIMIT :limit
        ) AS ended
        JOIN jobs ON jobs.id = job_id
    """
    return _lines(connection, chosen, "finished_at DESC", limit=limit, only_failed=only_failed)
