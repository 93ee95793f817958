"""One job in full: its result, its source, and each attempt."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, text

from wheelfarm_common.model.builds import BuildReport, Sdist, WheelFile
from wheelfarm_common.model.records import from_json
from wheelfarm_common.model.states import State
from wheelfarm_common.model.text import seconds_since
from wheelfarm_master.index.page import is_withdrawn
from wheelfarm_master.queue.results import JobResult, results_of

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


_SOURCE = text("""
    SELECT sdist, status FROM jobs
    JOIN releases ON releases.id = release_id JOIN projects ON projects.id = jobs.project_id
    WHERE jobs.id = :job
""")


@dataclass(frozen=True)
class Build:
    result: JobResult
    wheels: tuple[WheelFile, ...]
    """What the release offers now, unless this job made nothing or a later one has taken its place."""
    sdist: Sdist | None
    attempts: list[AttemptReport]
    siblings: list[int]
    """Every job of the same release and target, oldest first."""

    def attempt(self, number: int | None) -> AttemptReport | None:
        """An attempt by its id, or the newest."""
        return next((each for each in reversed(self.attempts) if number in (None, each.id)), None)


def find_build(connection: Connection, job_id: int) -> Build | None:
    results = results_of(connection, [job_id])
    if not results:
        return None
    [result] = results
    sdist, status = connection.execute(_SOURCE, {"job": job_id}).one()
    siblings = sibling_jobs(connection, job_id)
    is_current = result.state is State.BUILT and siblings[-1] == job_id
    wheels = result.wheels if is_current and not is_withdrawn(removed=False, project_status=status) else ()
    return Build(result, wheels, sdist and from_json(Sdist, sdist), attempts_of(connection, job_id), siblings)
