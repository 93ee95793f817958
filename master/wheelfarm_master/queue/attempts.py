"""Writing a transition to a job and its running attempt. A repeat finds that ended, and does nothing."""

import json
from collections.abc import Sequence

from sqlalchemy import Connection, func, select, update

from wheelfarm_common.model.builds import BuildReport
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.states import State
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.db.prepared import Prepared
from wheelfarm_master.db.tables import attempts, jobs
from wheelfarm_master.queue.claims import Claim, Job, standing_of
from wheelfarm_master.queue.job_types import Audience
from wheelfarm_master.queue.learned_recipes import remember_recipe
from wheelfarm_master.queue.transitions import Event, Standing, Succeeded, Transition, transition

# These run for every build, and are raw and prepared for the `dispatch` benchmark.
_JOB_COLUMNS = """
    state = :state, reason = :reason, diagnosis = :diagnosis, skip_cause = :skip_cause, note = :note,
    kind = coalesce(:kind, kind), origin = coalesce(:origin, origin), retries = retries + :retries,
    min_memory_mb = greatest(min_memory_mb, :min_memory_mb),
    examine = CASE WHEN NOT :is_unexamined THEN examine END,
    not_before = CASE WHEN :delay > 0 THEN now() + make_interval(secs => :delay) END,
    finished_at = CASE WHEN :final THEN coalesce(finished_at, now()) END
"""
_JOB_TYPES = dict.fromkeys(("state", "reason", "skip_cause", "note", "kind", "origin"), "text")
_JOB_TYPES |= dict.fromkeys(("retries", "min_memory_mb", "delay"), "int")
_JOB_TYPES |= {"job": "bigint", "diagnosis": "jsonb", "is_unexamined": "boolean", "final": "boolean"}

_CHANGE = Prepared("change_job", f"UPDATE jobs SET {_JOB_COLUMNS} WHERE id = :job", **_JOB_TYPES)

# The job is locked before its attempt, here and wherever both change.
_END = Prepared(
    "end_attempt",
    f"""
    WITH job AS (SELECT id FROM jobs WHERE id = :job FOR NO KEY UPDATE),
    ended AS (
        UPDATE attempts
        SET outcome = :outcome, finished_at = now(), report = :report, log_size = :log_size, stage = :remark
        WHERE id = :attempt AND job_id = (SELECT id FROM job) AND outcome = 'running' RETURNING job_id
    )
    UPDATE jobs SET {_JOB_COLUMNS}, filenames = coalesce(:filenames, filenames), unpublished = :unpublished
    WHERE id = (SELECT job_id FROM ended)
    """,
    attempt="bigint",
    outcome="text",
    report="jsonb",
    log_size="bigint",
    remark="text",
    filenames="text[]",
    unpublished="jsonb",
    **_JOB_TYPES,
)

# Publishing changes the project too, so that is locked first. The count forces the order.
_HOLD_RUNNING = Prepared(
    "hold_running_attempts",
    """
    WITH project AS (SELECT FROM projects WHERE id = ANY(:projects) ORDER BY name FOR NO KEY UPDATE),
    job AS (
        SELECT id, newest FROM jobs
        WHERE id = ANY(:jobs) AND (SELECT count(*) FROM project) >= 0 FOR NO KEY UPDATE
    )
    SELECT id, (SELECT newest FROM job WHERE job.id = job_id) AS newest FROM attempts
    WHERE id = ANY(:attempts) AND job_id = ANY(ARRAY(SELECT id FROM job)) AND outcome = 'running'
    FOR NO KEY UPDATE
    """,
    projects="bigint[]",
    jobs="bigint[]",
    attempts="bigint[]",
)


def apply_event(connection: Connection, job_ids: Sequence[int], event: Event) -> list[int]:
    """For an event from outside any attempt. Stops the attempts of the jobs that change, and gives those."""
    if not job_ids:
        return []
    query = select(*jobs.c["id", "state", "kind", "origin", "priority", "retries", "skip_cause"])
    query = query.where(jobs.c.id.in_(job_ids)).order_by("id").with_for_update(key_share=True)
    rows = connection.execute(query)
    changes = {row.id: change for row in rows if (change := transition(standing_of(row), event))}
    if changes:
        _CHANGE.run(connection, *(_job_values(job_id, change) for job_id, change in changes.items()))
        cancel_attempts(connection, list(changes))
        announce(connection, Channel.QUEUE)
    return list(changes)


