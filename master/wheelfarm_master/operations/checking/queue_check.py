"""The queue's faults, as the problems that `check` reports."""

import functools
from collections.abc import Callable, Iterator

from sqlalchemy import Connection, Engine

from wheelfarm_master.operations.checking.problem import Kind, Problem
from wheelfarm_master.queue.consistency import Fault, count_errors, faulty_jobs, recount, repair_job

_WORDING = {
    Fault.NO_RUNNING_ATTEMPT: (
        Kind.JOB_WITHOUT_ATTEMPT,
        "has no running attempt",
        "Put it back in the queue.",
    ),
    Fault.STRAY_ATTEMPT: (Kind.ATTEMPT_WITHOUT_JOB, "has a running attempt", "Cancel the attempt."),
    Fault.NO_WHEEL: (Kind.JOB_WITHOUT_WHEEL, "has no wheel", "Build it again."),
}


def queue_problems(database: Engine) -> Iterator[Problem]:
    def in_transaction(repair: Callable[[Connection], None]) -> None:
        with database.begin() as connection:
            repair(connection)

    for fault, (kind, complaint, remedy) in _WORDING.items():
        with database.connect() as connection:
            found = faulty_jobs(connection, fault)
        for job in found:
            description = f"{job.name} {job.version} ({job.target}) is {job.state}, but {complaint}"
            repair = functools.partial(repair_job, job_id=job.id, fault=fault)
            yield Problem(kind, description, remedy, functools.partial(in_transaction, repair))
    with database.connect() as connection:
        errors = count_errors(connection)
    if errors:
        wrong = ", ".join(f"{state} on {target} by {excess:+}" for target, state, excess in errors)
        mend = functools.partial(in_transaction, recount)
        yield Problem(Kind.WRONG_COUNTS, f"The counts of jobs are off: {wrong}", "Count them again.", mend)
