"""Putting jobs into the queue, and keeping their counts."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum

from sqlalchemy import Connection, text, update

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.catalogue.locks import lock_projects
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.db.tables import jobs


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

_INSERT = text("""
    INSERT INTO jobs (project_id, release_id, target, priority, turn, forced, min_memory_mb,
                      state, note, reason, diagnosis, finished_at)
    SELECT new.project_id, new.release_id, new.target, priority, turn, forced,
           least(coalesce(lessons.min_memory_mb, 0), (SELECT max(memory_mb) FROM slaves WHERE NOT revoked)),
           CASE WHEN skip.reason IS NULL THEN state ELSE 'skipped' END,
           skip.reason,
           CASE WHEN state = 'failed' THEN 'no-sdist' END,
           CASE WHEN state = 'failed' THEN CAST(:no_sdist AS jsonb) END,
           CASE WHEN state <> 'queued' OR skip.reason IS NOT NULL THEN now() END
    FROM json_to_recordset(:jobs) AS new(project_id bigint, release_id bigint, target text,
                                         priority int, turn int, forced boolean, state text)
    LEFT JOIN lessons ON (lessons.project_id, lessons.target) = (new.project_id, new.target)
    LEFT JOIN LATERAL (
        SELECT reason FROM skips
        WHERE new.state = 'queued' AND skips.project_id = new.project_id
          AND coalesce(skips.release_id = new.release_id, true) AND coalesce(skips.target = new.target, true)
        ORDER BY id DESC LIMIT 1
    ) AS skip ON true
    ON CONFLICT (release_id, target) WHERE newest DO NOTHING
""")

_RETIRE = text("""
    UPDATE jobs SET newest = false
    FROM json_to_recordset(:jobs) AS new(release_id bigint, target text)
    WHERE (jobs.release_id, jobs.target) = (new.release_id, new.target) AND newest AND finished_at IS NOT NULL
""")

# An operator who asks again also lifts a delay, and the demands of a recipe that may have changed since.
_PROMOTE = text(f"""
    UPDATE jobs SET priority = new.priority, turn = new.turn, not_before = NULL,
        min_memory_mb = CASE WHEN new.priority = {Priority.OPERATOR} THEN 0 ELSE min_memory_mb END,
        features = CASE WHEN new.priority = {Priority.OPERATOR} THEN '{{}}' ELSE features END
    FROM json_to_recordset(:jobs) AS new(release_id bigint, target text, priority int, turn int)
    WHERE (jobs.release_id, jobs.target) = (new.release_id, new.target) AND newest
      AND finished_at IS NULL AND (jobs.priority > new.priority OR new.priority = {Priority.OPERATOR})
""")


def _rows(new: Sequence[NewJob]) -> dict[str, str]:
    return {"jobs": json.dumps([vars(job) for job in new])}


def add_jobs(connection: Connection, new: Sequence[NewJob]) -> int:
    """Add those whose release has no job yet for the target, and count them. Skips are honoured."""
    if not new:
        return 0
    added = connection.execute(_INSERT, _rows(new) | {"no_sdist": json.dumps(to_json(NO_SDIST))}).rowcount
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


def record_features(connection: Connection, job_id: int, features: Collection[str]) -> None:
    """From now on, claims pass the job over for a slave that lacks one of these."""
    connection.execute(update(jobs).filter_by(id=job_id).values(features=sorted(features)))


def record_recipe(connection: Connection, job_id: int, digest: str) -> None:
    connection.execute(update(jobs).filter_by(id=job_id).values(recipe_digest=digest))


_FOLD = text("""
    WITH changes AS (
        DELETE FROM job_counts
        WHERE (SELECT count(*) > count(DISTINCT (target, state, reason)) FROM job_counts) RETURNING *
    )
    INSERT INTO job_counts
    SELECT target, state, reason, sum(jobs) FROM changes GROUP BY 1, 2, 3 HAVING sum(jobs) <> 0
""")


def fold_counts(connection: Connection) -> None:
    connection.execute(_FOLD)
