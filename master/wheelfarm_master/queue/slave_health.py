"""Setting aside a slave that fails everything.

Many packages fail anywhere, so a run of failures proves nothing. Other slaves try the same jobs, and if
those fail there too, the slave is let back in.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, any_, exists, func, select, update

from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.db.tables import jobs, slaves
from wheelfarm_master.queue.claims import Claim, Job
from wheelfarm_master.queue.decisions import requeue
from wheelfarm_master.queue.job_types import Priority
from wheelfarm_master.queue.slaves import change_slave
from wheelfarm_master.queue.transitions import Transition

SUSPICIOUS_RUN = 8
_LONGEST_RUN = 1000

# No fault of a machine leads to these.
_PLAINLY_THE_PACKAGE = (Reason.REFUSES_TO_BUILD, Reason.METADATA_MISMATCH, Reason.UNSUPPORTED_PYTHON)

_FAILED_ELSEWHERE_TOO = select(
    func.bool_and(jobs.c.finished_at.is_not(None))
    & (func.count().filter(jobs.c.state == State.BUILT.value) < 2)
).where(jobs.c.id == any_(slaves.c.disputed_jobs))
_READMIT = (
    update(slaves)
    .where(slaves.c.disputed_jobs.is_not(None), _FAILED_ELSEWHERE_TOO.scalar_subquery())
    .values(set_aside=None, disputed_jobs=None)
    .returning(slaves.c.name)
)


@dataclass
class _Run:
    successes_before: int
    jobs: dict[str, Job] = field(default_factory=dict)
    """One for each project."""


class FailureRuns:
    """Each slave's failures since its last success."""

    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}
        self._successes = 0

    def note(self, claim: Claim, transition: Transition) -> None:
        reason = transition.diagnosis and transition.diagnosis.reason
        if transition.state is State.BUILT:
            self._successes += 1
            self.forget(claim.slave)
        elif (transition.counts_as_retry or reason) and reason not in _PLAINLY_THE_PACKAGE:
            run = self._runs.setdefault(claim.slave, _Run(self._successes))
            if len(run.jobs) < _LONGEST_RUN:
                run.jobs[claim.job.project] = claim.job

    def suspicious(self) -> dict[str, list[Job]]:
        """The long runs during which some other slave has built something."""
        return {
            slave: list(run.jobs.values())
            for slave, run in self._runs.items()
            if len(run.jobs) >= SUSPICIOUS_RUN and self._successes > run.successes_before
        }

    def forget(self, slave: str) -> None:
        self._runs.pop(slave, None)


def set_aside(connection: Connection, slave: str, failures: Sequence[Job]) -> bool:
    """False when too many of the projects had failed before, so that the run says nothing about the slave."""
    ids, earlier = [job.id for job in failures], jobs.alias()
    failed_before = exists().where(
        earlier.c.project_id == jobs.c.project_id,
        earlier.c.state == State.FAILED.value,
        earlier.c.id.not_in(ids),
    )
    unsettled = jobs.c.state.in_([State.FAILED.value, State.QUEUED.value, State.BUILDING.value])
    first_failures = connection.scalars(
        select(jobs.c.id)
        .where(jobs.c.id.in_(ids), jobs.c.newest, unsettled, ~failed_before)
        .order_by(jobs.c.id)
    ).all()
    if len(first_failures) < SUSPICIOUS_RUN:
        return False
    disputed = requeue(connection, first_failures, Priority.FRESH)
    why = f"it failed {len(failures)} projects in a row, which other slaves were given to try"
    change_slave(connection, slave, set_aside=why, disputed_jobs=disputed)
    return True


def readmit_slaves(connection: Connection) -> list[str]:
    return list(connection.scalars(_READMIT))
