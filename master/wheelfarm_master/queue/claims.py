"""Taking the next job from the queue, as a new attempt."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, select, text

from wheelfarm_common.index_pages.listing import ListedFile
from wheelfarm_common.model.builds import GivenWheel, Sdist
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.records import from_json
from wheelfarm_common.model.states import State
from wheelfarm_master.catalogue.listings import unpack_wheels
from wheelfarm_master.config.recipe_files import WrittenRecipe
from wheelfarm_master.db.prepared import Prepared
from wheelfarm_master.db.tables import attempts
from wheelfarm_master.queue.job_types import Audience, Kind, Origin, Priority, SkipCause
from wheelfarm_master.queue.learned_recipes import recipe_for
from wheelfarm_master.queue.transitions import Standing

BACKLOG_SHARE = 8
"""One claim in this many takes from the backlog ahead of fresh releases, so that it never starves."""


@frozen
class Capacity:
    """What a slave can take."""

    targets: tuple[str, ...]
    memory_mb: int


@frozen
class Job:
    id: int
    project_id: int | None
    """None, like `release_id`, for an own source that is not to be published."""
    release_id: int | None
    project: str
    version: str
    target: str
    standing: Standing
    audience: Audience
    min_memory_mb: int
    sdist: Sdist | None
    released: int | None
    recipe: WrittenRecipe | None
    """None when nobody has asked for a certain one, and it takes the operator's."""
    learned: Recipe
    refused_requirements: dict[str, str]
    forced: bool = False
    upstream_wheels: tuple[ListedFile, ...] = ()
    """Those of the same release, for any machine."""
    examine: GivenWheel | None = None
    companions: tuple[int, ...] = ()


@frozen
class Claim:
    attempt: int
    slave: str
    job: Job


# The claim is raw and prepared for the `dispatch` and `scale` benchmarks. The peek and the list of running
# claims share its parts, so that all three describe a job alike.
# One index probe for each target, whatever the length of the queue. The inner limit is for the planner, which
# would take an unknown one for a tenth of the table.
_NEXT = f"""
    SELECT head.id FROM unnest(CAST(:targets AS text[])) AS offered(target), LATERAL (
        SELECT * FROM (
            SELECT id, priority, turn FROM jobs
            WHERE state = 'queued' AND target = offered.target AND priority BETWEEN :first AND :last
              AND min_memory_mb <= :memory_mb AND coalesce(not_before <= now(), true)
            ORDER BY priority, turn, id LIMIT {BACKLOG_SHARE} {{locking}}
        ) AS front LIMIT :count
    ) AS head
    ORDER BY priority, turn, id LIMIT :count
"""

# A trial teaches the farm nothing, so it starts with the repairs of its project's last build.
_DESCRIBE = """
    SELECT job.*, coalesce(job.source, releases.sdist) AS sdist,
           coalesce(releases.version, job.own_version, '') AS release,
           coalesce(job.own_name, (SELECT name FROM projects WHERE id = job.project_id)) AS project,
           CAST(extract(epoch FROM CASE WHEN job.release_id IS NULL THEN job.created_at ELSE released_at END)
                AS bigint) AS released,
           (SELECT content FROM listings WHERE project_id = job.project_id) AS listing,
           coalesce(
               (SELECT report -> 'learned' FROM attempts
                WHERE job_id = job.id AND outcome = 'waiting' ORDER BY started_at DESC LIMIT 1),
               (SELECT report -> 'learned' FROM jobs JOIN attempts ON job_id = jobs.id AND outcome = 'built'
                WHERE job.project_id IS NULL AND jobs.own_name = nullif(job.own_name, '')
                  AND jobs.target = job.target AND jobs.kind = job.kind
                ORDER BY attempts.id + 0 DESC LIMIT 1)
           ) AS found_so_far,
           (SELECT json_build_array(version, recipe) FROM lessons
            WHERE project_id = job.project_id AND target = job.target
            ORDER BY version = releases.version DESC, learned_at DESC LIMIT 1) AS lesson,
           (SELECT json_object_agg(requirement, refusal) FROM needs
            WHERE job_id = job.id AND refusal IS NOT NULL) AS refused
    FROM job LEFT JOIN releases ON releases.id = job.release_id
"""

_COLUMNS = """
    jobs.id, project_id, release_id, own_name, own_version, target, state, skip_cause, kind, origin,
    audience, priority, retries, min_memory_mb, source, recipe, forced, examine, companions, created_at
"""

_CLAIM = Prepared(
    "claim_jobs",
    f"""
    WITH chosen AS (SELECT ARRAY({_NEXT.format(locking="FOR UPDATE SKIP LOCKED")}) AS ids), claimed AS (
        UPDATE jobs SET state = 'building', not_before = NULL,
            source = coalesce(source, (SELECT sdist FROM releases WHERE id = release_id))
        WHERE id = ANY(CAST((SELECT ids FROM chosen) AS bigint[])) RETURNING {_COLUMNS}
    ), attempt AS (
        INSERT INTO attempts (job_id, slave, instance)
        SELECT ids[place], (:slaves)[place], (:instances)[place]
        FROM chosen, generate_series(1, cardinality(ids)) AS place RETURNING id, job_id, slave
    ), job AS (
        SELECT claimed.*, attempt.id AS attempt, slave FROM claimed JOIN attempt ON job_id = claimed.id
    ) {_DESCRIBE}
    """,
    targets="text[]",
    memory_mb="int",
    first="smallint",
    last="smallint",
    count="int",
    slaves="text[]",
    instances="text[]",
)

