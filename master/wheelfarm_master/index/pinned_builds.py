"""The farm's builds that a lock pins by hash, whatever has been built since."""

import functools
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from packaging.version import Version
from sqlalchemy import Connection, Select, any_, bindparam, func, select

from wheelfarm_common.model.builds import WheelFile
from wheelfarm_common.model.states import State
from wheelfarm_master.db.tables import attempts, jobs, projects, releases, wheels
from wheelfarm_master.index.withdrawals import WHEELS, Withdrawal, withdrawal
from wheelfarm_master.queue.results import JobResult, results_of


@dataclass(frozen=True)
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
        releases.c.version,
        withdrawal(keep_deleted).label("withdrawal"),
        func.coalesce(_HOLDING_JOB.scalar_subquery(), _BUILDING_JOB.scalar_subquery()).label("job_id"),
    ).select_from(WHEELS)
    query = query.where(projects.c.name == bindparam("name"), wheels.c.target == bindparam("target"))
    return query.order_by(wheels.c.build_number, wheels.c.armv6_copy, wheels.c.filename)


def pinned_builds(
    connection: Connection, name: str, target: str, sha256s: Collection[str], keep_deleted: bool
) -> dict[Version, PinnedBuild]:
    """Of each release, the latest build that has one of these hashes."""
    rows = connection.execute(_project_wheels(keep_deleted), {"name": name, "target": target}).all()
    found = {}
    for row in (each for each in rows if each.sha256 in sha256s):
        of_release = [each for each in rows if each.version == row.version]
        files = tuple(
            WheelFile(
                each.filename, each.sha256, each.size, tuple(each.runtime_packages), each.requires_python
            )
            for each in of_release
            if each.build_number == row.build_number
        )
        result = JobResult(None, name, row.version, target, State.BUILT)
        for job in results_of(connection, [row.job_id] if row.job_id else []):
            if job.state is State.BUILT:
                result = job
        offered = [each.build_number for each in of_release if not each.withdrawal and not each.locks_only]
        found[Version(row.version)] = PinnedBuild(
            replace(result, wheels=files, dependencies=tuple(row.dependencies)),
            withdrawal=row.withdrawal and Withdrawal(row.withdrawal),
            is_outranked=max(offered, default=0) > row.build_number and not row.locks_only,
            is_imported=row.attempt_id is None,
        )
    return found
