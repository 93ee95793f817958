"""Queueing a release that someone has asked for, or reporting the result that it already has."""

from dataclasses import replace
from typing import Any

from packaging.version import Version
from sqlalchemy import Connection, Row, case, func, select

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.choice import initial_state
from wheelfarm_master.catalogue.listings import RecordedProject
from wheelfarm_master.catalogue.releases import lock_projects, pin_release
from wheelfarm_master.catalogue.snapshots import HAS_SNAPSHOT
from wheelfarm_master.config.recipe_files import operator_recipe, project_files
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.tables import attempts, jobs, needs, projects, releases, wheels
from wheelfarm_master.queue.attempts import cancel_attempts
from wheelfarm_master.queue.build_orders import UNUSABLE_RECIPE
from wheelfarm_master.queue.jobs import NewJob, Priority, promote_jobs, renew_jobs, return_to_queue
from wheelfarm_master.queue.results import JobResult, results_of
from wheelfarm_master.upstream.listing import Listing


def no_match(spec: Spec, listing: Listing | None, target: Target) -> JobResult:
    """The result for a spec that means no release. `listing` is None for an unknown project."""
    diagnosis = Diagnosis(Reason.NO_SDIST, *_why_no_match(spec, listing, target))
    return JobResult(None, spec.name, None, target.name, State.FAILED, Reason.NO_SDIST, diagnosis=diagnosis)


def _why_no_match(spec: Spec, listing: Listing | None, target: Target) -> tuple[str, str]:
    if listing is None:
        return f"Upstream has no project named {spec.name}.", "Check the spelling."
    if listing.is_private:
        return (
            f"{spec.name} is a private name, and the farm has nothing that matches {spec} for {target.name}.",
            f"Import its wheel or build its source. To trust upstream, run `wheelfarm public {spec.name}`.",
        )
    if listing.is_quarantined:
        return f"Upstream has quarantined {spec.name}.", "Don't install it."
    others = [str(version) for version in listing.releases if not spec.specifier.contains(version, True)]
    advice = "Ask the project for a release that fits."
    if others:
        advice = f"Choose another release, such as {', '.join(others[:5])}."
    matches = [each for each in listing.releases.values() if spec.specifier.contains(each.version, True)]
    if not matches:
        return f"Upstream has no release that matches {spec}.", advice
    if all(each.yank is not None for each in matches):
        return f"Every release that matches {spec} is yanked.", "To build one anyway, pin it with ==."
    if not any(target.allows_python(each.requires_python) for each in matches):
        needed = matches[0].requires_python
        return f"{spec} needs Python {needed}, and {target.name} has {target.python}.", advice
    return f"No release that matches {spec} has an sdist, or a wheel for {target.name}.", advice


def queue_release(
    connection: Connection,
    settings: Settings,
    project: RecordedProject,
    version: Version,
    target: Target,
    *,
    forced: bool = False,
    pinned: bool = False,
    priority: Priority = Priority.OPERATOR,
) -> JobResult:
    """Queue a chosen release, or report the result that it already has."""
    # A broken recipe is reported now, to the one who can mend it.
    operator_recipe(settings, project.listing.name, str(version), target.name)
    state = initial_state(project.listing.releases[version], target, forced)
    new = NewJob(project.id, project.release_ids[version], target.name, priority, state, forced=forced)
    lock_projects(connection, [project.id])
    if pinned:
        pin_release(connection, new.release_id)
    return place_job(connection, settings, new)


