"""A job's attempts, and the other jobs of its release and target."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, text

from wheelfarm_common.builds import BuildReport
from wheelfarm_common.records import from_json
from wheelfarm_master.reports.wording import seconds_since

_OF_JOB = text("""
    SELECT id, slave, outcome, stage, report, log_pruned, started_at, finished_at
    FROM attempts WHERE job_id = :job ORDER BY id
""")

_SIBLINGS = text("""
    SELECT other.id FROM jobs AS this JOIN jobs AS other USING (project_id, release_id, target)
    WHERE this.id = :job ORDER BY other.id
""")


@dataclass(frozen=True)
class AttemptReport:
    id: int
    slave: str
    outcome: str
    stage: str | None
    """What it is doing or, once it has ended without a result, why."""
    report: BuildReport | None
    log_pruned: bool
    started_at: datetime
    finished_at: datetime | None

    @property
    def is_running(self) -> bool:
        return self.finished_at is None

    @property
    def seconds(self) -> float:
        if self.finished_at is None:
            return seconds_since(self.started_at)
        return (self.finished_at - self.started_at).total_seconds()


def attempts_of(connection: Connection, job_id: int) -> list[AttemptReport]:
    """Oldest first."""
    return [
        AttemptReport(**{**row, "report": row["report"] and from_json(BuildReport, row["report"])})
        for row in connection.execute(_OF_JOB, {"job": job_id}).mappings()
    ]


def sibling_jobs(connection: Connection, job_id: int) -> list[int]:
    """Every job that this one's release has had on its target, itself included, oldest first."""
    return list(connection.scalars(_SIBLINGS, {"job": job_id}))
