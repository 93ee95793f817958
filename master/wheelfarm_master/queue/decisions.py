"""An operator's decisions about jobs: cancel, skip, unskip and requeue.

Each returns the jobs that it touched. Roll the transaction back to see what one would do.
"""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, func, insert, or_, select, update

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.catalogue.choice import is_pin
from wheelfarm_master.catalogue.releases import add_projects, lock_project, matching_releases, pin_release
from wheelfarm_master.db.tables import jobs, projects, releases, skips
from wheelfarm_master.queue.attempts import cancel_attempts
from wheelfarm_master.queue.jobs import NewJob, Priority, renew_jobs
from wheelfarm_master.queue.results import matching_jobs


def end_open_jobs(connection: Connection, job_ids: Sequence[int], state: State, note: str) -> list[int]:
    """Give these jobs a final state, unless they have one, and stop their running attempts."""
    ended = connection.scalars(
        update(jobs)
        .where(jobs.c.id.in_(job_ids), jobs.c.finished_at.is_(None))
        .values(state=state.value, note=note, finished_at=func.now())
        .returning(jobs.c.id)
    ).all()
    cancel_attempts(connection, ended)
    return list(ended)


def cancel(connection: Connection, spec: Spec, targets: Collection[str]) -> list[int]:
    lock_project(connection, spec.name)
    matched = [job.job_id for job in matching_jobs(connection, spec, targets)]
    ended = end_open_jobs(connection, matched, State.SKIPPED, "cancelled")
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
        select(jobs, releases.c.sdist.is_not(None).label("has_sdist"), turn.label("new_turn"))
        .join(releases, releases.c.id == jobs.c.release_id)
        .join(projects, projects.c.id == jobs.c.project_id)
        .where(jobs.c.id.in_(job_ids), ~WITHDRAWN_UPSTREAM)
    )
    new = []
    for row in rows:
        # One with a diagnosis has fallen back to upstream's pure wheel, and may yet build.
        if row.state == State.UPSTREAM and not row.forced and not row.diagnosis:
            continue
        state = State.QUEUED if row.has_sdist else State.FAILED
        new.append(
            NewJob(row.project_id, row.release_id, row.target, priority, state, row.new_turn, row.forced)
        )
    renew_jobs(connection, new)
    successors = {row.old: row.id for row in connection.execute(_SUCCESSORS, {"ids": list(job_ids)})}
    return [successors[job_id] for job_id in job_ids if job_id in successors]


def requeue_release(connection: Connection, spec: Spec, targets: Collection[str]) -> list[int]:
    """Build the newest recorded match again, on each target that has a job for it."""
    lock_project(connection, spec.name)
    matched = matching_jobs(connection, spec, targets)
    release = matched[0]
    if is_pin(spec.specifier):
        pin_release(connection, release.release_id)
    withdrawn = select(WITHDRAWN_UPSTREAM).join_from(releases, projects)
    if connection.scalar(withdrawn.where(releases.c.id == release.release_id)):
        raise FarmError(
            f"Upstream has yanked, deleted or quarantined {spec.name} {release.version}",
            "Choose another release. A yanked one is built when it is pinned with ==.",
        )
    return requeue(
        connection, [job.job_id for job in matched if job.version == release.version], Priority.OPERATOR
    )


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
    query = select(jobs.c.id, jobs.c.state, jobs.c.note).where(jobs.c.project_id == project_id, jobs.c.newest)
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
    ended = end_open_jobs(connection, [job.id for job in in_scope], State.SKIPPED, reason)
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
    lifted = set(connection.scalars(delete(skips).where(*within).returning(skips.c.reason)))
    if connection.scalar(select(func.count()).where(*covering)):
        raise FarmError(f"A wider skip covers {spec}", f"Lift it with `wheelfarm unskip {spec.name}`.")
    if not lifted:
        raise FarmError(f"{spec} is not skipped", "To build a cancelled job, use `wheelfarm requeue`.")
    in_scope = _jobs_in_scope(connection, project_id, release_ids, targets)
    held = [job.id for job in in_scope if job.state == State.SKIPPED and job.note in lifted]
    return requeue(connection, held, Priority.OPERATOR if len(held) <= 10 else Priority.BACKLOG)
