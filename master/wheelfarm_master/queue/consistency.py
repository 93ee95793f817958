"""The queue's invariants that span tables, which no constraint can hold, and their repairs.

Each is tested in one statement, which sees one moment of a busy farm. A repair tests its condition again.
"""

from enum import Enum, auto

from sqlalchemy import Connection, exists, func, insert, select, union_all

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import State
from wheelfarm_master.db.locks import Lock, lock_until_commit
from wheelfarm_master.db.tables import attempts, job_counts, jobs, wheels
from wheelfarm_master.queue.attempts import apply_event, cancel_attempts
from wheelfarm_master.queue.decisions import requeue
from wheelfarm_master.queue.job_types import Priority
from wheelfarm_master.queue.results import NAME, NAMED_JOBS, VERSION
from wheelfarm_master.queue.transitions import Returned


class Fault(Enum):
    NO_RUNNING_ATTEMPT = auto()
    STRAY_ATTEMPT = auto()
    NO_WHEEL = auto()


_IS_BUILDING = jobs.c.state == State.BUILDING.value
_IS_RUNNING = jobs.c.id.in_(select(attempts.c.job_id).filter_by(outcome="running"))
_HAS_WHEEL = exists().where(
    wheels.c.release_id == jobs.c.release_id, wheels.c.target == jobs.c.target, wheels.c.removed_at.is_(None)
)
_CONDITIONS = {
    Fault.NO_RUNNING_ATTEMPT: _IS_BUILDING & ~_IS_RUNNING,
    Fault.STRAY_ATTEMPT: ~_IS_BUILDING & _IS_RUNNING,
    Fault.NO_WHEEL: (jobs.c.state == State.BUILT.value) & jobs.c.newest & ~_HAS_WHEEL,
}


@frozen
class FaultyJob:
    id: int
    name: str
    version: str
    target: str
    state: str


def faulty_jobs(connection: Connection, fault: Fault) -> list[FaultyJob]:
    query = select(jobs.c.id, NAME, VERSION, jobs.c.target, jobs.c.state).select_from(NAMED_JOBS)
    return [
        FaultyJob(*row) for row in connection.execute(query.where(_CONDITIONS[fault]).order_by(jobs.c.id))
    ]


def repair_job(connection: Connection, job_id: int, fault: Fault) -> None:
    job = select(jobs.c.id).filter_by(id=job_id)
    connection.execute(job.with_for_update(key_share=True))
    if connection.scalar(job.where(_CONDITIONS[fault])) is None:
        return
    match fault:
        case Fault.NO_RUNNING_ATTEMPT:
            apply_event(connection, [job_id], Returned())
        case Fault.STRAY_ATTEMPT:
            cancel_attempts(connection, [job_id])
        case Fault.NO_WHEEL:
            requeue(connection, [job_id], Priority.FRESH)


_SIDES = union_all(
    select(
        jobs.c.target,
        jobs.c.state,
        func.coalesce(jobs.c.reason, "").label("reason"),
        func.count().label("jobs"),
    )
    .where(jobs.c.newest | jobs.c.finished_at.is_(None))
    .group_by(*jobs.c["target", "state", "reason"]),
    select(*job_counts.c["target", "state", "reason"], -job_counts.c.jobs),
).subquery()
_KEY = _SIDES.c["target", "state", "reason"]
_UNCOUNTED = (
    select(*_KEY, func.sum(_SIDES.c.jobs).label("jobs")).group_by(*_KEY).having(func.sum(_SIDES.c.jobs) != 0)
)


def count_errors(connection: Connection) -> list[tuple[str, str, int]]:
    """Each target and state whose stored count is wrong, with the amount by which it is too high."""
    rows = connection.execute(_UNCOUNTED.order_by(*_KEY))
    return [(row.target, row.state, -int(row.jobs)) for row in rows]


def recount(connection: Connection) -> None:
    """Append the difference, which is right whatever the triggers append meanwhile."""
    lock_until_commit(connection, Lock.RECOUNT)
    connection.execute(insert(job_counts).from_select(list(job_counts.c), _UNCOUNTED))
