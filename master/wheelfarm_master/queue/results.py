"""Jobs as commands report them, by their ids or by a spec."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from packaging.version import Version
from sqlalchemy import Connection, Row, select, text

from wheelfarm_common.model.builds import Diagnosis, WheelFile
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.catalogue.releases import MatchedRelease, NoMatchError
from wheelfarm_master.db.tables import jobs, projects, releases


@dataclass(frozen=True)
class JobResult:
    job_id: int | None
    """None, like `version`, for a spec that matched nothing."""
    name: str
    version: str | None
    target: str
    state: State
    reason: Reason | None = None
    wheels: tuple[WheelFile, ...] = ()
    """The newest published build of the release, which a failed rebuild leaves in place."""
    diagnosis: Diagnosis | None = None
    warnings: tuple[str, ...] = ()
    repairs: tuple[str, ...] = ()
    note: str | None = None
    """Why it was skipped, or what it waits for."""
    attempt: int | None = None
    slave: str | None = None
    stage: str | None = None

    @property
    def runtime_packages(self) -> tuple[str, ...]:
        return tuple(sorted({package for wheel in self.wheels for package in wheel.runtime_packages}))

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "version": self.version,
            "target": self.target,
            "state": self.state.value,
            "reason": to_json(self.reason),
            "wheels": [wheel.filename for wheel in self.wheels],
            "runtime_packages": list(self.runtime_packages),
            "diagnosis": to_json(self.diagnosis),
            "warnings": list(self.warnings),
            "repairs": list(self.repairs),
            "note": self.note,
            "attempt": self.attempt,
            "slave": self.slave,
        }


_RESULTS = text("""
    SELECT jobs.id, projects.name, releases.version, jobs.target, jobs.state, jobs.reason, jobs.diagnosis,
           CASE WHEN jobs.state = 'waiting' THEN (
               SELECT 'needs ' || string_agg(requirement, ', ' ORDER BY requirement)
               FROM needs WHERE job_id = jobs.id AND refusal IS NULL
           ) ELSE jobs.note END AS note,
           attempt.id AS attempt, attempt.slave, attempt.stage,
           attempt.report -> 'warnings' AS warnings, attempt.report -> 'repairs' AS repairs,
           (SELECT json_agg(published ORDER BY armv6_copy, filename) FROM (
               SELECT filename, sha256, size, runtime_packages, requires_python, armv6_copy
               FROM wheels
               WHERE release_id = jobs.release_id AND target = jobs.target AND removed_at IS NULL
               ORDER BY build_number DESC FETCH FIRST 1 ROW WITH TIES
           ) AS published) AS wheels
    FROM jobs
    JOIN projects ON projects.id = jobs.project_id
    JOIN releases ON releases.id = jobs.release_id
    LEFT JOIN LATERAL (
        SELECT * FROM attempts WHERE job_id = jobs.id ORDER BY id + 0 DESC LIMIT 1
    ) AS attempt ON true
    WHERE jobs.id = ANY(CAST(:ids AS bigint[]))
""")


def results_of(connection: Connection, job_ids: Sequence[int]) -> list[JobResult]:
    """The jobs as they stand now, in the order given."""
    found = {row.id: _result(row) for row in connection.execute(_RESULTS, {"ids": list(job_ids)})}
    return [found[job_id] for job_id in job_ids if job_id in found]


def _result(row: Row[Any]) -> JobResult:
    return JobResult(
        job_id=row.id,
        name=row.name,
        version=row.version,
        target=row.target,
        state=State(row.state),
        reason=row.reason and Reason(row.reason),
        wheels=tuple(from_json(WheelFile, wheel) for wheel in row.wheels or ()),
        diagnosis=row.diagnosis and from_json(Diagnosis, row.diagnosis),
        warnings=tuple(row.warnings or ()),
        repairs=tuple(row.repairs or ()),
        note=row.note,
        attempt=row.attempt,
        slave=row.slave,
        stage=row.stage,
    )


@dataclass(frozen=True)
class MatchedJob(MatchedRelease):
    job_id: int
    target: str
    state: State
    forced: bool
    note: str | None


def matching_jobs(connection: Connection, spec: Spec, targets: Collection[str] = ()) -> list[MatchedJob]:
    """The newest job of each release and target, newest release first. It is an error when there is none."""
    query = (
        select(jobs, releases.c.version)
        .join(projects, projects.c.id == jobs.c.project_id)
        .join(releases, releases.c.id == jobs.c.release_id)
        .where(projects.c.name == spec.name, jobs.c.newest)
        .order_by(jobs.c.target)
    )
    rows = connection.execute(query.where(jobs.c.target.in_(targets)) if targets else query)
    found = [
        MatchedJob(
            row.project_id,
            row.release_id,
            Version(row.version),
            row.id,
            row.target,
            State(row.state),
            row.forced,
            row.note,
        )
        for row in rows
    ]
    matched = [each for each in found if spec.specifier.contains(each.version, prereleases=True)]
    if not matched:
        raise NoMatchError(spec, "job", targets)
    return sorted(matched, key=lambda each: each.version, reverse=True)
