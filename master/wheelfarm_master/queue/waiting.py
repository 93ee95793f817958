"""Jobs that wait while the farm builds their build requirements."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, select, text
from sqlalchemy.dialects.postgresql import insert

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.states import Reason
from wheelfarm_master.db.tables import needs
from wheelfarm_master.queue.attempts import WAITING, Transition, failed
from wheelfarm_master.queue.claims import Job

MAX_NEEDS = 50
_NEEDS_LOCK = 0x77660003


@dataclass(frozen=True)
class Need:
    requirement: str
    job_id: int | None
    """The job that builds it, or None when upstream has no such release."""


_WAITED_FOR = text("""
    WITH RECURSIVE reached(id) AS (
        SELECT CAST(:start AS bigint)
        UNION
        SELECT needed_job_id FROM reached
        JOIN jobs ON jobs.id = reached.id AND state = 'waiting'
        JOIN needs ON job_id = reached.id AND refusal IS NULL
    )
    SELECT id FROM reached
""")

_REFUSE_FAILED = text("""
    UPDATE needs
    SET refusal = concat('its own build ended as ', needed.state,
                         ' (' || coalesce(needed.reason, needed.note) || ')')
    FROM jobs AS waiting, jobs AS needed
    WHERE waiting.state = 'waiting' AND waiting.id = job_id AND needed.id = needed_job_id
      AND refusal IS NULL AND needed.state IN ('failed', 'skipped')
""")

# This holds no project, so it must never wait for a job. The master's next sweep takes what it passes over.
_WAKE = text("""
    UPDATE jobs SET state = 'queued' WHERE id = ANY(ARRAY(
        SELECT id FROM jobs WHERE state = 'waiting' AND NOT EXISTS (
            SELECT FROM needs JOIN jobs AS needed ON needed.id = needed_job_id
            WHERE job_id = jobs.id AND refusal IS NULL AND needed.state NOT IN ('built', 'upstream'))
        FOR NO KEY UPDATE SKIP LOCKED))
""")


def start_waiting(connection: Connection, job: Job, wanted: Sequence[Need]) -> Transition:
    """Record what a job needs. Each round must bring something new, so the waiting always ends.

    A need that can't be met goes back to the slave as refused, since another repair may do without it.
    """
    # Two jobs that need each other must not both conclude that there is no cycle.
    connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _NEEDS_LOCK})
    rows = connection.execute(select(needs.c.requirement, needs.c.refusal).where(needs.c.job_id == job.id))
    known = {row.requirement: row.refusal for row in rows}
    fresh = [need for need in wanted if known.get(need.requirement) is None]
    if not fresh or len(known) + len(fresh) > MAX_NEEDS:
        first = wanted[0].requirement
        why = known.get(first) or f"the build has asked for more than {MAX_NEEDS} others"
        summary = f"The build requirement {first} has no wheel for this target: {why}."
        advice = "Get that requirement to build, or constrain it in a recipe, then requeue."
        return failed(Diagnosis(Reason.MISSING_BUILD_REQUIREMENT, summary, advice, subject=first))
    for need in fresh:
        refusal = _refusal(connection, job, need, asked_before=need.requirement in known)
        values = {"needed_job_id": need.job_id, "refusal": refusal}
        row = insert(needs).values(job_id=job.id, requirement=need.requirement, **values)
        connection.execute(row.on_conflict_do_update(index_elements=["job_id", "requirement"], set_=values))
    return WAITING


def _refusal(connection: Connection, job: Job, need: Need, *, asked_before: bool) -> str | None:
    if need.job_id is None:
        return "upstream has no release of it that the target can build"
    if asked_before:
        return "the wheel that the farm has of it does not satisfy the build"
    if job.id in connection.scalars(_WAITED_FOR, {"start": need.job_id}):
        return f"building it needs {job.project} {job.version}, which is a cycle"
    return None


def wake_waiting_jobs(connection: Connection) -> int:
    """Queue again the jobs whose requirements have all ended, and count them."""
    connection.execute(_REFUSE_FAILED)
    return connection.execute(_WAKE).rowcount
