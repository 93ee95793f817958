"""A project's releases by target, a page at a time, and the release to install on each target."""

from collections import defaultdict
from dataclasses import dataclass, field

from sqlalchemy import Connection, text

from wheelfarm_common.outcomes import State
from wheelfarm_master.queue.results import JobResult, results_of
from wheelfarm_master.reports.projects import (
    OfferedWheel,
    ProjectReport,
    ReleaseReport,
    offered_wheels,
    releases_of,
)

RELEASES_PER_PAGE = 30

_COVERAGE = text("""
    SELECT target, state, json_agg(release_id) FROM jobs
    WHERE project_id = :id AND newest GROUP BY 1, 2
    UNION ALL
    SELECT target, NULL, json_agg(release_id) FROM wheels
    WHERE project_id = :id AND removed_at IS NULL GROUP BY 1
""")

_JOBS = text("SELECT release_id, id FROM jobs WHERE release_id = ANY(CAST(:releases AS bigint[])) AND newest")


@dataclass
class Coverage:
    """What one target has, by release id."""

    states: dict[int, State] = field(default_factory=dict)
    with_wheels: set[int] = field(default_factory=set)

    def installs(self, release: ReleaseReport) -> bool:
        return release.id in self.with_wheels or self.states.get(release.id) is State.UPSTREAM

    def best(self, releases: list[ReleaseReport]) -> ReleaseReport | None:
        """What an installer would take of the releases that need no compiler."""
        usable = [release for release in releases if self.installs(release)]
        return min(usable, key=lambda each: (each.yank is not None, each.version.is_prerelease), default=None)


@dataclass
class Cell:
    job: JobResult | None = None
    wheels: list[OfferedWheel] = field(default_factory=list)
    """Newest build first. An imported wheel has no job."""

    @property
    def has_details(self) -> bool:
        return bool(self.wheels or (self.job and (self.job.attempt or self.job.diagnosis)))


@dataclass(frozen=True)
class Offer:
    release: ReleaseReport
    wheel: OfferedWheel | None
    """None when the wheel is upstream's."""


@dataclass(frozen=True)
class Grid:
    targets: list[str]
    rows: list[tuple[ReleaseReport, dict[str, Cell]]]
    offers: dict[str, Offer]
    pages: int
    untouched: int
    """Releases for which the farm has neither a job nor a wheel, and which are left out."""


def coverage_of(connection: Connection, project: ProjectReport) -> dict[str, Coverage]:
    found: dict[str, Coverage] = defaultdict(Coverage)
    for target, state, releases in connection.execute(_COVERAGE, {"id": project.id}):
        if state is None:
            found[target].with_wheels.update(releases)
        else:
            found[target].states |= dict.fromkeys(releases, State(state))
    return dict(found)


def project_grid(connection: Connection, project: ProjectReport, default_target: str, page: int) -> Grid:
    coverage = coverage_of(connection, project)
    targets = sorted(coverage, key=lambda target: (target != default_target, target))
    releases = releases_of(connection, project)
    touched_ids = set().union(*(each.states.keys() | each.with_wheels for each in coverage.values()))
    touched = [release for release in releases if release.id in touched_ids]
    shown = touched[(page - 1) * RELEASES_PER_PAGE : page * RELEASES_PER_PAGE]
    best = {target: release for target in targets if (release := coverage[target].best(touched))}

    cells: dict[tuple[int, str], Cell] = defaultdict(Cell)
    jobs = connection.execute(_JOBS, {"releases": [release.id for release in shown]}).all()
    for row, result in zip(jobs, results_of(connection, [row.id for row in jobs]), strict=True):
        cells[row.release_id, result.target].job = result
    for wheel in offered_wheels(connection, project, {release.id for release in (*shown, *best.values())}):
        cells[wheel.release_id, wheel.target].wheels.append(wheel)
    return Grid(
        targets=targets,
        rows=[(release, {target: cells[release.id, target] for target in targets}) for release in shown],
        offers={
            target: Offer(release, next(iter(cells[release.id, target].wheels), None))
            for target, release in best.items()
            if not project.is_withdrawn
        },
        pages=max(1, -(-len(touched) // RELEASES_PER_PAGE)),
        untouched=len(releases) - len(touched),
    )
