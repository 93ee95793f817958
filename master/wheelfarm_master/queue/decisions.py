"""An operator's decisions about jobs: cancel, skip, unskip and requeue.

Each returns the jobs that it touched. Roll the transaction back to see what one would do.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, func, insert, or_, select

from wheelfarm_common.model.builds import Snapshot
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.records import from_json
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.catalogue.choice import is_pin
from wheelfarm_master.catalogue.releases import (
    NoMatchError,
    add_projects,
    lock_project,
    matching_releases,
    pin_release,
)
from wheelfarm_master.config.recipe_files import WrittenRecipe
from wheelfarm_master.db.tables import jobs, projects, releases, skips
from wheelfarm_master.queue.attempts import apply_event
from wheelfarm_master.queue.job_types import Audience, Kind, Origin, Priority, SkipCause
from wheelfarm_master.queue.jobs import NewJob, add_jobs, renew_jobs
from wheelfarm_master.queue.results import matching_jobs
from wheelfarm_master.queue.transitions import Stopped


def cancel(connection: Connection, spec: Spec, targets: Collection[str]) -> list[int]:
    lock_project(connection, spec.name)
    matched = matching_jobs(connection, spec, targets, newest_only=False)
    open_jobs = [job.job_id for job in matched if not job.state.is_final]
    ended = apply_event(connection, open_jobs, Stopped(SkipCause.CANCELLED, "cancelled"))
    if not ended:
        raise FarmError(f"No job of {spec} is queued, waiting or building", f"See `wheelfarm show '{spec}'`.")
    return ended


WITHDRAWN_UPSTREAM = or_(
    projects.c.status == "quarantined",
    projects.c.deleted,
    releases.c.deleted,
    releases.c.upstream_yank.is_not(None) & ~releases.c.pinned,
)
"""A release that is not to be built, unless it is only yanked and someone has pinned it."""

_OLD = jobs.alias("old")
_SUCCESSORS = (
    select(_OLD.c.id.label("old"), jobs.c.id)
    .join_from(_OLD, jobs, (jobs.c.release_id == _OLD.c.release_id) & (jobs.c.target == _OLD.c.target))
    .where(_OLD.c.id.in_(bindparam("ids")), jobs.c.newest)
)


def requeue(connection: Connection, job_ids: Sequence[int], priority: Priority) -> list[int]:
    """Follow each finished job with a new one, which inherits `forced`. Skips and withdrawals hold."""
    newest_first = releases.c.released_at.desc().nulls_last()
    turn = func.row_number().over(partition_by=(jobs.c.project_id, jobs.c.target), order_by=newest_first) - 1
    rows = connection.execute(
        select(*jobs.c["project_id", "release_id", "target", "state", "kind", "forced"], turn.label("turn"))
        .add_columns(*projects.c["name", "private"], *releases.c["version", "snapshot"])
        .add_columns(releases.c.sdist.is_not(None).label("has_sdist"))
        .join_from(jobs, releases, releases.c.id == jobs.c.release_id)
        .join(projects, projects.c.id == jobs.c.project_id)
        .where(jobs.c.id.in_(job_ids), ~WITHDRAWN_UPSTREAM)
    )
    new = []
    for row in rows:
        if row.state == State.UPSTREAM and row.kind == Kind.EXAMINE:
            continue
        state = State.QUEUED if row.has_sdist else State.FAILED
        job = NewJob(row.project_id, row.release_id, row.target, priority, state, row.turn, row.forced)
        if row.private and row.snapshot:
            job = job.for_own_source(row.name, row.version, from_json(Snapshot, row.snapshot))
        new.append(job)
    renew_jobs(connection, new)
    successors = {row.old: row.id for row in connection.execute(_SUCCESSORS, {"ids": list(job_ids)})}
    return [successors[job_id] for job_id in job_ids if job_id in successors]


def requeue_release(connection: Connection, spec: Spec, targets: Collection[str]) -> list[int]:
    """Build the newest recorded match again, on each target that has a job for it."""
    lock_project(connection, spec.name)
    every_job = matching_jobs(connection, spec, targets, newest_only=False)
    matched = [job for job in every_job if job.audience is not Audience.COMMAND]
    if not matched:
        raise NoMatchError(spec, "job", targets)
    release = matched[0]
    assert release.release_id
    if is_pin(spec.specifier):
        pin_release(connection, release.release_id)
    withdrawn = select(WITHDRAWN_UPSTREAM).join_from(releases, projects)
    if connection.scalar(withdrawn.where(releases.c.id == release.release_id)):
        raise FarmError(
            f"Upstream has yanked, deleted or quarantined {spec.name} {release.version}",
            "Choose another release. A yanked one is built when it is pinned with ==.",
        )
    of_release = [job for job in matched if job.version == release.version]
    for_locks = [job.job_id for job in of_release if job.audience is Audience.LOCKS]
    newest = [job.job_id for job in of_release if job.is_newest]
    return requeue(connection, newest, Priority.OPERATOR) + _requeue_for_locks(connection, for_locks)


def _requeue_for_locks(connection: Connection, job_ids: Sequence[int]) -> list[int]:
    """Each application's recipe that has given a wheel, and the last one that was tried on each target."""
    rows = connection.execute(select(jobs).where(jobs.c.id.in_(job_ids)).order_by(jobs.c.id)).all()
    last_tried = {row.target: row.id for row in rows}.values()
    new = []
    for row in {(row.target, row.recipe_digest): row for row in rows}.values():
        is_wanted = row.state == State.BUILT or (row.finished_at and row.id in last_tried)
        if is_wanted and row.kind == Kind.BUILD and row.origin == Origin.UPSTREAM:
            job = NewJob(row.project_id, row.release_id, row.target, Priority.OPERATOR, forced=row.forced)
            new.append(replace(job, audience=Audience.LOCKS, recipe=from_json(WrittenRecipe, row.recipe)))
    return add_jobs(connection, new)