def after_attempt(job: Standing, event: Event) -> Transition:
    change = transition(job, event)
    assert change, "every event of an attempt concerns a job that is building"
    return change


def end_attempt(
    connection: Connection,
    claim: Claim,
    change: Transition,
    report: BuildReport | None = None,
    log_size: int | None = None,
    remark: str | None = None,
) -> bool:
    """False, with nothing changed, when the attempt has already ended."""
    return bool(_END.run(connection, _values(claim, change, report, log_size) | {"remark": remark}).rowcount)


def hold_running(connection: Connection, claims: Sequence[Claim]) -> dict[int, bool]:
    """Lock the attempts that still run, with their projects. Gives whether each one's job is the newest."""
    ids = {
        "projects": [claim.job.project_id for claim in claims if claim.job.project_id],
        "jobs": [claim.job.id for claim in claims],
        "attempts": [claim.attempt for claim in claims],
    }
    return {row.id: row.newest for row in _HOLD_RUNNING.run(connection, ids)}


@frozen
class Product:
    """What an attempt has made."""

    claim: Claim
    report: BuildReport
    log_size: int
    filenames: Sequence[str] = ()
    unpublished: Sequence[object] = ()


def end_all_as_built(connection: Connection, products: Sequence[Product]) -> None:
    """Call `hold_running` first."""
    rows = [
        _values(each.claim, after_attempt(each.claim.job.standing, Succeeded()), each.report, each.log_size)
        | {"filenames": list(each.filenames), "unpublished": _json(each.unpublished)}
        for each in products
    ]
    _END.run(connection, *rows)
    for each in products:
        _learn(connection, each.claim.job, each.report.learned)


def _learn(connection: Connection, job: Job, recipe: Recipe) -> None:
    # Only a retry shows that the memory was needed. An operator's recipe may have asked for it.
    needed_memory = job.min_memory_mb if job.standing.retries else 0
    if job.project_id and job.audience is Audience.EVERYONE and (recipe or job.learned or needed_memory):
        remember_recipe(connection, job.project_id, job.version, job.target, recipe, needed_memory)


def _json(value: object) -> str | None:
    return json.dumps(to_json(value)) if value else None


def _job_values(job_id: int, change: Transition) -> dict[str, object]:
    has_failed = change.state is State.FAILED
    return {
        "job": job_id,
        "state": change.state.value,
        "reason": change.diagnosis.reason.value if change.diagnosis and has_failed else None,
        "diagnosis": _json(change.diagnosis),
        "skip_cause": to_json(change.skip_cause),
        "note": change.note,
        "kind": to_json(change.kind),
        "origin": to_json(change.origin),
        "retries": int(change.counts_as_retry),
        "min_memory_mb": change.min_memory_mb,
        "is_unexamined": change.unexamined_because is not None,
        "delay": change.delay,
        "final": change.state.is_final,
    }


def _values(
    claim: Claim, change: Transition, report: BuildReport | None, log_size: int | None
) -> dict[str, object]:
    ending = {
        "attempt": claim.attempt,
        "outcome": change.outcome,
        "report": _json(report),
        "log_size": log_size,
    }
    return _job_values(claim.job.id, change) | ending | dict.fromkeys(("remark", "filenames", "unpublished"))


def record_stage(connection: Connection, attempt: int, stage: str) -> None:
    connection.execute(select(func.set_config("synchronous_commit", "off", True)))
    connection.execute(update(attempts).filter_by(id=attempt, outcome="running").values(stage=stage))


def cancel_attempts(connection: Connection, job_ids: Sequence[int]) -> None:
    """End these jobs' running attempts, and have their slaves told. Lock the jobs first."""
    connection.execute(
        update(attempts)
        .where(attempts.c.job_id.in_(job_ids), attempts.c.outcome == "running")
        .values(outcome="cancelled", finished_at=func.now(), stage=None)
    )
    announce(connection, Channel.CONTROL)


def times_returned(connection: Connection, job: Job) -> int:
    query = select(func.count()).where(attempts.c.job_id == job.id, attempts.c.outcome == "returned")
    return connection.execute(query).scalar_one()


def has_reported(connection: Connection, slave: str, attempt: int) -> bool:
    """Whether this slave's report on the attempt is already on record."""
    query = select(attempts.c.report.is_not(None)).where(attempts.c.id == attempt, attempts.c.slave == slave)
    return bool(connection.scalar(query))