def place_job(connection: Connection, settings: Settings, new: NewJob) -> JobResult:
    """Add the job, unless the release's newest job answers the request. Call it with the project locked."""
    newest = _JOB.where(jobs.c.release_id == new.release_id, jobs.c.target == new.target, jobs.c.newest)
    job = connection.execute(newest.with_for_update(key_share=True, of=jobs)).first()
    if job is None or _was_never_built(job, new) or _deserves_retry(connection, settings, job):
        renew_jobs(connection, [new])
    elif (
        job.state == State.BUILT and job.has_sdist and (job.is_damaged or _inputs_have_changed(settings, job))
    ):
        # Installers take the farm's wheel even where upstream has one by now, so that is the one to renew.
        forced = new.forced or new.state is State.UPSTREAM
        renew_jobs(connection, [replace(new, state=State.QUEUED, forced=forced)])
    else:
        if job.state == State.BUILDING and _inputs_have_changed(settings, job):
            cancel_attempts(connection, [job.id])
            return_to_queue(connection, job.id)
        promote_jobs(connection, [new])
    return results_of(connection, [connection.execute(newest).one().id])[0]


_JOB = (
    select(
        jobs,
        projects.c.name,
        releases.c.version,
        releases.c.sdist.is_not(None).label("has_sdist"),
        case((HAS_SNAPSHOT, releases.c.released_at)).label("snapshot_at"),
        select(func.max(attempts.c.started_at))
        .where(attempts.c.job_id == jobs.c.id)
        .scalar_subquery()
        .label("claimed_at"),
        select(wheels.c.damaged)
        .filter_by(release_id=jobs.c.release_id, target=jobs.c.target, removed_at=None)
        .order_by(wheels.c.build_number.desc(), wheels.c.damaged.desc())
        .limit(1)
        .scalar_subquery()
        .label("is_damaged"),
    )
    .join_from(jobs, projects)
    .join(releases, releases.c.id == jobs.c.release_id)
)

_PASSING_FAULTS = (Reason.DOWNLOAD_FAILED, Reason.LOST)


def _was_never_built(job: Row[Any], new: NewJob) -> bool:
    """Whether a job ended without a build, and in another way than the requested one would."""
    if _fell_back(job) and not new.forced:
        return False
    if job.reason == Reason.NO_SDIST and job.forced != new.forced:
        return True  # The two have different explanations.
    unbuilt = job.state == State.UPSTREAM or job.reason == Reason.NO_SDIST
    return bool(job.state == State.SKIPPED or (unbuilt and job.state != new.state))


def _fell_back(job: Row[Any]) -> bool:
    """Whether upstream's pure wheel stands in for a build that failed."""
    return bool(job.state == State.UPSTREAM and job.diagnosis)


def _deserves_retry(
    connection: Connection, settings: Settings, job: Row[Any], seen: frozenset[int] = frozenset()
) -> bool:
    """Whether a job failed for a cause that may have gone, or for want of a build requirement that did."""
    if not (job.state == State.FAILED or _fell_back(job)) or job.id in seen:
        return False
    if (job.reason or job.diagnosis["reason"]) in _PASSING_FAULTS or _inputs_have_changed(settings, job):
        return True
    if job.reason == Reason.UNKNOWN and (job.diagnosis or {}).get("subject") == UNUSABLE_RECIPE:
        return True
    refused = select(needs.c.needed_job_id).where(needs.c.job_id == job.id, needs.c.refusal.is_not(None))
    return any(
        not needed.newest or _deserves_retry(connection, settings, needed, seen | {job.id})
        for needed in connection.execute(_JOB.where(jobs.c.id.in_(refused))).all()
    )


def _inputs_have_changed(settings: Settings, job: Row[Any]) -> bool:
    """Whether the own source or the operator's recipe differs from what the job's last attempt was given."""
    # A wheel that was imported stands for the source as it was at that time.
    given_at = job.claimed_at if job.claimed_at and job.note is None else job.finished_at
    if job.snapshot_at and given_at and job.snapshot_at > given_at:
        return True
    if job.claimed_at is None or job.note is not None:
        return False  # No slave built it, or an imported wheel took the place of its build.
    digest = operator_recipe(settings, job.name, job.version, job.target).digest
    if job.recipe_digest is not None:
        return bool(digest != job.recipe_digest)
    # The job is from before digests were kept, so only the time of the file can tell.
    edits = (file.stat().st_mtime for file in project_files(settings, job.name))
    return bool(digest) and any(edited > job.claimed_at.timestamp() for edited in edits)