def failed_jobs(connection: Connection, reason: Reason | None, targets: Collection[str]) -> list[int]:
    """Failures that another build might mend. A release without an sdist is not one, unless asked for."""
    query = select(jobs.c.id).select_from(
        jobs.join(releases).join(projects, projects.c.id == jobs.c.project_id)
    )
    query = query.where(jobs.c.newest, jobs.c.state == State.FAILED.value, ~WITHDRAWN_UPSTREAM)
    query = query.where(jobs.c.reason == reason.value if reason else jobs.c.reason != Reason.NO_SDIST.value)
    if targets:
        query = query.where(jobs.c.target.in_(targets))
    return list(connection.scalars(query.order_by(jobs.c.project_id, jobs.c.id)))


def _scope(connection: Connection, spec: Spec) -> tuple[int, list[int | None]]:
    """A spec's project, locked, and its releases, where None is every release. A bare name may be new."""
    if not spec.specifier:
        add_projects(connection, [spec.name])
    lock_project(connection, spec.name)
    if spec.specifier:
        matched = matching_releases(connection, spec)
        return matched[0].project_id, [release.release_id for release in matched]
    return connection.execute(select(projects.c.id).filter_by(name=spec.name)).scalar_one(), [None]


def _jobs_in_scope(
    connection: Connection, project_id: int, release_ids: list[int | None], targets: Collection[str]
) -> list[Row[Any]]:
    query = select(*jobs.c["id", "state", "skip_cause"]).filter_by(project_id=project_id)
    query = query.where(jobs.c.newest | jobs.c.finished_at.is_(None))
    if release_ids != [None]:
        query = query.where(jobs.c.release_id.in_(release_ids))
    if targets:
        query = query.where(jobs.c.target.in_(targets))
    return list(connection.execute(query.order_by(jobs.c.id)))


def skip(connection: Connection, spec: Spec, targets: Collection[str], reason: str) -> list[int]:
    """Stop building what matches. Published wheels stay."""
    project_id, release_ids = _scope(connection, spec)
    rules = [
        {"project_id": project_id, "release_id": release_id, "target": target, "reason": reason}
        for release_id in release_ids
        for target in (targets if targets else (None,))
    ]
    connection.execute(insert(skips), rules)
    in_scope = _jobs_in_scope(connection, project_id, release_ids, targets)
    ended = apply_event(connection, [job.id for job in in_scope], Stopped(SkipCause.RULE, reason))
    # The new job starts as skipped, and the failed one stays on record.
    unbuilt = [job.id for job in in_scope if job.state in (State.FAILED, State.SKIPPED)]
    return ended + requeue(connection, unbuilt, Priority.BACKLOG)


def unskip(connection: Connection, spec: Spec, targets: Collection[str]) -> list[int]:
    """Lift the skips that match, and queue what they held back."""
    project_id, release_ids = _scope(connection, spec)
    within, covering = [skips.c.project_id == project_id], [skips.c.project_id == project_id]
    if spec.specifier:
        within.append(skips.c.release_id.in_(release_ids))
        covering.append(or_(within[-1], skips.c.release_id.is_(None)))
    if targets:
        within.append(skips.c.target.in_(targets))
        covering.append(or_(within[-1], skips.c.target.is_(None)))
    lifted = connection.execute(delete(skips).where(*within)).rowcount
    if connection.scalar(select(func.count()).where(*covering)):
        raise FarmError(f"A wider skip covers {spec}", f"Lift it with `wheelfarm unskip {spec.name}`.")
    if not lifted:
        raise FarmError(f"{spec} is not skipped", "To build a cancelled job, use `wheelfarm requeue`.")
    in_scope = _jobs_in_scope(connection, project_id, release_ids, targets)
    held = [job.id for job in in_scope if job.skip_cause == SkipCause.RULE]
    return requeue(connection, held, Priority.OPERATOR if len(held) <= 10 else Priority.BACKLOG)
