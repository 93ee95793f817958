"""A project: its releases by target, the wheels that the farm offers, and the release to install."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import starmap
from typing import Any, NamedTuple

from packaging.version import Version
from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    and_,
    func,
    literal,
    null,
    or_,
    select,
    union_all,
)
from sqlalchemy.dialects.postgresql import aggregate_order_by, distinct_on

from wheelfarm_common.index_pages.listing import ListedRelease
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import State
from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.choice import best_wheel
from wheelfarm_master.catalogue.listings import packed_listings, unpack_wheels
from wheelfarm_master.db import tables
from wheelfarm_master.db.tables import attempts, demand, jobs, projects, wheels
from wheelfarm_master.index.page import QUARANTINED, file_path, yank_reason
from wheelfarm_master.index.withdrawals import WHEELS, is_offered
from wheelfarm_master.queue.results import JobResult, results_of

_DOWNLOADS = (func.coalesce(demand.c.recent_downloads, 0), func.coalesce(demand.c.all_downloads, 0))


@frozen
class ProjectReport:
    id: int
    name: str
    summary: str | None
    status: str
    status_reason: str | None
    deleted: bool
    private: bool
    recent_downloads: int
    all_downloads: int
    keep_deleted: bool
    """The farm's setting."""

    @property
    def is_withdrawn(self) -> bool:
        """Whether the index offers none of its wheels."""
        return self.status == QUARANTINED or (self.deleted and not self.keep_deleted)


class ReleaseReport(NamedTuple):
    id: int
    version: Version
    released_at: datetime | None
    yank: str | None
    is_withdrawn: bool = False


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
    attempt_id: int | None
    job_id: int | None = None
    """The job that built it, which need not be its release's newest."""

    @property
    def path(self) -> str:
        return file_path(self.sha256, self.filename)


def find_project(connection: Connection, name: str, keep_deleted: bool) -> ProjectReport | None:
    described = projects.c["id", "name", "summary", "status", "status_reason", "deleted", "private"]
    query: Select[*tuple[Any, ...]] = (
        select(*described, *_DOWNLOADS, literal(keep_deleted))
        .outerjoin_from(projects, demand)
        .where(projects.c.name == name)
    )
    row = connection.execute(query).first()
    return None if row is None else ProjectReport(*row)


def watched_targets(connection: Connection, name: str) -> list[str]:
    """The targets for which the farm follows this project by name."""
    return connection.scalar(select(projects.c.watched_targets).filter_by(name=name)) or []


def releases_of(connection: Connection, project: ProjectReport) -> list[ReleaseReport]:
    """Newest first."""
    columns = tables.releases.c["id", "version", "released_at", "operator_yank", "upstream_yank", "deleted"]
    query = select(*columns).filter_by(project_id=project.id)
    found = []
    for number, version, released_at, ours, theirs, deleted in connection.execute(query).all():
        is_gone = deleted or project.deleted
        yank = yank_reason(operator_yank=ours, upstream_yank=theirs, deleted=is_gone, outranks_rebuild=False)
        found.append(
            ReleaseReport(number, Version(version), released_at, yank, is_gone and not project.keep_deleted)
        )
    return sorted(found, key=lambda release: release.version, reverse=True)


def _is_offered(project: ProjectReport) -> ColumnElement[bool]:
    """For a query of WHEELS. Naming the project for both tables lets the planner use both indexes."""
    of_project = (wheels.c.project_id == project.id, tables.releases.c.project_id == project.id)
    return and_(*of_project, is_offered(project.keep_deleted), ~wheels.c.locks_only)


def _select_offered(project: ProjectReport) -> Select[*tuple[Any, ...]]:
    return select(*wheels.c[OfferedWheel._fields[:-1]]).select_from(WHEELS).where(_is_offered(project))


def offered_wheels(
    connection: Connection, project: ProjectReport, releases: Collection[int]
) -> list[OfferedWheel]:
    """The wheels of these releases, newest build first."""
    rows = connection.execute(
        _select_offered(project)
        .add_columns(select(attempts.c.job_id).where(attempts.c.id == wheels.c.attempt_id).scalar_subquery())
        .where(wheels.c.release_id.in_(releases))
        .order_by(wheels.c.build_number.desc(), wheels.c.armv6_copy, wheels.c.filename)
    )
    return list(map(OfferedWheel._make, rows.all()))


