"""What a project's listing means for the queue: the jobs to add, to end and to bring back."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version
from sqlalchemy import Connection, or_, select

from wheelfarm_common.index_pages.listing import Listing
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.choice import choose_release, initial_state, is_yanked_for
from wheelfarm_master.catalogue.listings import RecordedProject, unpack
from wheelfarm_master.catalogue.recording import Change
from wheelfarm_master.catalogue.releases import lock_projects, read_releases
from wheelfarm_master.catalogue.watching import BACKFILL, WatchAll, read_watch_all
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.batches import among
from wheelfarm_master.db.state import write_state
from wheelfarm_master.db.tables import farm_state, jobs, listings, projects, releases
from wheelfarm_master.queue.attempts import apply_event
from wheelfarm_master.queue.job_types import Kind, Origin, Priority, SkipCause
from wheelfarm_master.queue.jobs import NewJob, add_jobs, renew_jobs
from wheelfarm_master.queue.transitions import Stopped, WheelWillDo

YANKED = "Upstream has yanked this release."
DELETED = "Upstream has deleted this release's source."
QUARANTINED = "Upstream has quarantined this project."

_SUPPLIED = "Upstream has added a wheel that the target can install."
_ANY_VERSION = SpecifierSet()


@frozen
class Interest:
    """How the farm follows one project."""

    targets: Sequence[Target]
    fresh: Collection[Version] = ()
    """Releases that have just appeared or changed, since the farm began to follow."""
    backlog: Collection[Version] = ()
    """Older releases that are wanted too."""
    in_demand: bool = False
    """Whether its newest release goes ahead of the backlog."""


def interest_in(
    project: RecordedProject,
    watched_targets: Sequence[str],
    everything: WatchAll | None,
    targets: Mapping[str, Target],
    followed: Collection[Version],
) -> Interest:
    """What watching by name and watching everything ask for together. An unknown target is left out."""
    names = dict.fromkeys([*watched_targets, *(everything.targets if everything else ())])
    return Interest(
        [targets[name] for name in names if name in targets],
        backlog=project.listing.releases if everything and everything.older else followed,
        in_demand=bool(watched_targets),
    )


def wanted_jobs(project: RecordedProject, interest: Interest) -> Iterator[NewJob]:
    """A job for the release that pip would choose on each target, and for the others of interest."""
    for target in interest.targets:
        newest = choose_release(project.listing, _ANY_VERSION, target)
        others = [
            release
            for version, release in project.listing.releases.items()
            if (version in interest.fresh or version in interest.backlog)
            and release is not newest
            and target.allows_python(release.requires_python)
            and not is_yanked_for(release, target)
        ]
        turns = dict.fromkeys(Priority, 0)
        for release in [newest, *others] if newest else others:
            urgent = release.version in interest.fresh or (release is newest and interest.in_demand)
            priority = Priority.FRESH if urgent else Priority.BACKLOG
            state = initial_state(release, target)
            release_id = project.release_ids[release.version]
            yield NewJob(project.id, release_id, target.name, priority, state, turns[priority])
            turns[priority] += state is State.QUEUED


@frozen
class StandingJob:
    """A job for upstream's release, while no build has settled it."""

    version: Version
    target: str
    state: State
    forced: bool
    pinned: bool


@frozen
class Review:
    state: State
    note: str = ""


def review(job: StandingJob, listing: Listing, targets: Mapping[str, Target]) -> Review | None:
    """What a job becomes now that its release has changed upstream, or None if it stays as it is."""
    if job.target not in targets:
        return None
    release, target = listing.releases.get(job.version), targets[job.target]
    if release is None:
        outcome = Review(State.SKIPPED, QUARANTINED if listing.is_quarantined else DELETED)
    elif is_yanked_for(release, target) and not job.pinned:
        outcome = Review(State.SKIPPED, YANKED)
    else:
        outcome = Review(initial_state(release, target, job.forced))
    if job.state.is_final:
        return outcome if outcome.state not in (State.SKIPPED, job.state) else None
    if outcome.state is State.FAILED:
        return Review(State.SKIPPED, DELETED)
    if outcome.state is State.UPSTREAM and job.state is not State.BUILDING:
        return Review(State.UPSTREAM, _SUPPLIED)
    # A withdrawn release's build is stopped too, since it could otherwise fail and be tried again.
    return outcome if outcome.state is State.SKIPPED else None


