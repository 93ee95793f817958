"""What the end of an attempt means for its job: a result, another try, or a wait."""

from dataclasses import dataclass

from wheelfarm_common.builds import Diagnosis
from wheelfarm_common.outcomes import Reason, State
from wheelfarm_master.queue.claims import Job
from wheelfarm_master.queue.jobs import Priority

MAX_RETRIES = 4

# Someone is waiting for the first kind. The second can sit out a long outage.
_URGENT_DOWNLOAD_DELAYS = (1, 3, 9)
_PATIENT_DOWNLOAD_DELAYS = (10, 120, 1200, 7200)


@dataclass(frozen=True)
class Verdict:
    outcome: str
    """Of the attempt."""
    state: State
    """Of the job."""
    diagnosis: Diagnosis | None = None
    counts_as_retry: bool = False
    delay: int = 0
    min_memory_mb: int = 0


BUILT = Verdict("built", State.BUILT)
WAITING = Verdict("waiting", State.WAITING)
RETURNED = Verdict("returned", State.QUEUED)


def failed(diagnosis: Diagnosis) -> Verdict:
    return Verdict("failed", State.FAILED, diagnosis)


def after_failure(job: Job, diagnosis: Diagnosis, granted_mb: int = 0, largest_mb: int = 0) -> Verdict:
    """The package's faults are final. The farm's and the network's are retried, within a bound.

    `granted_mb` is the memory that the attempt had, and `largest_mb` the most that any slave has.
    """
    if not diagnosis.reason.is_retried or job.retries >= MAX_RETRIES:
        return failed(diagnosis)
    if diagnosis.reason is Reason.LOST:
        return Verdict("lost", State.QUEUED, counts_as_retry=True)
    if diagnosis.reason is Reason.OUT_OF_MEMORY:
        if largest_mb <= granted_mb:
            return failed(diagnosis)
        needed = largest_mb if job.retries == MAX_RETRIES - 1 else min(2 * granted_mb, largest_mb)
        return Verdict("retried", State.QUEUED, counts_as_retry=True, min_memory_mb=needed)
    delays = _URGENT_DOWNLOAD_DELAYS if job.priority <= Priority.REQUIREMENT else _PATIENT_DOWNLOAD_DELAYS
    if job.retries >= len(delays):
        return failed(diagnosis)
    return Verdict("retried", State.QUEUED, counts_as_retry=True, delay=delays[job.retries])


def after_loss(job: Job, cause: str) -> Verdict:
    diagnosis = Diagnosis(
        Reason.LOST,
        f"None of {job.retries + 1} attempts came back with a result. The last: {cause}.",
        "The build may be bringing its slave down. Read that slave's journal, then requeue.",
    )
    return after_failure(job, diagnosis)


def after_machine_fault(times_returned: int) -> Verdict:
    """Another slave may take the job at once. If it keeps coming back, it waits ever longer.

    Its slave pauses after a fault, and must then find other work at the head of the queue.
    """
    delay = min(30 * 2 ** min(times_returned - 1, 10), 3600) if times_returned else 0
    return Verdict("returned", State.QUEUED, delay=delay)
