"""A job's next state, from its state and an event.

Two changes are not here, since each also picks its jobs in SQL: a claim, and waking a job that has waited.
"""

from dataclasses import replace

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.queue.job_types import Kind, Origin, Priority, SkipCause

MAX_RETRIES = 4

# Seconds before each retry of a download. They are short while a command waits, and long otherwise.
_URGENT_DOWNLOAD_DELAYS = (1, 3, 9)
_BACKGROUND_DOWNLOAD_DELAYS = (10, 120, 1200, 7200)


@frozen
class Standing:
    """All that a transition depends on."""

    state: State
    kind: Kind = Kind.BUILD
    origin: Origin = Origin.UPSTREAM
    priority: Priority = Priority.OPERATOR
    retries: int = 0
    skip_cause: SkipCause | None = None
    has_fallback: bool = False
    """Whether devices get upstream's pure wheel if the build fails."""


@frozen
class Succeeded:
    """The attempt made wheels, or read the metadata."""


@frozen
class WheelWillDo:
    """The examined wheel works, its tests were run, or upstream has added one that the target can install."""

    note: str | None = None


@frozen
class Failed:
    diagnosis: Diagnosis
    was_repaired: bool = False
    """In an examination, this shows that the wheel was no good, and that the source is what failed."""
    granted_mb: int = 0
    largest_mb: int = 0
    """The most memory that any slave has."""


@frozen
class Lost:
    cause: str


@frozen
class Returned:
    """The slave did not finish, through no fault of the job."""

    earlier_faults: int = 0
    min_memory_mb: int = 0


@frozen
class NeedsWheels:
    """The farm must build its build requirements first."""


@frozen
class Stopped:
    """An open job is no longer wanted."""

    cause: SkipCause
    note: str


@frozen
class Withdrawn:
    """Nor is its result, if it has one."""

    cause: SkipCause
    note: str


@frozen
class Restored:
    """What skipped the job has been undone."""

    cause: SkipCause
    state: State


@frozen
class ToExamine:
    """A slave must look at the wheel that the job has ended with."""


Event = (
    Succeeded
    | WheelWillDo
    | Failed
    | Lost
    | Returned
    | NeedsWheels
    | Stopped
    | Withdrawn
    | Restored
    | ToExamine
)


@frozen
class Transition:
    state: State
    outcome: str = "cancelled"
    """Of the running attempt, if there is one."""
    kind: Kind | None = None
    """Like `origin`, None when it stays."""
    origin: Origin | None = None
    diagnosis: Diagnosis | None = None
    skip_cause: SkipCause | None = None
    note: str | None = None
    counts_as_retry: bool = False
    delay: int = 0
    min_memory_mb: int = 0
    unexamined_because: str | None = None
    """Set when the job ends with a wheel that no slave could look at. The next request tries again."""


def transition(job: Standing, event: Event) -> Transition | None:
    """None when the event does not concern a job that stands so."""
    match event:
        case Restored(cause, state):
            return Transition(state) if job.skip_cause is cause else None
        case ToExamine():
            return Transition(State.QUEUED) if job.kind is Kind.EXAMINE and job.state.is_installable else None
        case Withdrawn(cause, note):
            return (
                None if job.state is State.SKIPPED else Transition(State.SKIPPED, skip_cause=cause, note=note)
            )
        case _ if job.state.is_final:
            return None
        case Succeeded() if job.kind is Kind.EXAMINE:
            return Transition(State.BUILT, "built", Kind.BUILD, Origin.UPSTREAM)
        case Succeeded():
            return Transition(State.BUILT, "built")
        case WheelWillDo() if job.kind is Kind.TEST:
            return Transition(State.UPSTREAM, "tested")
        case WheelWillDo(note):
            return replace(_keep_given_wheel(job), note=note)
        case Failed():
            return _after_failure(job, event)
        case Lost(cause):
            summary = f"None of {job.retries + 1} attempts came back with a result. The last: {cause}."
            advice = "The build may be bringing its slave down. Read that slave's journal, then requeue."
            return _after_failure(job, Failed(Diagnosis(Reason.LOST, summary, advice)))
        case Returned(faults, min_memory_mb):
            # A slave pauses after a fault, and must then find other work at the head of the queue.
            delay = min(30 * 2 ** min(faults - 1, 10), 3600) if faults else 0
            return Transition(State.QUEUED, "returned", delay=delay, min_memory_mb=min_memory_mb)
        case NeedsWheels():
            return Transition(State.WAITING, "waiting")
        case Stopped(note=note) if job.origin is Origin.IMPORT and job.kind is not Kind.TEST:
            return replace(_keep_given_wheel(job), unexamined_because=note)
        case Stopped(cause, note):
            return Transition(State.SKIPPED, skip_cause=cause, note=note)


def _keep_given_wheel(job: Standing) -> Transition:
    state = State.BUILT if job.origin is Origin.IMPORT else State.UPSTREAM
    return Transition(state, "examined", Kind.EXAMINE)


def _after_failure(job: Standing, failure: Failed) -> Transition:
    """The package's faults are final. The farm's and the network's are retried, within a bound."""
    diagnosis = failure.diagnosis
    if retry := _retry(job, failure):
        return retry
    if job.kind is Kind.TEST:
        return Transition(State.SKIPPED, skip_cause=SkipCause.CANCELLED, note=diagnosis.summary)
    if job.kind is Kind.EXAMINE and diagnosis.reason.is_retried and not failure.was_repaired:
        return replace(_keep_given_wheel(job), unexamined_because=diagnosis.summary)
    return Transition(State.UPSTREAM if job.has_fallback else State.FAILED, "failed", diagnosis=diagnosis)


def _retry(job: Standing, failure: Failed) -> Transition | None:
    # A waiting job fails when upstream can't be asked about a build requirement, and goes on waiting.
    state = State.WAITING if job.state is State.WAITING else State.QUEUED
    retry = Transition(state, "retried", counts_as_retry=True)
    reason = failure.diagnosis.reason
    if job.retries >= MAX_RETRIES:
        return None
    if reason is Reason.LOST:
        return replace(retry, outcome="lost")
    if reason is Reason.OUT_OF_MEMORY and failure.largest_mb > failure.granted_mb:
        doubled = min(2 * failure.granted_mb, failure.largest_mb)
        return replace(retry, min_memory_mb=failure.largest_mb if job.retries == MAX_RETRIES - 1 else doubled)
    delays = _URGENT_DOWNLOAD_DELAYS if job.priority <= Priority.REQUIREMENT else _BACKGROUND_DOWNLOAD_DELAYS
    if reason is Reason.DOWNLOAD_FAILED and job.retries < len(delays):
        return replace(retry, delay=delays[job.retries])
    return None
