"""What a change to the index means for the jobs: an import, a removal, and a name that becomes private."""

from collections.abc import Sequence

from sqlalchemy import Connection, exists, func, insert, select, update

from wheelfarm_common.model.states import State
from wheelfarm_master.db.tables import jobs, wheels
from wheelfarm_master.queue.decisions import end_open_jobs
from wheelfarm_master.queue.examinations import IMPORTED
from wheelfarm_master.queue.jobs import Priority

PRIVATE = "The name is private."

_HAS_WHEEL = exists().where(
    wheels.c.release_id == jobs.c.release_id, wheels.c.target == jobs.c.target, wheels.c.removed_at.is_(None)
)


def mark_imported(connection: Connection, project_id: int, release_id: int, target: str) -> int:
    """Make the release's newest job a built one, and give its id. Call it with the project locked."""
    place = {"release_id": release_id, "target": target}
    newest = connection.execute(select(jobs.c.id, jobs.c.state).filter_by(newest=True, **place)).first()
    if newest and newest.state == State.BUILT:
        return int(newest.id)
    if newest and end_open_jobs(connection, [newest.id], State.BUILT, IMPORTED):
        return int(newest.id)
    connection.execute(update(jobs).filter_by(newest=True, **place).values(newest=False))
    result = {"state": State.BUILT.value, "note": IMPORTED, "finished_at": func.now()}
    new = insert(jobs).values(project_id=project_id, priority=Priority.OPERATOR, **place, **result)
    return int(connection.execute(new.returning(jobs.c.id)).scalar_one())


def mark_removed(connection: Connection, release_ids: Sequence[int]) -> None:
    """A built job whose wheels have all been removed counts as skipped."""
    built = (jobs.c.release_id.in_(release_ids), jobs.c.newest, jobs.c.state == State.BUILT.value)
    connection.execute(
        update(jobs).where(*built, ~_HAS_WHEEL).values(state=State.SKIPPED.value, note="removed")
    )


def drop_upstream_jobs(connection: Connection, project_id: int) -> None:
    """Skip every job of a project but those whose result is one of the operator's own wheels."""
    newest = (jobs.c.project_id == project_id, jobs.c.newest)
    open_jobs = connection.scalars(select(jobs.c.id).where(*newest, jobs.c.finished_at.is_(None))).all()
    end_open_jobs(connection, open_jobs, State.SKIPPED, PRIVATE)
    is_own = (jobs.c.state == State.BUILT.value) & _HAS_WHEEL.where(~wheels.c.from_upstream)
    change = update(jobs).where(*newest, jobs.c.state != State.SKIPPED.value, ~is_own)
    connection.execute(change.values(state=State.SKIPPED.value, note=PRIVATE, reason=None, diagnosis=None))


def restore_upstream_jobs(connection: Connection, project_id: int) -> None:
    """Undo that for the builds that have wheels. The others are queued when someone asks for them."""
    dropped = update(jobs).where(jobs.c.project_id == project_id, jobs.c.newest, jobs.c.note == PRIVATE)
    connection.execute(dropped.where(_HAS_WHEEL).values(state=State.BUILT.value, note=None))


def count_just_queued(connection: Connection, project_id: int) -> int:
    """The project's jobs that this transaction has queued. now() is the time at which it began."""
    mine = (jobs.c.project_id == project_id, jobs.c.created_at == func.now())
    return connection.execute(
        select(func.count()).where(*mine, jobs.c.state == State.QUEUED.value)
    ).scalar_one()
