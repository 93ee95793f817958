"""Jobs as commands report them, by their ids or by a spec."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from packaging.version import Version
from sqlalchemy import (
    Connection,
    Float,
    FromClause,
    Label,
    Row,
    case,
    cast,
    extract,
    func,
    literal,
    select,
    true,
)
from sqlalchemy.dialects.postgresql import aggregate_order_by

from wheelfarm_common.model.builds import Diagnosis, WheelFile
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_master.catalogue.releases import MatchedRelease, NoMatchError
from wheelfarm_master.db.batches import among
from wheelfarm_master.db.tables import attempts, jobs, needs, projects, releases, wheels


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
    warnings: tuple[WheelWarning, ...] = ()
    repairs: tuple[str, ...] = ()
    note: str | None = None
    """Why it was skipped, or what it waits for."""
    attempt: int | None = None
    slave: str | None = None
    stage: str | None = None
    is_damaged: bool = False
    """Whether the store has lost one of `wheels`. A warning says so too."""
    last_build_seconds: float | None = None
    """While it is building: how long the project's last successful build for the target took."""
    examined_packages: tuple[str, ...] = ()
    """What upstream's wheel, or the imported one, was found to need."""

    @property
    def runtime_packages(self) -> tuple[str, ...]:
        own = {package for wheel in self.wheels for package in wheel.runtime_packages}
        return tuple(sorted(own.union(self.examined_packages)))

    @property
    def warning_codes(self) -> tuple[WarningCode, ...]:
        return tuple(warning.code for warning in self.warnings)

    @property
    def is_unusable(self) -> bool:
        """Whether it has ended with nothing that a device can install."""
        return self.state.is_final and (self.is_damaged or not self.state.is_installable)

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
            "warnings": to_json(self.warnings),
            "warning_codes": to_json(self.warning_codes),
            "repairs": list(self.repairs),
            "note": self.note,
            "attempt": self.attempt,
            "slave": self.slave,
        }


def last_build_seconds(job: FromClause) -> Label[float | None]:
    """A column for a query of jobs: NULL unless the job is building and its project was built before."""
    other, attempt = jobs.alias(), attempts.alias()
    seconds = (
        select(cast(extract("epoch", attempt.c.finished_at - attempt.c.started_at), Float))
        .join_from(other, attempt, attempt.c.job_id == other.c.id)
        .where(
            other.c.project_id == job.c.project_id,
            other.c.target == job.c.target,
            attempt.c.outcome == "built",
        )
        # As below, the sum keeps the planner from walking an index over all attempts.
        .order_by((attempt.c.id + 0).desc())
        .limit(1)
    )
    return case((job.c.state == State.BUILDING.value, seconds.scalar_subquery())).label("last_build_seconds")


_UNMET_NEEDS = select(
    literal("needs ")
    + func.string_agg(needs.c.requirement, aggregate_order_by(literal(", "), needs.c.requirement))
).where(needs.c.job_id == jobs.c.id, needs.c.refusal.is_(None))

# With a plain id to order by, the planner would walk the primary key instead of the job's few attempts.
_LAST_ATTEMPT = (
    select(attempts)
    .where(attempts.c.job_id == jobs.c.id)
    .order_by((attempts.c.id + 0).desc())
    .limit(1)
    .lateral()
)

_NEWEST_BUILD = (
    select(*wheels.c["filename", "sha256", "size", "runtime_packages", "requires_python", "armv6_copy"])
    .add_columns(wheels.c.damaged)
    .where(wheels.c.release_id == jobs.c.release_id, wheels.c.target == jobs.c.target)
    .where(wheels.c.removed_at.is_(None), ~(projects.c.private & wheels.c.from_upstream))
    .order_by(wheels.c.build_number.desc())
    .fetch(1, with_ties=True)
    .correlate(jobs, projects)
    .subquery()
)
_WHEELS = select(
    func.json_agg(
        aggregate_order_by(_NEWEST_BUILD.table_valued(), *_NEWEST_BUILD.c["armv6_copy", "filename"])
    )
)

_RESULTS = (
    select(
        *jobs.c["id", "target", "state", "reason", "diagnosis"],
        projects.c.name,
        releases.c.version,
        case((jobs.c.state == State.WAITING.value, _UNMET_NEEDS.scalar_subquery()), else_=jobs.c.note).label(
            "note"
        ),
        _LAST_ATTEMPT.c.id.label("attempt"),
        *_LAST_ATTEMPT.c["slave", "stage"],
        _LAST_ATTEMPT.c.report["warnings"].label("warnings"),
        _LAST_ATTEMPT.c.report["warning_codes"].label("warning_codes"),
        _LAST_ATTEMPT.c.report["runtime_packages"].label("examined_packages"),
        _LAST_ATTEMPT.c.report["repairs"].label("repairs"),
        _WHEELS.scalar_subquery().label("wheels"),
        last_build_seconds(jobs),
    )
    .join_from(jobs, projects)
    .join(releases, releases.c.id == jobs.c.release_id)
    .outerjoin(_LAST_ATTEMPT, true())
    .where(among(jobs.c.id, "ids"))
)

_ANY_ENDED = select(func.bool_or(jobs.c.finished_at.is_not(None))).where(among(jobs.c.id, "ids"))


def any_has_ended(connection: Connection, job_ids: Sequence[int]) -> bool:
    """Much cheaper than `results_of`, for a command that must see the end of a job at once."""
    return bool(connection.scalar(_ANY_ENDED, {"ids": list(job_ids)}))


def results_of(connection: Connection, job_ids: Sequence[int]) -> list[JobResult]:
    """The jobs as they stand now, in the order given."""
    found = {row.id: _result(row) for row in connection.execute(_RESULTS, {"ids": list(job_ids)})}
    return [found[job_id] for job_id in job_ids if job_id in found]


_DAMAGED = "The stored {} is missing or damaged, so it is not served. Run `wheelfarm check --repair`."


def _result(row: Row[*tuple[Any, ...]]) -> JobResult:
    damaged = [wheel["filename"] for wheel in row.wheels or () if wheel["damaged"]]
    warnings = list(map(WheelWarning, map(WarningCode, row.warning_codes or ()), row.warnings or ()))
    warnings += (WheelWarning(WarningCode.DAMAGED, _DAMAGED.format(filename)) for filename in damaged)
    return JobResult(
        job_id=row.id,
        name=row.name,
        version=row.version,
        target=row.target,
        state=State(row.state),
        reason=row.reason and Reason(row.reason),
        wheels=tuple(from_json(WheelFile, wheel) for wheel in row.wheels or ()),
        diagnosis=row.diagnosis and from_json(Diagnosis, row.diagnosis),
        warnings=tuple(warnings),
        is_damaged=bool(damaged),
        repairs=tuple(row.repairs or ()),
        examined_packages=tuple(row.examined_packages or ()),
        note=row.note,
        attempt=row.attempt,
        slave=row.slave,
        stage=row.stage,
        last_build_seconds=row.last_build_seconds,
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
