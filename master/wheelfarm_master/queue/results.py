"""Jobs as commands report them, by their ids or by a spec."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

from packaging.version import Version
from sqlalchemy import (
    Connection,
    Float,
    FromClause,
    Label,
    Row,
    Select,
    any_,
    case,
    cast,
    extract,
    func,
    literal,
    select,
    true,
)
from sqlalchemy.dialects.postgresql import aggregate_order_by

from wheelfarm_common.model.builds import BuildReport, Diagnosis, SourceMetadata, WheelFile
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.suites import SuiteResult
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_master.catalogue.releases import NoMatchError
from wheelfarm_master.db.batches import among
from wheelfarm_master.db.tables import attempts, jobs, needs, projects, releases, wheels
from wheelfarm_master.queue.job_types import Audience, Kind, Origin

NAMED_JOBS = jobs.outerjoin(projects).outerjoin(releases, releases.c.id == jobs.c.release_id)
"""The tables that NAME and VERSION read. An own source has no project or release until it is published."""
NAME = func.coalesce(projects.c.name, jobs.c.own_name).label("name")
VERSION = func.coalesce(releases.c.version, jobs.c.own_version, "").label("version")

IS_JOBS_WHEEL = (
    (wheels.c.target == jobs.c.target)
    & (wheels.c.filename == any_(jobs.c.filenames))
    & wheels.c.removed_at.is_(None)
)
IS_KEPT_ON_INDEX = wheels.c.removed_at.is_(None) & ~(projects.c.private & wheels.c.from_upstream)
"""Whether the operator has left a wheel in place. Upstream may still have withdrawn its release."""

_VERBS = {Kind.TEST: "testing", Kind.EXAMINE: "examining", Kind.METADATA: "reading metadata"}


@frozen
class JobResult:
    job_id: int | None
    """None, like `version`, for a spec that matched nothing."""
    name: str
    version: str | None
    target: str
    state: State
    reason: Reason | None = None
    wheels: tuple[WheelFile, ...] = ()
    """The job's own, whatever has been built or published since."""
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
    kind: Kind = Kind.BUILD
    origin: Origin = Origin.UPSTREAM
    dependencies: tuple[str, ...] = ()
    """The Requires-Dist of `wheels`."""
    build_requirements: tuple[str, ...] = ()
    """What its last try ran with, as name==version."""
    metadata: SourceMetadata | None = None
    """What a metadata job has read."""
    tests: SuiteResult | None = None
    """What the latest run of the project's own tests showed."""
    test_job_id: int | None = None
    is_replaced: bool = False
    """A later request has taken its place, and no command has said since that it still waits for this one."""

    @property
    def runtime_packages(self) -> tuple[str, ...]:
        own = {package for wheel in self.wheels for package in wheel.runtime_packages}
        return tuple(sorted(own.union(self.examined_packages)))

    @property
    def warning_codes(self) -> tuple[WarningCode, ...]:
        return tuple(warning.code for warning in self.warnings)

    @property
    def state_word(self) -> str:
        """For people. A job that a slave has is in the state `building`, whatever the slave does with it."""
        if self.state is State.BUILDING:
            return _VERBS.get(self.kind, self.state)
        if self.kind is Kind.TEST and self.state is State.UPSTREAM:
            return "tested"
        return "read" if self.kind is Kind.METADATA and self.state is State.BUILT else self.state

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
            "tests": to_json(self.tests and self.tests.counts),
            "tests_summary": self.tests and self.tests.summary,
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


_TEST_JOB, _TEST_ATTEMPT = jobs.alias("test_job"), attempts.alias("test_attempt")
_LAST_TESTS = (
    select(_TEST_JOB.c.id, _TEST_ATTEMPT.c.report)
    .join_from(_TEST_JOB, _TEST_ATTEMPT, _TEST_ATTEMPT.c.job_id == _TEST_JOB.c.id)
    .where(_TEST_JOB.c.tested_job_id == jobs.c.id, _TEST_ATTEMPT.c.outcome == "tested")
    .order_by((_TEST_JOB.c.id + 0).desc())
    .limit(1)
    .lateral()
)


@functools.cache
def _results(offered: bool) -> Select[*tuple[Any, ...]]:
    build = select(*wheels.c["filename", "sha256", "size", "runtime_packages", "requires_python"])
    build = build.add_columns(*wheels.c["dependencies", "armv6_copy", "damaged"]).where(IS_KEPT_ON_INDEX)
    if offered:
        same_place = (wheels.c.release_id == jobs.c.release_id, wheels.c.target == jobs.c.target)
        build = build.where(*same_place, ~wheels.c.locks_only)
        build = build.order_by(wheels.c.build_number.desc()).fetch(1, with_ties=True)
    else:
        build = build.where(IS_JOBS_WHEEL, jobs.c.state == State.BUILT.value)
    rows = build.correlate(jobs, projects).subquery()
    as_list = func.json_agg(aggregate_order_by(rows.table_valued(), *rows.c["armv6_copy", "filename"]))
    note = case((jobs.c.state == State.WAITING.value, _UNMET_NEEDS.scalar_subquery()), else_=jobs.c.note)
    reported = (
        "warnings",
        "warning_codes",
        "runtime_packages",
        "repairs",
        "metadata",
        "tests",
        "build_requirements",
    )
    return (
        select(NAME, VERSION, *jobs.c["id", "target", "state", "reason", "diagnosis", "kind", "origin"])
        .add_columns(*jobs.c["unpublished", "replaced_at"], note.label("note"), last_build_seconds(jobs))
        .add_columns(_LAST_ATTEMPT.c.id.label("attempt"), *_LAST_ATTEMPT.c["slave", "stage"])
        .add_columns(*(_LAST_ATTEMPT.c.report[key].label(key) for key in reported))
        .add_columns(select(as_list).scalar_subquery().label("wheels"))
        .add_columns(_LAST_TESTS.c.id.label("test_job_id"), _LAST_TESTS.c.report.label("test_report"))
        .select_from(NAMED_JOBS.outerjoin(_LAST_ATTEMPT, true()).outerjoin(_LAST_TESTS, true()))
        .where(among(jobs.c.id, "ids"))
    )


