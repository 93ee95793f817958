"""Putting jobs into the queue, and keeping their counts."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum

from sqlalchemy import Connection, case, delete, func, insert, or_, select, text, tuple_, update

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.catalogue.releases import lock_projects
from wheelfarm_master.db.batches import json_rows
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.db.tables import job_counts, jobs, projects


class Priority(IntEnum):
    """The lowest goes first."""

    OPERATOR = 0
    REQUIREMENT = 1
    FRESH = 2
    """New releases, and projects in demand."""
    BACKLOG = 3


@dataclass(frozen=True)
class NewJob:
    project_id: int
    release_id: int
    target: str
    priority: Priority
    state: State = State.QUEUED
    """QUEUED, UPSTREAM when upstream's wheel will do, or FAILED when there is no sdist to build."""
    turn: int = 0
    """Its place among its project's jobs, newest release first."""
    forced: bool = False


NO_SDIST = Diagnosis(
    Reason.NO_SDIST,
    "Upstream has neither a source distribution of this release nor a wheel that the target can install.",
    "Choose another release, or ask the project to publish an sdist.",
)
NO_SDIST_TO_FORCE = Diagnosis(
    Reason.NO_SDIST,
    "Upstream has no source distribution of this release, so the farm can't build it.",
    "Leave out --force to take upstream's wheel where the target has one, or choose another release.",
)

# Raw for the `scale` benchmark, where a first sync adds millions of jobs.
_INSERT = text("""
    INSERT INTO jobs (project_id, release_id, target, priority, turn, forced, min_memory_mb,
                      state, note, reason, diagnosis, finished_at)
    SELECT new.project_id, new.release_id, new.target, priority, turn, forced,
           least(coalesce(lessons.min_memory_mb, 0), (SELECT max(memory_mb) FROM slaves WHERE NOT revoked)),
           CASE WHEN skip.reason IS NULL THEN state ELSE 'skipped' END,
           skip.reason,
           CASE WHEN state = 'failed' THEN 'no-sdist' END,
           CASE WHEN state = 'failed'
                THEN CAST(CASE WHEN forced THEN :no_sdist_to_force ELSE :no_sdist END AS jsonb) END,
           CASE WHEN state <> 'queued' OR skip.reason IS NOT NULL THEN now() END
    FROM json_to_recordset(:new) AS new(project_id bigint, release_id bigint, target text,
                                         priority int, turn int, forced boolean, state text)
    LEFT JOIN LATERAL (
        SELECT min_memory_mb FROM lessons
        WHERE (lessons.project_id, lessons.target) = (new.project_id, new.target)
        ORDER BY min_memory_mb DESC LIMIT 1
    ) AS lessons ON true
    LEFT JOIN LATERAL (
        SELECT reason FROM skips
        WHERE new.state = 'queued' AND skips.project_id = new.project_id
          AND coalesce(skips.release_id = new.release_id, true) AND coalesce(skips.target = new.target, true)
        ORDER BY id DESC LIMIT 1
    ) AS skip ON true
    ON CONFLICT (release_id, target) WHERE newest DO NOTHING
""")

_NO_SDIST_TEXTS = {
    "no_sdist": json.dumps(to_json(NO_SDIST)),
    "no_sdist_to_force": json.dumps(to_json(NO_SDIST_TO_FORCE)),
}

_NEW = json_rows("new", *jobs.c["release_id", "target", "priority", "turn"])
_NEWEST = update(jobs).where(
    jobs.c.release_id == _NEW.c.release_id, jobs.c.target == _NEW.c.target, jobs.c.newest
)

_RETIRE = _NEWEST.where(jobs.c.finished_at.is_not(None)).values(newest=False)

# An operator who asks again also lifts a delay, and the demands of a recipe that may have changed since.
_BY_OPERATOR = _NEW.c.priority == Priority.OPERATOR.value
_PROMOTE = _NEWEST.where(
    jobs.c.finished_at.is_(None), or_(jobs.c.priority > _NEW.c.priority, _BY_OPERATOR)
).values(
    priority=_NEW.c.priority,
    turn=_NEW.c.turn,
    not_before=None,
    min_memory_mb=case((_BY_OPERATOR, 0), else_=jobs.c.min_memory_mb),
)


def _rows(new: Sequence[NewJob]) -> dict[str, str]:
    return {"new": json.dumps([vars(job) for job in new])}


def add_jobs(connection: Connection, new: Sequence[NewJob]) -> int:
    """Add those whose release has no job yet for the target, and count them. Skips are honoured."""
    if not new:
        return 0
    added = connection.execute(_INSERT, _rows(new) | _NO_SDIST_TEXTS).rowcount
    if added:
        announce(connection, Channel.QUEUE)
    return added


def renew_jobs(connection: Connection, new: Sequence[NewJob]) -> int:
    """Like `add_jobs`, but a finished job gives way to the new one. An open job stays, and is promoted."""
    if not new:
        return 0
    # This comes first, since it locks the projects.
    promote_jobs(connection, new)
    connection.execute(_RETIRE, _rows(new))
    return add_jobs(connection, new)


def promote_jobs(connection: Connection, wanted: Sequence[NewJob]) -> None:
    """Move the open jobs of these releases up to the given priority. None moves down."""
    if not wanted:
        return
    lock_projects(connection, (job.project_id for job in wanted))
    if connection.execute(_PROMOTE, _rows(wanted)).rowcount:
        announce(connection, Channel.QUEUE)


def return_to_queue(connection: Connection, job_id: int) -> None:
    """For an open job that has no running attempt."""
    connection.execute(update(jobs).filter_by(id=job_id).values(state=State.QUEUED.value))
    announce(connection, Channel.QUEUE)


def record_recipe(connection: Connection, job_id: int, digest: str) -> None:
    connection.execute(update(jobs).filter_by(id=job_id).values(recipe_digest=digest))


def least_memory_needed(connection: Connection, targets: Collection[str]) -> int | None:
    """The least that any urgent queued job of these targets needs. None while a job is building."""
    building = select(jobs.c.id).filter_by(state=State.BUILDING.value).correlate(None)
    urgent = (jobs.c.target.in_(targets), jobs.c.priority <= Priority.REQUIREMENT.value)
    query = select(func.min(jobs.c.min_memory_mb)).filter_by(state=State.QUEUED.value)
    least: int | None = connection.scalar(query.where(*urgent, ~building.exists()))
    return least


_COUNT_KEY = job_counts.c["target", "state", "reason"]
_HAS_REPEATS = select(func.count() > func.count(tuple_(*_COUNT_KEY).distinct())).correlate(None)
_CHANGES = delete(job_counts).where(_HAS_REPEATS.scalar_subquery()).returning(job_counts).cte()
_FOLD = insert(job_counts).from_select(
    list(job_counts.c),
    select(*_CHANGES.c["target", "state", "reason"], func.sum(_CHANGES.c.jobs))
    .group_by(*_CHANGES.c["target", "state", "reason"])
    .having(func.sum(_CHANGES.c.jobs) != 0),
)


def fold_counts(connection: Connection) -> None:
    """Replace the changes that the triggers have appended to `job_counts` with their sums."""
    connection.execute(_FOLD)


def hold_open_jobs(connection: Connection, name: str) -> None:
    """Keep a locked project's jobs from being claimed until this transaction ends."""
    project = select(projects.c.id).filter_by(name=name).scalar_subquery()
    held = select(jobs.c.id).where(jobs.c.project_id == project, jobs.c.finished_at.is_(None))
    connection.execute(held.order_by(jobs.c.id).with_for_update(key_share=True))
