"""One job in full: its result, its source, and each attempt."""

from dataclasses import dataclass

from sqlalchemy import Connection, text

from wheelfarm_common.builds import Sdist, WheelFile
from wheelfarm_common.outcomes import State
from wheelfarm_common.records import from_json
from wheelfarm_master.index.offers import is_withdrawn
from wheelfarm_master.queue.results import JobResult, results_of
from wheelfarm_master.reports.attempts import AttemptReport, attempts_of, sibling_jobs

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