_ANY_ENDED = select(func.bool_or(jobs.c.finished_at.is_not(None))).where(among(jobs.c.id, "ids"))


def any_has_ended(connection: Connection, job_ids: Sequence[int]) -> bool:
    """Much cheaper than `results_of`, for a command that must see the end of a job at once."""
    return bool(connection.scalar(_ANY_ENDED, {"ids": list(job_ids)}))


def results_of(connection: Connection, job_ids: Sequence[int], *, offered: bool = False) -> list[JobResult]:
    """The jobs as they stand now, in the order given.

    With `offered`, each has the wheels that installers take of its release, which a failed rebuild leaves.
    """
    if not job_ids:
        return []
    found = {row.id: _result(row) for row in connection.execute(_results(offered), {"ids": list(job_ids)})}
    return [found[job_id] for job_id in job_ids if job_id in found]


_DAMAGED = "The stored {} is missing or damaged, so it is not served: run `wheelfarm check --repair`."


def _wheel_file(stored: dict[str, Any]) -> WheelFile:
    packages = tuple(stored["runtime_packages"])
    return WheelFile(
        stored["filename"], stored["sha256"], stored["size"], packages, stored["requires_python"]
    )


def _result(row: Row[*tuple[Any, ...]]) -> JobResult:
    files = row.wheels or row.unpublished or ()
    damaged = [wheel["filename"] for wheel in files if wheel.get("damaged")]
    is_import = row.origin == Origin.IMPORT and row.state == State.BUILT
    warnings = list(map(WheelWarning, map(WarningCode, row.warning_codes or ()), row.warnings or ()))
    warnings += (WheelWarning(WarningCode.DAMAGED, _DAMAGED.format(filename)) for filename in damaged)
    tests = row.tests and from_json(SuiteResult, row.tests)
    if row.test_report:
        tested = from_json(BuildReport, row.test_report)
        tests = tested.tests
        # That the tests could not be run matters only to a command that asks for them.
        pairs = zip(tested.warning_codes, tested.warnings, strict=True)
        warnings += (WheelWarning(code, text) for code, text in pairs if code is WarningCode.TESTS_FAIL)
    return JobResult(
        job_id=row.id,
        name=row.name,
        version=row.version,
        target=row.target,
        state=State(row.state),
        reason=row.reason and Reason(row.reason),
        wheels=tuple(map(_wheel_file, files)),
        diagnosis=row.diagnosis and from_json(Diagnosis, row.diagnosis),
        warnings=tuple(warnings),
        is_damaged=bool(damaged),
        repairs=tuple(row.repairs or ()),
        examined_packages=tuple(row.runtime_packages or ()),
        note="imported" if is_import else row.note,
        attempt=row.attempt,
        slave=row.slave,
        stage=row.stage,
        last_build_seconds=row.last_build_seconds,
        kind=Kind(row.kind),
        origin=Origin(row.origin),
        dependencies=tuple(files[0]["dependencies"]) if files else (),
        build_requirements=tuple(row.build_requirements or ()),
        metadata=row.metadata and from_json(SourceMetadata, row.metadata),
        tests=tests,
        test_job_id=row.test_job_id,
        is_replaced=row.replaced_at is not None,
    )


class UnofferedBuildError(FarmError):
    def __init__(self, spec: Spec) -> None:
        super().__init__(
            f"The farm has built {spec} only for a trial or with an application's recipe, not for the index",
            f"`wheelfarm log '{spec}'` prints its log, and `wheelfarm add '{spec}'` builds it for all.",
        )


@frozen
class MatchedJob:
    job_id: int
    release_id: int | None
    version: Version
    target: str
    state: State
    audience: Audience
    is_newest: bool
    recipe_digest: str


def matching_jobs(
    connection: Connection, spec: Spec, targets: Collection[str] = (), *, newest_only: bool = True
) -> list[MatchedJob]:
    """The newest job of each release and target, or every job, trials too. The newest release comes first.

    It is an error when there is none.
    """
    project_id = select(projects.c.id).filter_by(name=spec.name).correlate(None).scalar_subquery()
    columns = jobs.c["id", "release_id", "target", "state", "audience", "newest", "recipe_digest"]
    query = select(VERSION, *columns).select_from(NAMED_JOBS)
    if newest_only:
        query = query.where(jobs.c.project_id == project_id, jobs.c.newest)
    else:
        is_named = (jobs.c.project_id == project_id) | (jobs.c.own_name == spec.name)
        query = query.where(is_named, jobs.c.kind.in_([Kind.BUILD.value, Kind.EXAMINE.value]))
    if targets:
        query = query.where(jobs.c.target.in_(targets))
    found = [
        MatchedJob(
            row.id,
            row.release_id,
            Version(row.version),
            row.target,
            State(row.state),
            Audience(row.audience),
            row.newest,
            row.recipe_digest,
        )
        for row in connection.execute(query.order_by(jobs.c.target, jobs.c.id))
    ]
    matched = [each for each in found if spec.specifier.contains(each.version, prereleases=True)]
    if not matched and newest_only and matching_jobs(connection, spec, targets, newest_only=False):
        raise UnofferedBuildError(spec)
    if not matched:
        raise NoMatchError(spec, "job", targets)
    return sorted(matched, key=lambda each: each.version, reverse=True)
