"""Queueing a release that someone has asked for, or reporting the result that it already has."""

from packaging.version import Version
from sqlalchemy import Connection, select

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.choice import initial_state
from wheelfarm_master.catalogue.listings import RecordedProject
from wheelfarm_master.catalogue.locks import lock_projects
from wheelfarm_master.catalogue.releases import pin_release
from wheelfarm_master.config.recipe_files import operator_recipe
from wheelfarm_master.db.tables import jobs
from wheelfarm_master.farm import Farm
from wheelfarm_master.queue.jobs import NewJob, Priority, promote_jobs, renew_jobs
from wheelfarm_master.queue.results import JobResult, results_of
from wheelfarm_master.upstream.listing import Listing


def no_match(spec: Spec, listing: Listing | None, target: Target) -> JobResult:
    """The result for a spec that means no release. `listing` is None for an unknown project."""
    diagnosis = Diagnosis(Reason.NO_SDIST, *_why_no_match(spec, listing, target))
    return JobResult(None, spec.name, None, target.name, State.FAILED, Reason.NO_SDIST, diagnosis=diagnosis)


def _why_no_match(spec: Spec, listing: Listing | None, target: Target) -> tuple[str, str]:
    if listing is None:
        return f"Upstream has no project named {spec.name}.", "Check the spelling."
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


def _is_open_question(state: State, reason: str | None, would_be: State) -> bool:
    """Whether a finished job settles nothing for this request, because no build was behind it."""
    unbuilt = state is State.UPSTREAM or reason == Reason.NO_SDIST
    return state is State.SKIPPED or (unbuilt and would_be is not state)


def queue_release(
    farm: Farm,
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
    operator_recipe(farm.settings, project.listing.name, str(version), target.name)
    state = initial_state(project.listing.releases[version], target, forced)
    new = NewJob(project.id, project.release_ids[version], target.name, priority, state, forced=forced)
    with farm.database.begin() as connection:
        lock_projects(connection, [project.id])
        if pinned:
            pin_release(connection, new.release_id)
        return place_job(connection, new)


def place_job(connection: Connection, new: NewJob) -> JobResult:
    """Call it with the project locked."""
    newest = select(jobs.c.id, jobs.c.state, jobs.c.reason).filter_by(
        release_id=new.release_id, target=new.target, newest=True
    )
    job = connection.execute(newest.with_for_update(key_share=True)).first()
    if job is None or _is_open_question(State(job.state), job.reason, new.state):
        renew_jobs(connection, [new])
    else:
        promote_jobs(connection, [new])
    return results_of(connection, [connection.execute(newest).one().id])[0]
