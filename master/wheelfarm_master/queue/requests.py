"""Finding the job that has a request's inputs, or adding it. The inputs are a source, a target and a recipe.

A request never changes what an earlier job builds, so each command gets the wheel that it asked for.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from packaging.version import Version
from sqlalchemy import ColumnElement, Connection, Engine, Row, case, exists, func, select, update

from wheelfarm_common.model.builds import Sdist
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.config.recipe_files import operator_recipe
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.db.tables import jobs, needs, wheels
from wheelfarm_master.queue.attempts import apply_event
from wheelfarm_master.queue.build_orders import UNUSABLE_RECIPE
from wheelfarm_master.queue.job_types import Audience, Kind, Origin, Priority, SkipCause
from wheelfarm_master.queue.jobs import NewJob, add_jobs
from wheelfarm_master.queue.results import IS_JOBS_WHEEL, NAME, NAMED_JOBS, VERSION, JobResult, results_of
from wheelfarm_master.queue.transitions import Restored, Stopped

_REPLACED = Stopped(SkipCause.REPLACED, "The release was asked for again, with another source or recipe.")
_GRACE = timedelta(seconds=2)
"""How long a replaced job runs on, so that a command which waits for it can say so."""
_PASSING_FAULTS = (Reason.DOWNLOAD_FAILED, Reason.LOST)
_IS_OPEN = jobs.c.finished_at.is_(None)


@frozen
class EarlierJob:
    id: int
    state: State
    kind: Kind
    origin: Origin
    audience: Audience
    source: Sdist | None
    """None until the job is asked for or claimed."""
    recipe_digest: str | None
    """None while the job would take whichever recipe the farm has."""
    forced: bool = False
    lacked_sdist: bool = False
    filenames: tuple[str, ...] = ()
    has_lost_wheels: bool = False
    """Whether what it published has been removed or damaged."""


def has_same_inputs(job: EarlierJob, new: NewJob) -> bool:
    if new.filenames:
        # The request is for a wheel on the index. A recipe bears only on its examination.
        is_same_wheel = set(job.filenames) == set(new.filenames)
        return is_same_wheel and (job.kind is Kind.BUILD or _has_same_recipe(job, new))
    if job.origin is not new.origin or not _has_same_recipe(job, new):
        return False
    if new.state is State.UPSTREAM:
        # A build will do as well as upstream's wheel, unless it has ended without a wheel.
        return job.kind is Kind.EXAMINE or job.state is State.BUILT or not job.state.is_final
    return job.kind is new.kind and _has_same_source(job, new)


def _has_same_recipe(job: EarlierJob, new: NewJob) -> bool:
    if job.recipe_digest is None:
        return new.audience is Audience.EVERYONE
    return job.recipe_digest == new.recipe_digest


def _has_same_source(job: EarlierJob, new: NewJob) -> bool:
    if job.source is None or new.source is None:
        return job.origin is Origin.UPSTREAM
    had, asked = job.source.snapshot, new.source.snapshot
    if had and asked and new.kind is Kind.BUILD:
        return had.fingerprint == asked.fingerprint and set(asked.served) <= set(had.served)
    if algorithms := job.source.hashes.keys() & new.source.hashes.keys():
        return all(job.source.hashes[each] == new.source.hashes[each] for each in algorithms)
    return job.source.filename == new.source.filename


def answers(job: EarlierJob, new: NewJob) -> bool:
    """Whether a job with the same inputs makes a new one needless."""
    if job.state is State.SKIPPED:
        return False
    if job.state is State.BUILT:
        return bool(new.filenames) or not job.has_lost_wheels
    if job.audience < new.audience:
        return False  # Only finished wheels can be published afterwards.
    if job.lacked_sdist or new.state is State.FAILED:
        # With and without --force, a missing sdist has different explanations.
        return job.lacked_sdist and new.state is State.FAILED and job.forced == new.forced
    has_fallen_back = job.kind is Kind.BUILD and job.state is State.UPSTREAM
    return not (has_fallen_back and new.forced)


def place_job(connection: Connection, settings: Settings, new: NewJob, *, again: bool = False) -> int:
    """The id of the job that answers a request. Call it with the project locked, if the job has one.

    For everyone, that job becomes its release's newest. `again` adds a job whatever has been built before.
    """
    earlier = [] if again else _earlier_jobs(connection, new)
    job = next((each for each in earlier if has_same_inputs(each, new)), None)
    if job and (not answers(job, new) or _deserves_retry(connection, settings, job.id)):
        job = None
    if new.audience is Audience.EVERYONE:
        _replace_newest(connection, new, job.id if job else None)
    if job is None:
        return add_jobs(connection, [new])[0]
    _join(connection, job, new)
    return job.id


def _earlier_jobs(connection: Connection, new: NewJob) -> list[EarlierJob]:
    """The release's newest first, and then the latest. The open ones can't be claimed until the commit."""
    same: list[ColumnElement[bool]] = [jobs.c.target == new.target, jobs.c.kind != Kind.TEST.value]
    if new.origin is Origin.OWN:
        same.append(jobs.c.own_name == new.own_name)
    else:
        same += [jobs.c.project_id == new.project_id, jobs.c.release_id == new.release_id]
    connection.execute(
        select(jobs.c.id).where(*same, _IS_OPEN).order_by("id").with_for_update(key_share=True)
    )
    is_whole = select(func.bool_and(~wheels.c.damaged)).where(IS_JOBS_WHEEL).scalar_subquery()
    query = select(jobs, is_whole.label("is_whole")).where(*same)
    return [
        _earlier_job(row)
        for row in connection.execute(query.order_by(jobs.c.newest.desc(), jobs.c.id.desc()))
        if new.own_version is None
        or (row.own_version and Version(row.own_version) == Version(new.own_version))
    ]


def _earlier_job(row: Row[*tuple[Any, ...]]) -> EarlierJob:
    is_undecided = row.recipe is None and row.state == State.QUEUED
    return EarlierJob(
        row.id,
        State(row.state),
        Kind(row.kind),
        Origin(row.origin),
        Audience(row.audience),
        row.source and from_json(Sdist, row.source),
        None if is_undecided else row.recipe_digest,
        forced=row.forced,
        lacked_sdist=row.reason == Reason.NO_SDIST,
        filenames=tuple(row.filenames),
        has_lost_wheels=bool(row.filenames) and not row.is_whole,
    )


def _join(connection: Connection, job: EarlierJob, new: NewJob) -> None:
    change = update(jobs).filter_by(id=job.id)
    if new.audience > job.audience:
        place = {"project_id": new.project_id, "release_id": new.release_id}
        connection.execute(change.values(audience=new.audience, **place))
    if new.audience is Audience.EVERYONE:
        connection.execute(change.where(~jobs.c.newest).values(newest=True, replaced_at=None))
    if job.state.is_final:
        return
    # From now on the job keeps its inputs. The source's URL may be newer than the job's.
    source = job.source if job.origin is Origin.OWN else new.source
    inputs = {"source": to_json(source), "recipe": to_json(new.recipe), "recipe_digest": new.recipe_digest}
    connection.execute(
        change.values(
            forced=job.forced or new.forced,
            priority=func.least(jobs.c.priority, new.priority),
            turn=new.turn,
            not_before=None,
            # An operator who asks again may have given a slave more memory, or have none that is larger.
            min_memory_mb=0 if new.priority is Priority.OPERATOR else jobs.c.min_memory_mb,
            **inputs,
        )
    )
    announce(connection, Channel.QUEUE)


def _replace_newest(connection: Connection, new: NewJob, successor: int | None) -> None:
    """An open job that gives way is stopped, unless a command or another job still waits for it."""
    is_needed = exists().where(needs.c.needed_job_id == jobs.c.id)
    newest = update(jobs).filter_by(release_id=new.release_id, target=new.target, newest=True)
    replaced = connection.execute(
        newest.where(jobs.c.id.is_distinct_from(successor))
        .values(newest=False, replaced_at=case((_IS_OPEN & ~is_needed, func.clock_timestamp())))
        .returning(*jobs.c["id", "state", "replaced_at"])
    ).first()
    # A queued job has no work to lose, so it needs no grace.
    if replaced and replaced.replaced_at and replaced.state == State.QUEUED:
        apply_event(connection, [replaced.id], _REPLACED)


def stop_replaced_jobs(connection: Connection) -> None:
    """This locks no project, so it must never wait for a job. The master's next sweep takes what it skips."""
    overdue = select(jobs.c.id).where(_IS_OPEN, jobs.c.replaced_at < func.now() - _GRACE)
    job_ids = connection.scalars(overdue.with_for_update(key_share=True, skip_locked=True)).all()
    apply_event(connection, job_ids, _REPLACED)


