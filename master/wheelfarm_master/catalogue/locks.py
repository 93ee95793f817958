"""The order of locks: projects by name, then their releases, then jobs, then attempts.

Whoever changes more than one job's own rows locks the project first. Two such writers then take turns, so
neither acts on what the other is changing, and neither can be the victim of a deadlock.
"""

from collections.abc import Iterable

from sqlalchemy import Connection, bindparam, select

from wheelfarm_master.db.batches import among
from wheelfarm_master.db.tables import projects

_LOCK = select(projects.c.id).order_by(projects.c.name).with_for_update(key_share=True)
_BY_NAME = _LOCK.where(projects.c.name == bindparam("name"))
_BY_IDS = _LOCK.where(among(projects.c.id, "ids"))


def lock_project(connection: Connection, name: str) -> int | None:
    """The project's id, or None when the farm does not know it."""
    project_id: int | None = connection.scalar(_BY_NAME, {"name": name})
    return project_id


def lock_projects(connection: Connection, project_ids: Iterable[int]) -> None:
    connection.execute(_BY_IDS, {"ids": list(set(project_ids))})
