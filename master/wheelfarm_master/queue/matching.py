"""Matching a spec against what the farm has recorded, without asking upstream."""

from collections.abc import Collection
from dataclasses import dataclass

from packaging.version import Version
from sqlalchemy import Connection, select

from wheelfarm_common.errors import FarmError
from wheelfarm_common.outcomes import State
from wheelfarm_master.database.tables.catalogue import projects, releases
from wheelfarm_master.database.tables.queue import jobs
from wheelfarm_master.specs import Spec


class NoMatchError(FarmError):
    def __init__(self, spec: Spec, what: str, targets: Collection[str] = ()) -> None:
        where = f" on {', '.join(targets)}" if targets else ""
        super().__init__(
            f"The farm has no {what} that matches {spec}{where}",
            f"Check the spelling, or queue it with `wheelfarm add '{spec}'`.",
        )


@dataclass(frozen=True)
class MatchedRelease:
    project_id: int
    release_id: int
    version: Version


@dataclass(frozen=True)
class MatchedJob(MatchedRelease):
    job_id: int
    target: str
    state: State
    forced: bool
    note: str | None


def matching_releases(connection: Connection, spec: Spec) -> list[MatchedRelease]:
    """Newest first. It is an error when there is none."""
    rows = connection.execute(
        select(releases.c.project_id, releases.c.id, releases.c.version)
        .join(projects)
        .where(projects.c.name == spec.name)
    )
    found = [MatchedRelease(row.project_id, row.id, Version(row.version)) for row in rows]
    matched = [each for each in found if spec.specifier.contains(each.version, prereleases=True)]
    if not matched:
        raise NoMatchError(spec, "release")
    return sorted(matched, key=lambda each: each.version, reverse=True)


def matching_jobs(connection: Connection, spec: Spec, targets: Collection[str] = ()) -> list[MatchedJob]:
    """The newest job of each release and target, newest release first. It is an error when there is none."""
    query = (
        select(jobs, releases.c.version)
        .join(projects, projects.c.id == jobs.c.project_id)
        .join(releases, releases.c.id == jobs.c.release_id)
        .where(projects.c.name == spec.name, jobs.c.newest)
        .order_by(jobs.c.target)
    )
    rows = connection.execute(query.where(jobs.c.target.in_(targets)) if targets else query)
    found = [
        MatchedJob(
            row.project_id,
            row.release_id,
            Version(row.version),
            row.id,
            row.target,
            State(row.state),
            row.forced,
            row.note,
        )
        for row in rows
    ]
    matched = [each for each in found if spec.specifier.contains(each.version, prereleases=True)]
    if not matched:
        raise NoMatchError(spec, "job", targets)
    return sorted(matched, key=lambda each: each.version, reverse=True)
