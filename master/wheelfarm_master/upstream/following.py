"""What a project's listing means for the queue: the jobs to add, to end and to bring back."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfarm_common.outcomes import State
from wheelfarm_common.targets import Target
from wheelfarm_master.queue.jobs import NewJob, Priority
from wheelfarm_master.upstream.choice import choose_release, initial_state, is_yanked_for
from wheelfarm_master.upstream.listing import Listing

YANKED = "Upstream has yanked this release."
DELETED = "Upstream has deleted this release's source."
QUARANTINED = "Upstream has quarantined this project."

_SUPPLIED = "Upstream has added a wheel that the target can install."
_ANY_VERSION = SpecifierSet()


@dataclass(frozen=True)
class RecordedProject:
    id: int
    listing: Listing
    release_ids: dict[Version, int]


@dataclass(frozen=True)
class WatchAll:
    """The operator's wish to follow the whole upstream."""

    targets: tuple[str, ...]
    since: float = 0
    """In Unix time. What was uploaded later is fresh, even if the first sync has yet to reach it."""
    older: bool = False


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class StandingJob:
    """The newest job of a release and target, while no build has settled it."""

    version: Version
    target: str
    state: State
    forced: bool
    pinned: bool


@dataclass(frozen=True)
class Verdict:
    state: State
    note: str = ""


def review(job: StandingJob, listing: Listing, targets: Mapping[str, Target]) -> Verdict | None:
    """What a job becomes now that its release has changed upstream, or None if it stays as it is."""
    if job.target not in targets:
        return None
    release, target = listing.releases.get(job.version), targets[job.target]
    if release is None:
        verdict = Verdict(State.SKIPPED, QUARANTINED if listing.is_quarantined else DELETED)
    elif is_yanked_for(release, target) and not job.pinned:
        verdict = Verdict(State.SKIPPED, YANKED)
    else:
        verdict = Verdict(initial_state(release, target, job.forced))
    if job.state.is_final:
        return verdict if verdict.state not in (State.SKIPPED, job.state) else None
    if verdict.state is State.FAILED:
        return Verdict(State.SKIPPED, DELETED)
    if verdict.state is State.UPSTREAM and job.state is not State.BUILDING:
        return Verdict(State.UPSTREAM, _SUPPLIED)
    # A withdrawn release's build is stopped too, since it could otherwise fail and be tried again.
    return verdict if verdict.state is State.SKIPPED else None
