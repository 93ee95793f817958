"""The order of locks: projects by name, then their releases, then jobs, then attempts.

Whoever changes more than one job's own rows locks the project first. Two such writers then take turns, so
neither acts on what the other is changing, and neither can be the victim of a deadlock.
"""

from collections.abc import Iterable

from sqlalchemy import Connection, text

_BY_NAME = text("SELECT FROM projects WHERE name = :name FOR NO KEY UPDATE")
_BY_IDS = text("SELECT FROM projects WHERE id = ANY(CAST(:ids AS bigint[])) ORDER BY name FOR NO KEY UPDATE")


def lock_project(connection: Connection, name: str) -> None:
    connection.execute(_BY_NAME, {"name": name})


def lock_projects(connection: Connection, project_ids: Iterable[int]) -> None:
    connection.execute(_BY_IDS, {"ids": list(set(project_ids))})