def awaited_results(database: Engine, job_ids: Sequence[int]) -> list[JobResult]:
    """`results_of` for a command that waits. A replaced job runs on, or starts over if it was stopped."""
    with database.connect() as connection:
        results = results_of(connection, job_ids)
        while replaced := [each.job_id for each in results if each.job_id and each.is_replaced]:
            apply_event(connection, replaced, Restored(SkipCause.REPLACED, State.QUEUED))
            connection.execute(update(jobs).where(jobs.c.id.in_(replaced)).values(replaced_at=None))
            connection.commit()
            results = results_of(connection, job_ids)
    return results


def set_companions(connection: Connection, job_ids: Sequence[int], companions: Sequence[int]) -> None:
    """These jobs take the companions' wheels, and no others of those names, to build and to verify."""
    for job_id in job_ids:
        others = [each for each in companions if each != job_id]
        connection.execute(update(jobs).where(jobs.c.id == job_id, _IS_OPEN).values(companions=others))


def _deserves_retry(
    connection: Connection, settings: Settings, job_id: int, seen: frozenset[int] = frozenset()
) -> bool:
    """Whether a job failed for a cause that may have gone, or for want of a build requirement that did."""
    diagnosis = connection.scalar(select(jobs.c.diagnosis).filter_by(id=job_id))
    if diagnosis is None or job_id in seen:
        return False
    if diagnosis["reason"] in _PASSING_FAULTS or diagnosis.get("subject") == UNUSABLE_RECIPE:
        return True
    refused = select(needs.c.needed_job_id).where(needs.c.job_id == job_id, needs.c.refusal.is_not(None))
    query = select(NAME, VERSION, *jobs.c["id", "target", "newest", "diagnosis", "recipe_digest"])
    for needed in connection.execute(query.select_from(NAMED_JOBS).where(jobs.c.id.in_(refused))).all():
        if not needed.newest or _deserves_retry(connection, settings, needed.id, seen | {job_id}):
            return True
        recipe = operator_recipe(settings, needed.name, needed.version, needed.target)
        if needed.diagnosis and recipe.digest != needed.recipe_digest:
            return True
    return False
