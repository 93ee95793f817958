"""Falling back to upstream's pure wheel, when the farm can't build the extensions that PCs get."""

from dataclasses import replace

from packaging.version import Version
from sqlalchemy import Connection, select

from wheelfarm_common.index_pages.listing import ListedFile, ListedRelease
from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_master.catalogue.choice import withheld_extensions
from wheelfarm_master.db.tables import wheels
from wheelfarm_master.queue.claims import Job
from wheelfarm_master.queue.job_types import Kind, Origin
from wheelfarm_master.queue.results import JobResult

ONLY_PURE = Diagnosis(
    Reason.UNKNOWN,
    "The build of the sdist made a wheel with no compiled code either.",
    "Its log shows what it left out. A recipe can add the tool, or set the variable, that turns it on.",
    subject="pure wheel",
)


def fallback_warning(job: Job, target: Target) -> WheelWarning | None:
    """For a job that ends as `upstream` if its build fails. None when a failure of this job is a failure."""
    is_upstreams_build = (job.standing.kind, job.standing.origin) == (Kind.BUILD, Origin.UPSTREAM)
    if job.forced or not job.upstream_wheels or not is_upstreams_build:
        return None
    compiled = withheld_extensions(ListedRelease(Version(job.version), job.upstream_wheels, None), target)
    return compiled and _gap(compiled, target, "the farm could not build them")


def with_unbuildable_gap(result: JobResult, release: ListedRelease, target: Target) -> JobResult:
    """With the same warning for a release that has no sdist to try."""
    is_untried = result.state is State.UPSTREAM and result.kind is Kind.EXAMINE
    if is_untried and (compiled := withheld_extensions(release, target)):
        warning = _gap(compiled, target, "upstream has no sdist to build them from")
        return replace(result, warnings=(*result.warnings, warning))
    return result


def _gap(compiled: ListedFile, target: Target, why: str) -> WheelWarning:
    return WheelWarning(
        WarningCode.ABSENT_EXTENSION,
        f"Upstream's wheel for {target.name} is pure Python, without the compiled extensions that PCs get "
        f"in {compiled.filename}, and {why}: expect it to be slower, or try another release.",
    )


def has_earlier_build(connection: Connection, job: Job) -> bool:
    """Installers then keep the farm's wheel, and a failed rebuild leaves no gap to warn of."""
    earlier = select(wheels.c.id).filter_by(release_id=job.release_id, target=job.target, removed_at=None)
    return connection.scalar(earlier.limit(1)) is not None
