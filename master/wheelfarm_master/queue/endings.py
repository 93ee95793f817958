"""Ending an attempt. Only a running one can end, so a repeat or a late result changes nothing."""

import json
from collections.abc import Sequence

from sqlalchemy import Connection, text

from wheelfarm_common.builds import BuildReport
from wheelfarm_common.recipes import Recipe
from wheelfarm_common.records import to_json
from wheelfarm_master.database.prepared import Prepared
from wheelfarm_master.queue.claims import Claim, Job
from wheelfarm_master.queue.verdicts import BUILT, Verdict

# The job is locked before its attempt, here and wherever both change.
_END = Prepared(
    "end_attempt",
    """
    WITH job AS (SELECT id FROM jobs WHERE id = :job FOR NO KEY UPDATE),
    ended AS (
        UPDATE attempts
        SET outcome = :outcome, finished_at = now(), report = :report, log_size = :log_size, stage = :remark
        WHERE id = :attempt AND job_id = (SELECT id FROM job) AND outcome = 'running' RETURNING job_id
    )
    UPDATE jobs
    SET state = :state, reason = :reason, diagnosis = :diagnosis, retries = retries + :retries,
        min_memory_mb = greatest(min_memory_mb, :min_memory_mb),
        not_before = CASE WHEN :delay > 0 THEN now() + make_interval(secs => :delay) END,
        finished_at = CASE WHEN :final THEN now() END
    WHERE id = (SELECT job_id FROM ended)
    """,
    job="bigint",
    attempt="bigint",
    outcome="text",
    report="jsonb",
    log_size="bigint",
    remark="text",
    state="text",
    reason="text",
    diagnosis="jsonb",
    retries="int",
    min_memory_mb="int",
    delay="int",
    final="boolean",
)

# Publishing changes the project too, so that is locked first. The count forces the order.
_HOLD_RUNNING = Prepared(
    "hold_running_attempts",
    """
    WITH project AS (SELECT FROM projects WHERE id = ANY(:projects) ORDER BY name FOR NO KEY UPDATE),
    job AS (
        SELECT id FROM jobs WHERE id = ANY(:jobs) AND (SELECT count(*) FROM project) > 0 FOR NO KEY UPDATE
    )
    SELECT FROM attempts
    WHERE id = ANY(:attempts) AND job_id = ANY(ARRAY(SELECT id FROM job)) AND outcome = 'running'
    FOR NO KEY UPDATE
    """,
    projects="bigint[]",
    jobs="bigint[]",
    attempts="bigint[]",
)

_LEARN = text("""
    INSERT INTO lessons (project_id, target, recipe, min_memory_mb)
    VALUES (:project, :target, :recipe, :min_memory_mb)
    ON CONFLICT (project_id, target) DO UPDATE
    SET recipe = excluded.recipe, min_memory_mb = greatest(lessons.min_memory_mb, excluded.min_memory_mb)
""")


def end_attempt(
    connection: Connection,
    claim: Claim,
    verdict: Verdict,
    report: BuildReport | None = None,
    log_size: int | None = None,
    remark: str | None = None,
) -> bool:
    """Apply a verdict. False, with nothing changed, when the attempt has already ended."""
    return bool(_END.run(connection, _values(claim, verdict, report, log_size, remark)).rowcount)


def end_all_as_built(connection: Connection, results: Sequence[tuple[Claim, BuildReport, int]]) -> bool:
    """End attempts, each with its report and its log's size. False, with none ended, unless all run."""
    claims = [claim for claim, _, _ in results]
    ids = {
        "projects": [claim.job.project_id for claim in claims],
        "jobs": [claim.job.id for claim in claims],
        "attempts": [claim.attempt for claim in claims],
    }
    if _HOLD_RUNNING.run(connection, ids).rowcount < len(claims):
        return False
    _END.run(connection, *(_values(claim, BUILT, report, size, None) for claim, report, size in results))
    for claim, report, _ in results:
        _learn(connection, claim.job, report.learned)
    return True


def _values(
    claim: Claim, verdict: Verdict, report: BuildReport | None, log_size: int | None, remark: str | None
) -> dict[str, object]:
    return {
        "job": claim.job.id,
        "attempt": claim.attempt,
        "outcome": verdict.outcome,
        "report": report and json.dumps(to_json(report)),
        "log_size": log_size,
        "remark": remark,
        "state": verdict.state.value,
        "reason": verdict.diagnosis and verdict.diagnosis.reason.value,
        "diagnosis": verdict.diagnosis and json.dumps(to_json(verdict.diagnosis)),
        "retries": int(verdict.counts_as_retry),
        "min_memory_mb": verdict.min_memory_mb,
        "delay": verdict.delay,
        "final": verdict.state.is_final,
    }


def _learn(connection: Connection, job: Job, recipe: Recipe) -> None:
    """Keep what this build needed, so that the project's next release has it on its first try."""
    # Only a retry shows that the memory was needed. An operator's recipe may have asked for it.
    needed_memory = job.min_memory_mb if job.retries else 0
    if recipe or job.learned or needed_memory:
        lesson = {"recipe": json.dumps(to_json(recipe)), "min_memory_mb": needed_memory}
        connection.execute(_LEARN, lesson | {"project": job.project_id, "target": job.target})


def record_stage(connection: Connection, attempt: int, stage: str) -> None:
    connection.execute(text("SET LOCAL synchronous_commit = off"))
    connection.execute(
        text("UPDATE attempts SET stage = :stage WHERE id = :attempt AND outcome = 'running'"),
        {"stage": stage, "attempt": attempt},
    )


def times_returned(connection: Connection, job: Job) -> int:
    query = text("SELECT count(*) FROM attempts WHERE job_id = :job AND outcome = 'returned'")
    return int(connection.scalar(query, {"job": job.id}))


def has_reported(connection: Connection, slave: str, attempt: int) -> bool:
    """Whether this slave's report on the attempt is already on record."""
    query = text("SELECT report IS NOT NULL FROM attempts WHERE id = :attempt AND slave = :slave")
    return bool(connection.scalar(query, {"attempt": attempt, "slave": slave}))
