"""Setting aside a slave that fails everything.

Many packages fail anywhere, so a run of failures proves nothing. Other slaves try the same jobs, and if
those fail there too, the slave is let back in.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, text

from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.queue.attempts import Transition
from wheelfarm_master.queue.claims import Claim, Job
from wheelfarm_master.queue.decisions import requeue
from wheelfarm_master.queue.jobs import Priority
from wheelfarm_master.queue.slaves import change_slave

SUSPICIOUS_RUN = 8
_LONGEST_RUN = 1000

# No fault of a machine leads to these.
_PLAINLY_THE_PACKAGE = (Reason.REFUSES_TO_BUILD, Reason.METADATA_MISMATCH, Reason.UNSUPPORTED_PYTHON)

_READMIT = text("""
    UPDATE slaves SET set_aside = NULL, disputed_jobs = NULL
    WHERE disputed_jobs IS NOT NULL AND (
        SELECT bool_and(finished_at IS NOT NULL) AND count(*) FILTER (WHERE state = 'built') < 2
        FROM jobs WHERE id = ANY(disputed_jobs))
    RETURNING name
""")


_FIRST_FAILURES = text("""
    SELECT id FROM jobs
    WHERE id = ANY(CAST(:jobs AS bigint[])) AND newest AND state IN ('failed', 'queued', 'building')
      AND NOT EXISTS (SELECT FROM jobs AS earlier WHERE earlier.project_id = jobs.project_id
                      AND earlier.state = 'failed' AND earlier.id <> ALL(CAST(:jobs AS bigint[])))
    ORDER BY id
""")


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
    """False when too few of the projects are without an earlier failure to make a case."""
    first_failures = connection.scalars(_FIRST_FAILURES, {"jobs": [job.id for job in failures]}).all()
    if len(first_failures) < SUSPICIOUS_RUN:
        return False
    disputed = requeue(connection, first_failures, Priority.FRESH)
    why = f"it failed {len(failures)} projects in a row, which other slaves were given to try"
    change_slave(connection, slave, set_aside=why, disputed_jobs=disputed)
    return True


def readmit_slaves(connection: Connection) -> list[str]:
    return list(connection.scalars(_READMIT))