def wheels_by_filename(connection: Connection, project: ProjectReport, preferred: str) -> list[OfferedWheel]:
    """One wheel for each filename, over all targets. The `preferred` target wins a shared one."""
    filename = wheels.c.filename.collate("C")
    rows = connection.execute(
        _select_offered(project)
        .ext(distinct_on(filename))
        .order_by(filename, wheels.c.target != preferred, wheels.c.target.collate("C"))
    )
    return list(starmap(OfferedWheel, rows.all()))


def skip_reasons(connection: Connection, project: ProjectReport, target: str) -> dict[int, str]:
    """Why the farm does not build a release, by the release's id."""
    rows = connection.execute(
        select(jobs.c.release_id, jobs.c.note)
        .filter_by(project_id=project.id, newest=True, target=target)
        .where(or_(jobs.c.state == "skipped", jobs.c.reason == "no-sdist"))
    )
    return {release: "binary only" if note is None else note for release, note in rows}


def download_counts_json(connection: Connection) -> str:
    """Every project's name, recent downloads and all downloads. Postgres writes it: it may have a million."""
    recent, ever = _DOWNLOADS
    entry = func.concat("[", func.to_json(projects.c.name), ",", recent, ",", ever, "]")
    entries = func.string_agg(entry, aggregate_order_by(literal(","), projects.c.name))
    return f"[{connection.scalar(select(entries).outerjoin_from(projects, demand)) or ''}]"


RELEASES_PER_PAGE = 30


def _preferred(releases: Iterable[ReleaseReport]) -> ReleaseReport | None:
    """The first that is final and not yanked. Failing that, a prerelease comes before a yanked one."""
    others = []
    for release in releases:
        if release.yank is None and not release.version.is_prerelease:
            return release
        others.append(release)
    return min(others, key=lambda each: (each.yank is not None, each.version.is_prerelease), default=None)


@dataclass
class Coverage:
    """What one target has, by release id."""

    states: dict[int, State] = field(default_factory=dict)
    with_wheels: set[int] = field(default_factory=set)

    def installs(self, release: ReleaseReport) -> bool:
        is_upstreams = self.states.get(release.id) is State.UPSTREAM and not release.is_withdrawn
        return release.id in self.with_wheels or is_upstreams

    def best(self, releases: list[ReleaseReport]) -> ReleaseReport | None:
        """What an installer would take of the releases that need no compiler."""
        return _preferred(filter(self.installs, releases))

    def newest(self, releases: list[ReleaseReport]) -> ReleaseReport | None:
        """The newest release that has a job or a wheel and is not yanked, a final one if possible."""
        return _preferred(
            each for each in releases if each.yank is None and (each.id in self.states or self.installs(each))
        )

    def unbuilt(self, releases: list[ReleaseReport]) -> ReleaseReport | None:
        """The newest release, or the newest yanked one if there are no others, when it has no wheel."""
        newest = self.newest(releases) or next((each for each in releases if each.id in self.states), None)
        return newest if newest and not self.installs(newest) else None


@dataclass
class Cell:
    job: JobResult | None = None
    wheels: list[OfferedWheel] = field(default_factory=list)
    """Newest build first. An imported wheel has no job."""

    @property
    def has_details(self) -> bool:
        return bool(self.wheels or (self.job and (self.job.attempt or self.job.diagnosis or self.job.tests)))


@frozen
class Offer:
    release: ReleaseReport
    wheel: OfferedWheel | None
    """None when the wheel is upstream's."""
    job: JobResult | None = None
    is_from_source: bool = False
    """The wheel is another target's, and pure Python, so the device makes its own from the sdist."""

    @property
    def runtime_packages(self) -> Sequence[str]:
        """Those of upstream's wheel are known once it has been examined."""
        if self.wheel and not self.is_from_source:
            return self.wheel.runtime_packages
        return self.job.runtime_packages if self.job else ()

    @property
    def is_compiled(self) -> bool:
        return self.wheel is not None and not self.wheel.filename.endswith("-any.whl")


@frozen
class Grid:
    targets: list[str]
    rows: list[tuple[ReleaseReport, dict[str, Cell]]]
    offers: dict[str, Offer]
    lacking: dict[str, JobResult]
    """By target, the job of the newest release, where that release has no wheel."""
    pages: int
    untouched: int
    """Releases for which the farm has neither a job nor a wheel, and which are left out."""


