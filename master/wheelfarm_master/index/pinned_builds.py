"""The farm's builds that a lock pins by hash, whatever has been built since."""

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from packaging.version import Version
from sqlalchemy import Connection, Row, Select, any_, bindparam, func, select

from wheelfarm_common.model.builds import WheelFile
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import State
from wheelfarm_master.db.batches import among
from wheelfarm_master.db.tables import attempts, jobs, projects, releases, wheels
from wheelfarm_master.index.withdrawals import WHEELS, Withdrawal, withdrawal
from wheelfarm_master.queue.results import JobResult, results_of

_Row = Row[*tuple[Any, ...]]


@frozen
class PinnedBuild:
    result: JobResult
    """Of the job that made it, with this build's wheels."""
    withdrawal: Withdrawal | None
    is_outranked: bool
    """Whether installers take a later build, unless a lock tells them otherwise."""
    is_imported: bool


_HOLDING_JOB = select(func.max(jobs.c.id)).where(
    jobs.c.release_id == wheels.c.release_id,
    jobs.c.target == wheels.c.target,
    wheels.c.filename == any_(jobs.c.filenames),
)
# A job that was published a second time holds only the later filenames.
_BUILDING_JOB = select(attempts.c.job_id).where(attempts.c.id == wheels.c.attempt_id)


@functools.cache
def _project_wheels(keep_deleted: bool) -> Select[*tuple[Any, ...]]:
    query = select(
        *wheels.c["filename", "sha256", "size", "runtime_packages", "requires_python", "dependencies"],
        *wheels.c["build_number", "locks_only", "attempt_id"],
        projects.c.name,
        releases.c.version,
        withdrawal(keep_deleted).label("withdrawal"),
        func.coalesce(_HOLDING_JOB.scalar_subquery(), _BUILDING_JOB.scalar_subquery()).label("job_id"),
    ).select_from(WHEELS)
    query = query.where(among(projects.c.name, "names"), wheels.c.target == bindparam("target"))
    return query.order_by(wheels.c.build_number, wheels.c.armv6_copy, wheels.c.filename)


def pinned_builds(
    connection: Connection, digests: Mapping[str, Collection[str]], target: str, keep_deleted: bool
) -> dict[str, dict[Version, PinnedBuild]]:
    """By project and release, the latest build that has one of the project's hashes, as sha256:DIGITS."""
    rows = connection.execute(_project_wheels(keep_deleted), {"names": list(digests), "target": target}).all()
    by_release = defaultdict(list)
    for row in rows:
        by_release[row.name, row.version].append(row)
    pinned = [row for row in rows if f"sha256:{row.sha256}" in digests[row.name]]
    results = results_of(connection, [row.job_id for row in pinned if row.job_id])
    built = {result.job_id: result for result in results if result.state is State.BUILT}
    found: dict[str, dict[Version, PinnedBuild]] = {name: {} for name in digests}
    for row in pinned:
        result = built.get(row.job_id) or JobResult(None, row.name, row.version, target, State.BUILT)
        found[row.name][Version(row.version)] = _build_of(row, by_release[row.name, row.version], result)
    return found


def _build_of(row: _Row, of_release: Sequence[_Row], result: JobResult) -> PinnedBuild:
    files = tuple(
        WheelFile(each.filename, each.sha256, each.size, tuple(each.runtime_packages), each.requires_python)
        for each in of_release
        if each.build_number == row.build_number
    )
    offered = [each.build_number for each in of_release if not each.withdrawal and not each.locks_only]
    return PinnedBuild(
        replace(result, wheels=files, dependencies=tuple(row.dependencies)),
        withdrawal=row.withdrawal and Withdrawal(row.withdrawal),
        is_outranked=max(offered, default=0) > row.build_number and not row.locks_only,
        is_imported=row.attempt_id is None,
    )
