"""Setting aside a slave that fails everything.

Many packages fail anywhere, so a run of failures proves nothing. Other slaves try the same jobs, and if
those fail there too, the slave is let back in.
"""

from collections.abc import Sequence

from sqlalchemy import Connection, text

from wheelfarm_common.outcomes import Reason, State
from wheelfarm_master.queue.claims import Claim, Job
from wheelfarm_master.queue.decisions import requeue
from wheelfarm_master.queue.jobs import Priority
from wheelfarm_master.queue.verdicts import Verdict
from wheelfarm_master.slaves import change_slave

SUSPICIOUS_RUN = 8

# No fault of a machine leads to these.
_PLAINLY_THE_PACKAGE = (Reason.REFUSES_TO_BUILD, Reason.METADATA_MISMATCH, Reason.UNSUPPORTED_PYTHON)

_ACQUIT = text("""
    UPDATE slaves SET set_aside = NULL, disputed_jobs = NULL
    WHERE disputed_jobs IS NOT NULL AND (
        SELECT bool_and(finished_at IS NOT NULL) AND count(*) FILTER (WHERE state = 'built') < 2
        FROM jobs WHERE id = ANY(disputed_jobs))
    RETURNING name
""")


class FailureRuns:
    """Each slave's failures since its last success, one job for each project."""

    def __init__(self) -> None:
        self._runs: dict[str, dict[str, Job]] = {}

    def note(self, claim: Claim, verdict: Verdict) -> list[Job]:
        """The slave's run of failures when it has grown suspicious, and otherwise nothing."""
        if verdict.state is State.BUILT:
            self.forget(claim.slave)
        reason = verdict.diagnosis and verdict.diagnosis.reason
        if not (verdict.counts_as_retry or reason) or reason in _PLAINLY_THE_PACKAGE:
            return []
        run = self._runs.setdefault(claim.slave, {})
        run[claim.job.project] = claim.job
        if len(run) > SUSPICIOUS_RUN:
            del run[next(iter(run))]
        return list(run.values()) if len(run) == SUSPICIOUS_RUN else []

    def forget(self, slave: str) -> None:
        self._runs.pop(slave, None)


def set_aside(connection: Connection, slave: str, failures: Sequence[Job]) -> None:
    disputed = requeue(connection, [job.id for job in failures], Priority.FRESH)
    why = f"it failed {len(failures)} projects in a row, which other slaves were given to try"
    change_slave(connection, slave, set_aside=why, disputed_jobs=disputed)


def acquit_slaves(connection: Connection) -> list[str]:
    return list(connection.scalars(_ACQUIT))