def coverage_of(connection: Connection, project: ProjectReport) -> dict[str, Coverage]:
    by_state = (
        select(jobs.c.target, jobs.c.state, func.json_agg(jobs.c.release_id))
        .filter_by(project_id=project.id, newest=True)
        .group_by(jobs.c.target, jobs.c.state)
    )
    with_wheels = (
        select(wheels.c.target, null(), func.json_agg(wheels.c.release_id))
        .select_from(WHEELS)
        .where(_is_offered(project))
        .group_by(wheels.c.target)
    )
    found: dict[str, Coverage] = defaultdict(Coverage)
    for target, state, releases in connection.execute(union_all(by_state, with_wheels)):
        if state is None:
            found[target].with_wheels.update(releases)
        else:
            found[target].states |= dict.fromkeys(releases, State(state))
    return dict(found)


def project_grid(
    connection: Connection,
    project: ProjectReport,
    releases: list[ReleaseReport],
    default_target: str,
    page: int,
) -> Grid:
    """A page of these releases of the project, which are given newest first."""
    coverage = coverage_of(connection, project)
    targets = sorted(coverage, key=lambda target: (target != default_target, target))
    touched_ids = set().union(*(each.states.keys() | each.with_wheels for each in coverage.values()))
    touched = [release for release in releases if release.id in touched_ids]
    shown = touched[(page - 1) * RELEASES_PER_PAGE : page * RELEASES_PER_PAGE]
    best = {target: release for target in targets if (release := coverage[target].best(touched))}
    unbuilt = {target: release for target in targets if (release := coverage[target].unbuilt(touched))}

    cells: dict[tuple[int, str], Cell] = defaultdict(Cell)
    is_shown = jobs.c.release_id.in_({release.id for release in (*shown, *unbuilt.values(), *best.values())})
    newest = connection.execute(select(jobs.c.release_id, jobs.c.id).where(is_shown, jobs.c.newest)).all()
    for row, result in zip(newest, results_of(connection, [row.id for row in newest]), strict=True):
        cells[row.release_id, result.target].job = result
    for wheel in offered_wheels(connection, project, {release.id for release in (*shown, *best.values())}):
        cells[wheel.release_id, wheel.target].wheels.append(wheel)
    return Grid(
        targets=targets,
        rows=[(release, {target: cells[release.id, target] for target in targets}) for release in shown],
        offers={
            target: Offer(
                release, next(iter(cells[release.id, target].wheels), None), cells[release.id, target].job
            )
            for target, release in best.items()
            if not project.is_withdrawn
        },
        lacking={
            target: job for target, release in unbuilt.items() if (job := cells[release.id, target].job)
        },
        pages=max(1, -(-len(touched) // RELEASES_PER_PAGE)),
        untouched=len(releases) - len(touched),
    )


def offers_without_a_build(
    connection: Connection, project: ProjectReport, offers: Collection[Offer], targets: Collection[Target]
) -> dict[str, Offer]:
    """By target, what needs no compiler there, of the newest release that other targets are offered."""
    if project.private or not offers or not targets:
        return {}
    offer = max(offers, key=lambda each: each.release.version)
    version = offer.release.version
    listing = packed_listings(connection, [project.id]).get(project.id)
    upstreams = ListedRelease(version, unpack_wheels(listing, str(version)), None)
    has_sdist = connection.scalar(select(tables.releases.c.sdist.is_not(None)).filter_by(id=offer.release.id))
    pure = offer.wheel if has_sdist and not offer.is_compiled else None
    found = {}
    for target in targets:
        if best_wheel(upstreams, target):
            found[target.name] = Offer(offer.release, None)
        elif pure and target.allows_python(pure.requires_python):
            found[target.name] = Offer(offer.release, pure, is_from_source=True)
    return found


def releases_with_wheels(connection: Connection, project: ProjectReport) -> dict[str, Version]:
    """By target, the release that an installer would take of those that need no compiler."""
    releases = [] if project.is_withdrawn else releases_of(connection, project)
    best = {target: coverage.best(releases) for target, coverage in coverage_of(connection, project).items()}
    return {target: release.version for target, release in sorted(best.items()) if release}
