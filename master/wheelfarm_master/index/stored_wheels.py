"""Which blobs the wheels table refers to, for checking and pruning the store."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from wheelfarm_master.db.tables import projects, releases, wheels

_IS_PUBLISHED = wheels.c.removed_at.is_(None)


class Owner(NamedTuple):
    """A published wheel whose bytes are a given blob."""

    filename: str
    target: str
    project: str
    version: str
    was_built_here: bool


def published_blobs(connection: Connection, after: str, limit: int) -> dict[str, int]:
    """Their sizes by their hashes, in order."""
    query = select(wheels.c.sha256, wheels.c.size).where(_IS_PUBLISHED, wheels.c.sha256 > after).distinct()
    return {row.sha256: row.size for row in connection.execute(query.order_by(wheels.c.sha256).limit(limit))}


def owners_of(connection: Connection, sha256: str) -> list[Owner]:
    columns = (wheels.c.filename, wheels.c.target, projects.c.name, releases.c.version)
    query = (
        select(*columns, wheels.c.attempt_id.is_not(None))
        .join_from(wheels, projects, wheels.c.project_id == projects.c.id)
        .join(releases, wheels.c.release_id == releases.c.id)
        .where(_IS_PUBLISHED, wheels.c.sha256 == sha256)
        .order_by(wheels.c.id)
    )
    return [Owner(*row) for row in connection.execute(query)]


def needed_blobs(connection: Connection, among: Collection[str], removed_since: datetime) -> dict[str, bool]:
    """For each hash that a wheel has: whether one is still published, or was removed only lately."""
    is_needed = func.bool_or(_IS_PUBLISHED | (wheels.c.removed_at >= removed_since)).label("needed")
    query = select(wheels.c.sha256, is_needed).where(wheels.c.sha256.in_(among)).group_by(wheels.c.sha256)
    return {row.sha256: row.needed for row in connection.execute(query)}


def newest_wheel_id(connection: Connection) -> int:
    return int(connection.scalar(select(func.max(wheels.c.id))) or 0)
