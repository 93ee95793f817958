"""A project: its releases by target, the wheels that the farm offers, and the release to install."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from packaging.version import Version
from sqlalchemy import Connection, text

from wheelfarm_common.model.states import State
from wheelfarm_master.index.page import file_path, is_withdrawn, yank_reason
from wheelfarm_master.queue.results import JobResult, results_of

_PROJECT = text("""
    SELECT id, name, summary, status, status_reason, deleted,
           coalesce(recent_downloads, 0), coalesce(all_downloads, 0)
    FROM projects LEFT JOIN demand ON project_id = id WHERE name = :name
""")

_RELEASES = text("""
    SELECT id, version, released_at, operator_yank, upstream_yank, deleted
    FROM releases WHERE project_id = :id
""")

_OFFERED = """
    release_id, target, filename, sha256, size, requires_python, runtime_packages, dependencies,
    build_number, outranks_rebuild
    FROM wheels WHERE project_id = :id AND removed_at IS NULL
"""

_WHEELS = text(f"""
    SELECT {_OFFERED} AND release_id = ANY(CAST(:releases AS bigint[]))
    ORDER BY build_number DESC, armv6_copy, filename
""")

_WHEELS_BY_FILENAME = text(f"""
    SELECT DISTINCT ON (filename COLLATE "C") {_OFFERED}
    ORDER BY filename COLLATE "C", target <> :preferred, target COLLATE "C"
""")

_SKIP_REASONS = text("""
    SELECT release_id, coalesce(note, 'binary only') AS reason FROM jobs
    WHERE project_id = :id AND newest AND target = :target AND (state = 'skipped' OR reason = 'no-sdist')
""")

_DOWNLOAD_COUNTS = text("""
    SELECT '[' || coalesce(string_agg(
        concat('[', to_json(name), ',', coalesce(recent_downloads, 0), ',', coalesce(all_downloads, 0), ']'),
        ',' ORDER BY name
    ), '') || ']'
    FROM projects LEFT JOIN demand ON project_id = id
""")


@dataclass(frozen=True)
class ProjectReport:
    id: int
    name: str
    summary: str | None
    status: str
    status_reason: str | None
    deleted: bool
    recent_downloads: int
    all_downloads: int

    @property
    def is_withdrawn(self) -> bool:
        return is_withdrawn(removed=False, project_status=self.status)


class ReleaseReport(NamedTuple):
    id: int
    version: Version
    released_at: datetime | None
    yank: str | None


class OfferedWheel(NamedTuple):
    release_id: int
    target: str
    filename: str
    sha256: str
    size: int
    requires_python: str | None
    runtime_packages: list[str]
    dependencies: list[str]
    build_number: int
    outranks_rebuild: bool

    @property
    def path(self) -> str:
        return file_path(self.sha256, self.filename)


def find_project(connection: Connection, name: str) -> ProjectReport | None:
    row = connection.execute(_PROJECT, {"name": name}).first()
    return None if row is None else ProjectReport(*row)


def releases_of(connection: Connection, project: ProjectReport) -> list[ReleaseReport]:
    """Newest first."""
    found = []
    for number, version, released_at, ours, theirs, deleted in connection.execute(
        _RELEASES, {"id": project.id}
    ):
        is_gone = deleted or project.deleted
        yank = yank_reason(operator_yank=ours, upstream_yank=theirs, deleted=is_gone, outranks_rebuild=False)
        found.append(ReleaseReport(number, Version(version), released_at, yank))
    return sorted(found, key=lambda release: release.version, reverse=True)


def offered_wheels(
    connection: Connection, project: ProjectReport, releases: Collection[int]
) -> list[OfferedWheel]:
    """The wheels of these releases, newest build first."""
    if project.is_withdrawn:
        return []
    rows = connection.execute(_WHEELS, {"id": project.id, "releases": list(releases)})
    return list(map(OfferedWheel._make, rows.all()))


def wheels_by_filename(connection: Connection, project: ProjectReport, preferred: str) -> list[OfferedWheel]:
    """One wheel for each filename, over all targets. The `preferred` target wins a shared one."""
    if project.is_withdrawn:
        return []
    rows = connection.execute(_WHEELS_BY_FILENAME, {"id": project.id, "preferred": preferred})
    return list(map(OfferedWheel._make, rows.all()))


def skip_reasons(connection: Connection, project: ProjectReport, target: str) -> dict[int, str]:
    """Why the farm does not build a release, by the release's id."""
    rows = connection.execute(_SKIP_REASONS, {"id": project.id, "target": target})
    return {row.release_id: row.reason for row in rows}


def download_counts_json(connection: Connection) -> str:
    """Every project's name, recent downloads and all downloads. Postgres writes it: it may have a million."""
    return str(connection.scalar(_DOWNLOAD_COUNTS))


RELEASES_PER_PAGE = 30

_COVERAGE = text("""
    SELECT target, state, json_agg(release_id) FROM jobs
    WHERE project_id = :id AND newest GROUP BY 1, 2
    UNION ALL
    SELECT target, NULL, json_agg(release_id) FROM wheels
    WHERE project_id = :id AND removed_at IS NULL GROUP BY 1
""")

_NEWEST_JOBS = text(
    "SELECT release_id, id FROM jobs WHERE release_id = ANY(CAST(:releases AS bigint[])) AND newest"
)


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
    jobs = connection.execute(_NEWEST_JOBS, {"releases": [release.id for release in shown]}).all()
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