_PEEK = text(f"WITH job AS (SELECT {_COLUMNS} FROM jobs WHERE id = ({_NEXT.format(locking='')})) {_DESCRIBE}")

_BY_ID = text(f"WITH job AS (SELECT {_COLUMNS} FROM jobs WHERE id = :id) {_DESCRIBE}")

_RUNNING = text(f"""
    WITH job AS (
        SELECT {_COLUMNS}, attempts.id AS attempt, slave, instance
        FROM attempts JOIN jobs ON jobs.id = job_id
        WHERE outcome = 'running' AND (slave = :slave OR attempts.id = ANY(CAST(:attempts AS bigint[])))
    ) {_DESCRIBE}
""")

_IN_ORDER = ((Priority.OPERATOR, Priority.BACKLOG),)
_BACKLOG_FIRST = (
    (Priority.OPERATOR, Priority.REQUIREMENT),
    (Priority.BACKLOG, Priority.BACKLOG),
    (Priority.FRESH, Priority.FRESH),
)


def claim_jobs(
    connection: Connection, instances: Mapping[str, str], capacity: Capacity, claims_so_far: int = 0
) -> list[Claim]:
    """A job each for the first few of these slaves of equal capacity, given by name with their instances.

    It stops at the backlog's turn, so only an empty answer means that no job is left for them.
    """
    before_backlog = BACKLOG_SHARE - 1 - claims_so_far % BACKLOG_SHARE
    takers = {"slaves": list(instances), "instances": list(instances.values())}
    count = min(len(instances), before_backlog or 1)
    for first, last in _IN_ORDER if before_backlog else _BACKLOG_FIRST:
        if rows := _CLAIM.run(connection, _bounds(capacity, first, last, count) | takers).all():
            return [Claim(row.attempt, row.slave, _job(row)) for row in rows]
    return []


def next_job(connection: Connection, capacity: Capacity) -> Job | None:
    """The job that a claim would take, left in the queue."""
    row = connection.execute(_PEEK, _bounds(capacity, *_IN_ORDER[0])).first()
    return _job(row) if row else None


def job_by_id(connection: Connection, job_id: int) -> Job:
    return _job(connection.execute(_BY_ID, {"id": job_id}).one())


def running_claims(
    connection: Connection, *, slave: str | None = None, attempt_ids: Sequence[int] = ()
) -> dict[int, tuple[Claim, str]]:
    """A slave's running attempts, or those with the given ids, each with the instance that took it."""
    rows = connection.execute(_RUNNING, {"slave": slave, "attempts": list(attempt_ids)})
    return {row.attempt: (Claim(row.attempt, row.slave, _job(row)), row.instance) for row in rows}


def running_attempts(connection: Connection) -> set[int]:
    return set(connection.scalars(select(attempts.c.id).filter_by(outcome="running")))


def _bounds(capacity: Capacity, first: Priority, last: Priority, count: int = 1) -> dict[str, object]:
    bounds = {"memory_mb": capacity.memory_mb, "first": int(first), "last": int(last), "count": count}
    return {"targets": list(capacity.targets), **bounds}


def _learned(row: Row[Any]) -> Recipe:
    """A job that waited for a build requirement goes on with the repairs that it had found."""
    if row.found_so_far is not None:
        return from_json(Recipe, row.found_so_far)
    if row.recipe and row.recipe.get("learned") is not None:
        return from_json(Recipe, row.recipe["learned"])
    taught_by, recipe = row.lesson or ("", {})
    return recipe_for(row.release, {taught_by: from_json(Recipe, recipe)})


def standing_of(row: Row[*tuple[Any, ...]]) -> Standing:
    """From a row of the jobs table."""
    cause = row.skip_cause and SkipCause(row.skip_cause)
    return Standing(
        State(row.state), Kind(row.kind), Origin(row.origin), Priority(row.priority), row.retries, cause
    )


def _job(row: Row[Any]) -> Job:
    return Job(
        id=row.id,
        project_id=row.project_id,
        release_id=row.release_id,
        project=row.project,
        version=row.release,
        target=row.target,
        standing=standing_of(row),
        audience=Audience(row.audience),
        min_memory_mb=row.min_memory_mb,
        sdist=row.sdist and from_json(Sdist, row.sdist),
        released=row.released and max(row.released, 0),
        recipe=row.recipe and from_json(WrittenRecipe, row.recipe),
        learned=_learned(row),
        refused_requirements=row.refused or {},
        forced=row.forced,
        examine=row.examine and from_json(GivenWheel, row.examine),
        upstream_wheels=unpack_wheels(row.listing, row.release),
        companions=tuple(row.companions),
    )
