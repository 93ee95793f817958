"""Putting jobs into the queue, and keeping their counts."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace

from sqlalchemy import Connection, case, delete, func, insert, or_, select, text, tuple_, update

from wheelfarm_common.model.builds import Diagnosis, Sdist, Snapshot
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.catalogue.releases import lock_projects
from wheelfarm_master.config.recipe_files import WrittenRecipe
from wheelfarm_master.db.batches import json_rows
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.db.tables import job_counts, jobs
from wheelfarm_master.queue.job_types import Audience, Kind, Origin, Priority


@frozen
class NewJob:
    project_id: int | None
    """None, like `release_id`, for an own source that is not to be published."""
    release_id: int | None
    target: str
    priority: Priority
    state: State = State.QUEUED
    """QUEUED, UPSTREAM when upstream's wheel will do, or FAILED when there is no sdist to build."""
    turn: int = 0
    """Its place among its project's jobs, newest release first."""
    forced: bool = False
    kind: Kind = Kind.BUILD
    origin: Origin = Origin.UPSTREAM
    audience: Audience = Audience.EVERYONE
    source: Sdist | None = None
    """Like `recipe`, None for whichever the farm has when a slave claims the job."""
    recipe: WrittenRecipe | None = None
    own_name: str | None = None
    own_version: str | None = None
    filenames: tuple[str, ...] = ()

    @property
    def recipe_digest(self) -> str:
        return self.recipe.digest if self.recipe else ""

    def for_own_source(self, name: str, version: str | None, snapshot: Snapshot) -> "NewJob":
        source = snapshot.as_sdist()
        return replace(
            self, state=State.QUEUED, origin=Origin.OWN, source=source, own_name=name, own_version=version
        )

    def for_wheels(self, filenames: tuple[str, ...]) -> "NewJob":
        """The job whose result is wheels that are on the index already."""
        imported = NewJob(self.project_id, self.release_id, self.target, self.priority, State.BUILT)
        return replace(
            imported, origin=Origin.IMPORT, audience=self.audience, recipe=self.recipe, filenames=filenames
        )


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
_INSERT = text(f"""
    INSERT INTO jobs (project_id, release_id, target, priority, turn, forced, origin, audience, source,
                      recipe, recipe_digest, own_name, own_version, filenames, kind, newest,
                      min_memory_mb, state, skip_cause, note, reason, diagnosis, finished_at)
    SELECT new.project_id, new.release_id, new.target, priority, turn, forced, origin, audience, source,
           new.recipe, recipe_digest, own_name, own_version, filenames,
           CASE WHEN state IN ('upstream', 'built') THEN 'examine' ELSE kind END,
           audience = {Audience.EVERYONE},
           least(coalesce(lessons.min_memory_mb, 0), (SELECT max(memory_mb) FROM slaves WHERE NOT revoked)),
           CASE WHEN skip.reason IS NULL THEN state ELSE 'skipped' END,
           CASE WHEN skip.reason IS NOT NULL THEN 'rule' END,
           skip.reason,
           CASE WHEN state = 'failed' THEN 'no-sdist' END,
           CASE WHEN state = 'failed'
                THEN CAST(CASE WHEN forced THEN :no_sdist_to_force ELSE :no_sdist END AS jsonb) END,
           CASE WHEN state <> 'queued' OR skip.reason IS NOT NULL THEN now() END
    FROM json_to_recordset(:new) AS new(
        project_id bigint, release_id bigint, target text, priority int, turn int, forced boolean, state text,
        kind text, origin text, audience int, source jsonb, recipe jsonb, recipe_digest text,
        own_name text, own_version text, filenames text[]
    )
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
    RETURNING id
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
    rows = [vars(job) | {"recipe_digest": job.recipe_digest} for job in new]
    return {"new": json.dumps(rows, default=to_json)}


def add_jobs(connection: Connection, new: Sequence[NewJob]) -> list[int]:
    """Add those whose release has no job yet for the target, and give their ids. Skips are honoured."""
    if not new:
        return []
    added = list(connection.scalars(_INSERT, _rows(new) | _NO_SDIST_TEXTS))
    if added:
        announce(connection, Channel.QUEUE)
    return added


def renew_jobs(connection: Connection, new: Sequence[NewJob]) -> None:
    """Like `add_jobs`, but a finished job gives way to the new one. An open job stays, and is promoted."""
    if not new:
        return
    # This comes first, since it locks the projects.
    promote_jobs(connection, new)
    connection.execute(_RETIRE, _rows(new))
    add_jobs(connection, new)


def promote_jobs(connection: Connection, wanted: Sequence[NewJob]) -> None:
    """Move the open jobs of these releases up to the given priority. None moves down."""
    if not wanted:
        return
    lock_projects(connection, (job.project_id for job in wanted if job.project_id))
    if connection.execute(_PROMOTE, _rows(wanted)).rowcount:
        announce(connection, Channel.QUEUE)


def record_recipe(connection: Connection, job_id: int, recipe: WrittenRecipe) -> None:
    change = update(jobs).filter_by(id=job_id)
    connection.execute(change.values(recipe=to_json(recipe), recipe_digest=recipe.digest))


def record_filenames(connection: Connection, job_id: int, filenames: Sequence[str]) -> None:
    connection.execute(update(jobs).filter_by(id=job_id).values(filenames=filenames, unpublished=None))


def is_being_built(connection: Connection, release_id: int, target: str) -> bool:
    newest = select(jobs.c.id).filter_by(release_id=release_id, target=target, newest=True)
    return connection.scalar(newest.filter_by(kind=Kind.BUILD.value, finished_at=None)) is not None


def open_jobs_snapshots(connection: Connection) -> set[str]:
    """The hashes of the own sources that are yet to be built."""
    sha256 = jobs.c.source["snapshot"]["sha256"].astext
    return set(
        connection.scalars(select(sha256).where(jobs.c.own_name.is_not(None), jobs.c.finished_at.is_(None)))
    )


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
