"""The queue's invariants that span tables, which no constraint can hold.

Each is one statement, and so sees one moment of a busy farm. Each repair tests its condition again.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from sqlalchemy import Connection, text

from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.farm import Farm
from wheelfarm_master.operations.checking.problem import Kind, Problem
from wheelfarm_master.queue.decisions import requeue
from wheelfarm_master.queue.jobs import Priority

_COUNTS_LOCK = 0x77660010
_RUNNING = "SELECT job_id FROM attempts WHERE outcome = 'running'"

_COUNT_ERRORS = """
    SELECT target, state, reason, sum(jobs) AS jobs FROM (
        SELECT target, state, coalesce(reason, '') AS reason, count(*) AS jobs
        FROM jobs WHERE newest GROUP BY 1, 2, 3
        UNION ALL SELECT target, state, reason, -jobs FROM job_counts
    ) AS sides GROUP BY 1, 2, 3 HAVING sum(jobs) <> 0
"""


def _queue_again(connection: Connection, job: int) -> None:
    connection.execute(text("UPDATE jobs SET state = 'queued' WHERE id = :job"), {"job": job})
    announce(connection, Channel.QUEUE)


def _cancel_attempt(connection: Connection, job: int) -> None:
    cancel = """UPDATE attempts SET outcome = 'cancelled', finished_at = now(), stage = NULL
                WHERE job_id = :job AND outcome = 'running'"""
    connection.execute(text(cancel), {"job": job})
    announce(connection, Channel.CONTROL)


def _build_again(connection: Connection, job: int) -> None:
    requeue(connection, [job], Priority.FRESH)


@dataclass(frozen=True)
class _Breach:
    kind: Kind
    condition: str
    complaint: str
    remedy: str
    repair: Callable[[Connection, int], None]


_BREACHES = (
    _Breach(
        Kind.JOB_WITHOUT_ATTEMPT,
        f"jobs.state = 'building' AND jobs.id NOT IN ({_RUNNING})",
        "but has no running attempt",
        "Put it back in the queue.",
        _queue_again,
    ),
    _Breach(
        Kind.ATTEMPT_WITHOUT_JOB,
        f"jobs.state <> 'building' AND jobs.id IN ({_RUNNING})",
        "but has a running attempt",
        "Cancel the attempt.",
        _cancel_attempt,
    ),
    _Breach(
        Kind.JOB_WITHOUT_WHEEL,
        """jobs.state = 'built' AND jobs.newest AND NOT EXISTS (
            SELECT FROM wheels WHERE (release_id, target) = (jobs.release_id, jobs.target)
                                 AND removed_at IS NULL)""",
        "but has no wheel",
        "Build it again.",
        _build_again,
    ),
)


def queue_problems(farm: Farm) -> Iterator[Problem]:
    for breach in _BREACHES:
        query = f"""
            SELECT jobs.id, name, version, target, state FROM jobs
            JOIN projects ON projects.id = jobs.project_id JOIN releases ON releases.id = jobs.release_id
            WHERE {breach.condition} ORDER BY jobs.id
        """
        with farm.database.connect() as connection:
            found = connection.execute(text(query)).all()
        for job in found:
            description = f"{job.name} {job.version} ({job.target}) is {job.state}, {breach.complaint}"
            mend = functools.partial(_repair, farm, breach, job.id)
            yield Problem(breach.kind, description, breach.remedy, mend)
    with farm.database.connect() as connection:
        errors = connection.execute(text(f"{_COUNT_ERRORS} ORDER BY 1, 2, 3")).all()
    if errors:
        wrong = ", ".join(f"{row.state} on {row.target} by {-row.jobs:+}" for row in errors)
        mend = functools.partial(_recount, farm)
        yield Problem(Kind.WRONG_COUNTS, f"The counts of jobs are off: {wrong}", "Count them again.", mend)


def _repair(farm: Farm, breach: _Breach, job: int) -> None:
    with farm.database.begin() as connection:
        connection.execute(text("SELECT FROM jobs WHERE id = :job FOR NO KEY UPDATE"), {"job": job})
        still = text(f"SELECT true FROM jobs WHERE jobs.id = :job AND {breach.condition}")
        if connection.scalar(still, {"job": job}):
            breach.repair(connection, job)


def _recount(farm: Farm) -> None:
    """Append the difference, which is right whatever the triggers append meanwhile."""
    with farm.database.begin() as connection:
        connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _COUNTS_LOCK})
        connection.execute(text(f"INSERT INTO job_counts {_COUNT_ERRORS}"))
