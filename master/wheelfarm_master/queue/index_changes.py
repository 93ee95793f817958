"""What a change to the index means for the jobs: a removal, and a name that becomes private or public."""

from sqlalchemy import ColumnElement, Connection, exists, func, select

from wheelfarm_common.model.states import State
from wheelfarm_master.db.tables import jobs
from wheelfarm_master.queue.attempts import apply_event
from wheelfarm_master.queue.job_types import Origin, SkipCause
from wheelfarm_master.queue.results import IS_JOBS_WHEEL
from wheelfarm_master.queue.transitions import Event, Restored, Stopped, Withdrawn

_PRIVATE = "The name is private."
_HAS_WHEEL = exists().where(IS_JOBS_WHEEL)


def _apply(connection: Connection, event: Event, *conditions: ColumnElement[bool]) -> None:
    apply_event(connection, connection.scalars(select(jobs.c.id).where(*conditions)).all(), event)


def mark_removed(connection: Connection, project_id: int) -> None:
    """A job whose wheels have all been removed counts as skipped."""
    has_published = func.cardinality(jobs.c.filenames) > 0
    removal = Withdrawn(SkipCause.REMOVED, "removed")
    _apply(connection, removal, jobs.c.project_id == project_id, has_published, ~_HAS_WHEEL)


def drop_upstream_jobs(connection: Connection, project_id: int) -> None:
    """Skip a project's jobs for upstream's releases. An imported wheel's examination might build one too."""
    of_project = jobs.c.project_id == project_id
    matters = jobs.c.newest | jobs.c.finished_at.is_(None) | (jobs.c.state == State.BUILT.value)
    is_upstreams, is_import = (jobs.c.origin == each.value for each in (Origin.UPSTREAM, Origin.IMPORT))
    _apply(connection, Withdrawn(SkipCause.PRIVATE, _PRIVATE), of_project, is_upstreams, matters)
    _apply(connection, Stopped(SkipCause.PRIVATE, _PRIVATE), of_project, is_import)


def restore_upstream_jobs(connection: Connection, project_id: int) -> None:
    """Undo that for the builds that have wheels. The others are queued when someone asks for them."""
    _apply(connection, Restored(SkipCause.PRIVATE, State.BUILT), jobs.c.project_id == project_id, _HAS_WHEEL)


def count_just_queued(connection: Connection, project_id: int) -> int:
    """The project's jobs that this transaction has queued. now() is the time at which it began."""
    mine = (jobs.c.project_id == project_id, jobs.c.created_at == func.now())
    return connection.execute(
        select(func.count()).where(*mine, jobs.c.state == State.QUEUED.value)
    ).scalar_one()
