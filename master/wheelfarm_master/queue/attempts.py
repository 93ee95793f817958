"""Ending an attempt, and what follows for its job. A repeat finds it ended, and does nothing."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, func, select, update

from wheelfarm_common.model.builds import BuildReport, Diagnosis
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.db.prepared import Prepared
from wheelfarm_master.db.tables import attempts
from wheelfarm_master.queue.claims import Claim, Job
from wheelfarm_master.queue.jobs import Priority
from wheelfarm_master.queue.learned_recipes import remember_recipe

MAX_RETRIES = 4

# Seconds before each retry of a download. They are short while a command waits, and long otherwise.
_URGENT_DOWNLOAD_DELAYS = (1, 3, 9)
_BACKGROUND_DOWNLOAD_DELAYS = (10, 120, 1200, 7200)


@dataclass(frozen=True)
class Transition:
    outcome: str
    """Of the attempt."""
    state: State
    """Of the job."""
    diagnosis: Diagnosis | None = None
    counts_as_retry: bool = False
    delay: int = 0
    min_memory_mb: int = 0


BUILT = Transition("built", State.BUILT)
WAITING = Transition("waiting", State.WAITING)
RETURNED = Transition("returned", State.QUEUED)


def failed(diagnosis: Diagnosis) -> Transition:
    return Transition("failed", State.FAILED, diagnosis)


def after_failure(job: Job, diagnosis: Diagnosis, granted_mb: int = 0, largest_mb: int = 0) -> Transition:
    """The package's faults are final. The farm's and the network's are retried, within a bound.

    `granted_mb` is the memory that the attempt had, and `largest_mb` the most that any slave has.
    """
    if not diagnosis.reason.is_retried or job.retries >= MAX_RETRIES:
        return failed(diagnosis)
    if diagnosis.reason is Reason.LOST:
        return Transition("lost", State.QUEUED, counts_as_retry=True)
    if diagnosis.reason is Reason.OUT_OF_MEMORY:
        if largest_mb <= granted_mb:
            return failed(diagnosis)
        needed = largest_mb if job.retries == MAX_RETRIES - 1 else min(2 * granted_mb, largest_mb)
        return Transition("retried", State.QUEUED, counts_as_retry=True, min_memory_mb=needed)
    delay = download_delay(job.priority, job.retries)
    if delay is None:
        return failed(diagnosis)
    return Transition("retried", State.QUEUED, counts_as_retry=True, delay=delay)


def download_delay(priority: Priority, retries: int) -> int | None:
    """Seconds until upstream is asked again for a job, or None when its retries are used up."""
    delays = _URGENT_DOWNLOAD_DELAYS if priority <= Priority.REQUIREMENT else _BACKGROUND_DOWNLOAD_DELAYS
    return delays[retries] if retries < len(delays) else None


def after_loss(job: Job, cause: str) -> Transition:
    diagnosis = Diagnosis(
        Reason.LOST,
        f"None of {job.retries + 1} attempts came back with a result. The last: {cause}.",
        "The build may be bringing its slave down. Read that slave's journal, then requeue.",
    )
    return after_failure(job, diagnosis)


def after_machine_fault(times_returned: int) -> Transition:
    """Another slave may take the job at once. If it keeps coming back, it waits ever longer.

    Its slave pauses after a fault, and must then find other work at the head of the queue.
    """
    delay = min(30 * 2 ** min(times_returned - 1, 10), 3600) if times_returned else 0
    return Transition("returned", State.QUEUED, delay=delay)


# These two run for every build, and are raw and prepared for the `dispatch` benchmark.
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


def end_attempt(
    connection: Connection,
    claim: Claim,
    transition: Transition,
    report: BuildReport | None = None,
    log_size: int | None = None,
    remark: str | None = None,
) -> bool:
    """Apply a transition. False, with nothing changed, when the attempt has already ended."""
    return bool(_END.run(connection, _values(claim, transition, report, log_size, remark)).rowcount)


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


def _learn(connection: Connection, job: Job, recipe: Recipe) -> None:
    # Only a retry shows that the memory was needed. An operator's recipe may have asked for it.
    needed_memory = job.min_memory_mb if job.retries else 0
    if recipe or job.learned or needed_memory:
        remember_recipe(connection, job.project_id, job.version, job.target, recipe, needed_memory)


def _values(
    claim: Claim, transition: Transition, report: BuildReport | None, log_size: int | None, remark: str | None
) -> dict[str, object]:
    return {
        "job": claim.job.id,
        "attempt": claim.attempt,
        "outcome": transition.outcome,
        "report": report and json.dumps(to_json(report)),
        "log_size": log_size,
        "remark": remark,
        "state": transition.state.value,
        "reason": transition.diagnosis.reason.value
        if transition.diagnosis and transition.state is State.FAILED
        else None,
        "diagnosis": transition.diagnosis and json.dumps(to_json(transition.diagnosis)),
        "retries": int(transition.counts_as_retry),
        "min_memory_mb": transition.min_memory_mb,
        "delay": transition.delay,
        "final": transition.state.is_final,
    }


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