_STANDING = (
    select(*jobs.c["id", "project_id", "release_id", "target", "state", "priority", "turn", "forced"])
    .add_columns(*releases.c["version", "pinned"])
    .join_from(jobs, releases)
    .where(among(jobs.c.release_id, "releases"), jobs.c.origin == Origin.UPSTREAM.value)
    .where(jobs.c.newest | jobs.c.finished_at.is_(None))
    .where(
        or_(
            # An examination is about a wheel that exists, whatever upstream lists now.
            jobs.c.finished_at.is_(None) & (jobs.c.kind == Kind.BUILD.value),
            jobs.c.state == State.UPSTREAM.value,
            jobs.c.reason == Reason.NO_SDIST.value,
            jobs.c.skip_cause == SkipCause.UPSTREAM.value,
        )
    )
    .order_by(jobs.c.id)
)


def review_jobs(
    connection: Connection,
    release_ids: Sequence[int],
    listings: Mapping[int, Listing],
    targets: Mapping[str, Target],
) -> None:
    """Bring these releases' jobs in line with their projects' listings."""
    if not release_ids:
        return
    renewed = []
    ended: dict[Review, list[int]] = defaultdict(list)
    for row in connection.execute(_STANDING, {"releases": list(release_ids)}).all():
        job = StandingJob(Version(row.version), row.target, State(row.state), row.forced, row.pinned)
        outcome = review(job, listings[row.project_id], targets)
        if outcome is None:
            continue
        if job.state.is_final:
            place = (row.project_id, row.release_id, row.target, Priority(row.priority))
            renewed.append(NewJob(*place, outcome.state, row.turn, row.forced))
        else:
            ended[outcome].append(row.id)
    for outcome, job_ids in ended.items():
        is_supplied = outcome.state is State.UPSTREAM
        event = WheelWillDo(outcome.note) if is_supplied else Stopped(SkipCause.UPSTREAM, outcome.note)
        apply_event(connection, job_ids, event)
    renew_jobs(connection, renewed)


_RECORDED = (
    select(projects.c.id, projects.c.watched_targets, listings.c.content)
    .join_from(projects, listings)
    .where(among(projects.c.id, "ids"))
    .order_by(projects.c.id)
)


def jobs_from_record(connection: Connection, settings: Settings, project_ids: Sequence[int]) -> list[NewJob]:
    """Every job that watching wants of these projects, by their stored listings. Most may exist already."""
    lock_projects(connection, project_ids)
    everything, rows = read_watch_all(connection), read_releases(connection, project_ids)
    wanted: list[NewJob] = []
    for project_id, watched_targets, content in connection.execute(_RECORDED, {"ids": list(project_ids)}):
        own = rows[project_id]
        project = RecordedProject(project_id, unpack(content), {version: own[version].id for version in own})
        followed = {version for version in own if own[version].followed}
        wanted += wanted_jobs(
            project, interest_in(project, watched_targets, everything, settings.targets, followed)
        )
    return wanted


_BATCH = 200


def backfill_some(connection: Connection, settings: Settings) -> int | None:
    """Do the next batch of projects, and count the jobs added. None when there is nothing left to do."""
    # The lock keeps this batch's progress from overwriting a new start.
    after = connection.scalar(
        select(farm_state.c.value).where(farm_state.c.key == BACKFILL).with_for_update()
    )
    if after is None:
        return None
    query = select(listings.c.project_id).where(listings.c.project_id > after).order_by(listings.c.project_id)
    project_ids = connection.scalars(query.limit(_BATCH)).all()
    write_state(connection, BACKFILL, project_ids[-1] if len(project_ids) == _BATCH else None)
    return len(add_jobs(connection, jobs_from_record(connection, settings, project_ids)))


def queue_changes(connection: Connection, settings: Settings, changes: Sequence[Change]) -> int:
    """Bring the jobs in line with listings that have just been recorded, and count the jobs added."""
    if not changes:
        return 0
    touched = [
        row.id for change in changes for version, row in change.releases.items() if version in change.versions
    ]
    review_jobs(connection, touched, {each.project.id: each.listing for each in changes}, settings.targets)
    everything = read_watch_all(connection)
    new = [job for each in changes for job in _new_jobs(each, everything, settings)]
    return len(add_jobs(connection, new))


def _new_jobs(change: Change, everything: WatchAll | None, settings: Settings) -> list[NewJob]:
    rows = change.releases
    project = RecordedProject(change.project.id, change.listing, {each: row.id for each, row in rows.items()})
    interest = interest_in(project, change.project.watched_targets, everything, settings.targets, ())
    fresh = {version for version, row in rows.items() if row.followed and version in change.versions}
    return list(
        wanted_jobs(project, replace(interest, fresh=fresh, in_demand=interest.in_demand or change.is_news))
    )
