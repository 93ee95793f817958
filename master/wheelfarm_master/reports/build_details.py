"""One job in full: its result, its source, and each attempt."""

from dataclasses import fields
from datetime import datetime

from sqlalchemy import (
    Connection,
    exists,
    func,
    select,
)

from wheelfarm_common.model.builds import BuildReport, Sdist, WheelFile
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json
from wheelfarm_common.model.text import seconds_since
from wheelfarm_master.db.tables import attempts, jobs, releases
from wheelfarm_master.index.withdrawals import is_offered
from wheelfarm_master.queue.job_types import Kind
from wheelfarm_master.queue.results import IS_JOBS_WHEEL, NAMED_JOBS, JobResult, results_of


@frozen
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
    columns = (attempts.c[field.name] for field in fields(AttemptReport))
    query = select(*columns).where(attempts.c.job_id == job_id).order_by(attempts.c.id)
    return [
        AttemptReport(**{**row, "report": row["report"] and from_json(BuildReport, row["report"])})
        for row in connection.execute(query).mappings()
    ]


def sibling_jobs(connection: Connection, job_id: int) -> list[int]:
    """Every job but the tests that this one's release has had on its target, oldest first."""
    other = jobs.alias("other")
    same = (other.c[name] == jobs.c[name] for name in ("project_id", "release_id", "target"))
    query = select(other.c.id).where(jobs.c.id == job_id, *same, other.c.kind != Kind.TEST.value)
    return list(connection.scalars(query.order_by(other.c.id)))


@frozen
class Build:
    result: JobResult
    wheels: tuple[WheelFile, ...]
    """Those that this job made, while the index offers them."""
    sdist: Sdist | None
    attempts: list[AttemptReport]
    siblings: list[int]
    """Every job of the same release and target, oldest first."""

    def attempt(self, number: int | None) -> AttemptReport | None:
        """An attempt by its id, or the newest."""
        return next((each for each in reversed(self.attempts) if number in (None, each.id)), None)


def find_build(connection: Connection, job_id: int, keep_deleted: bool) -> Build | None:
    results = results_of(connection, [job_id])
    if not results:
        return None
    [result] = results
    has_offer = exists().where(IS_JOBS_WHEEL, is_offered(keep_deleted))
    query = select(func.coalesce(jobs.c.source, releases.c.sdist), has_offer)
    sdist, is_on_index = connection.execute(query.select_from(NAMED_JOBS).where(jobs.c.id == job_id)).one()
    return Build(
        result,
        result.wheels if is_on_index else (),
        sdist and from_json(Sdist, sdist),
        attempts_of(connection, job_id),
        sibling_jobs(connection, job_id) or [job_id],
    )
