"""Jobs that wait while the farm builds their build requirements.

A need is first recorded as pending. The master then asks upstream which release it means, and settles it:
with the job that builds that release, or with a refusal. The waiting job is queued again once every need
is built or refused. A refusal goes back to the slave, since another repair may do without the requirement.
"""

from collections.abc import Sequence

from sqlalchemy import ARRAY, BigInteger, Connection, any_, cast, exists, func, literal, or_, select, update
from sqlalchemy.dialects.postgresql import insert

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.db.locks import Lock, lock_until_commit
from wheelfarm_master.db.tables import jobs, needs
from wheelfarm_master.queue.attempts import apply_event
from wheelfarm_master.queue.claims import Job
from wheelfarm_master.queue.results import NAME, NAMED_JOBS, VERSION
from wheelfarm_master.queue.transitions import Failed, NeedsWheels

MAX_NEEDS = 50
_MAX_REQUIREMENT_LENGTH = 1000

_IS_WAITING = jobs.c.state == State.WAITING.value
_IS_PENDING = needs.c.needed_job_id.is_(None) & needs.c.refusal.is_(None)
_NEEDED = jobs.alias("needed")


def start_waiting(connection: Connection, job: Job, requirements: Sequence[str]) -> NeedsWheels | Failed:
    """Record what a job needs. Each attempt must ask for something new, so the waiting always ends."""
    wanted = list(dict.fromkeys(each[:_MAX_REQUIREMENT_LENGTH] for each in requirements))
    rows = connection.execute(select(needs.c.requirement, needs.c.refusal).filter_by(job_id=job.id))
    known = {row.requirement: row.refusal for row in rows}
    fresh = [requirement for requirement in wanted if known.get(requirement) is None]
    if not fresh or len(known) + len(fresh) > MAX_NEEDS:
        why = known.get(wanted[0]) or f"the build has asked for more than {MAX_NEEDS} others"
        summary = f"The build requirement {wanted[0]} has no wheel for this target: {why}."
        advice = "Get that requirement to build, or constrain it in a recipe, then build again."
        return Failed(Diagnosis(Reason.MISSING_BUILD_REQUIREMENT, summary, advice, subject=wanted[0]))
    asked_again = {"refusal": "the wheel that the farm has of it does not satisfy the build"}
    connection.execute(
        insert(needs).on_conflict_do_update(index_elements=["job_id", "requirement"], set_=asked_again),
        [{"job_id": job.id, "requirement": requirement} for requirement in fresh],
    )
    return NeedsWheels()


@frozen
class WaitingJob:
    id: int
    project: str
    version: str
    target: str
    companions: Sequence[int]
    pending: Sequence[str]
    """The requirements that are not settled yet."""


_PENDING = select(func.array_agg(needs.c.requirement)).where(needs.c.job_id == jobs.c.id, _IS_PENDING)
_WITH_PENDING_NEEDS = (
    select(jobs.c.id, NAME, VERSION, jobs.c.target, jobs.c.companions, _PENDING.scalar_subquery())
    .select_from(NAMED_JOBS)
    .where(_IS_WAITING, _PENDING.scalar_subquery().is_not(None))
    .where(func.coalesce(jobs.c.not_before <= func.now(), True))
    .order_by(jobs.c.priority, jobs.c.id)
)


def jobs_with_pending_needs(connection: Connection) -> list[WaitingJob]:
    """The most urgent first, and without those that wait for a retry."""
    return [WaitingJob(*row) for row in connection.execute(_WITH_PENDING_NEEDS)]


def settle_need(connection: Connection, job: WaitingJob, requirement: str, needed_job_id: int | None) -> None:
    """Note the job that builds a requirement. None means that upstream has no such release."""
    # Two jobs that need each other must not both conclude that there is no cycle.
    lock_until_commit(connection, Lock.NEEDS)
    refusal = None
    if needed_job_id is None:
        refusal = "upstream has no release of it that the target can build"
    elif job.id in _waited_for(connection, needed_job_id):
        refusal = f"building it needs {job.project} {job.version}, which is a cycle"
    need = update(needs).filter_by(job_id=job.id, requirement=requirement).where(_IS_PENDING)
    connection.execute(need.values(needed_job_id=needed_job_id, refusal=refusal))


def _waited_for(connection: Connection, job_id: int) -> set[int]:
    """A job, and all that it waits for, directly or through others."""
    reached = select(cast(job_id, BigInteger).label("id")).cte(recursive=True)
    further = (
        select(needs.c.needed_job_id)
        .join_from(reached, jobs, jobs.c.id == reached.c.id)
        .join(needs, needs.c.job_id == jobs.c.id)
        .where(_IS_WAITING, needs.c.refusal.is_(None))
    )
    return set(connection.scalars(select(reached.union(further))))


def fail_to_settle(connection: Connection, job: WaitingJob, diagnosis: Diagnosis) -> None:
    """Try again later if upstream was away and the job has retries left, and otherwise fail the job."""
    waiting = select(jobs.c.id).filter_by(id=job.id).where(_IS_WAITING).with_for_update(key_share=True)
    apply_event(connection, connection.scalars(waiting).all(), Failed(diagnosis))


_CAUSE = literal(" (") + func.coalesce(_NEEDED.c.reason, _NEEDED.c.note) + ")"
_REFUSE_FAILED = (
    update(needs)
    .where(needs.c.job_id == jobs.c.id, _IS_WAITING, needs.c.refusal.is_(None))
    .where(
        needs.c.needed_job_id == _NEEDED.c.id, _NEEDED.c.state.in_([State.FAILED.value, State.SKIPPED.value])
    )
    .values(refusal=func.concat("its own build ended as ", _NEEDED.c.state, _CAUSE))
)

_HAS_OPEN_NEED = (
    exists()
    .select_from(needs.outerjoin(_NEEDED, _NEEDED.c.id == needs.c.needed_job_id))
    .where(needs.c.job_id == jobs.c.id, needs.c.refusal.is_(None))
    .where(or_(_IS_PENDING, _NEEDED.c.state.not_in([State.BUILT.value, State.UPSTREAM.value])))
)
# This locks no project, so it must never wait for a job. The master's next sweep takes what it skips.
_READY = (
    select(jobs.c.id).where(_IS_WAITING, ~_HAS_OPEN_NEED).with_for_update(key_share=True, skip_locked=True)
)
_READY_IDS = func.array(_READY.correlate(None).scalar_subquery(), type_=ARRAY(BigInteger))
_WAKE = update(jobs).where(jobs.c.id == any_(_READY_IDS)).values(state=State.QUEUED.value)


def wake_waiting_jobs(connection: Connection) -> int:
    """Queue again the jobs whose requirements have all ended, and count them."""
    connection.execute(_REFUSE_FAILED)
    return connection.execute(_WAKE).rowcount
