"""The rows of `projects` and `releases`: adding them, updating them from listings, and matching specs."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from packaging.version import Version
from sqlalchemy import Connection, insert, select, text, update

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.specs import Spec
from wheelfarm_master.db.tables import projects, releases
from wheelfarm_master.upstream.listing import ListedRelease, read_version


class ReleaseRow(NamedTuple):
    id: int
    version: str
    followed: bool


ReleaseRows = defaultdict[int, dict[Version, ReleaseRow]]
"""By project id. Equal versions have one row, whatever their spelling."""

_ROWS_PER_WRITE = 2000

_ADD_PROJECTS = text("""
    INSERT INTO projects (name)
    SELECT name FROM unnest(CAST(:names AS text[])) AS new(name)
    WHERE NOT EXISTS (SELECT FROM projects WHERE projects.name = new.name)
    ORDER BY name ON CONFLICT DO NOTHING
""")

_LOCK_PROJECT = text("SELECT id FROM projects WHERE name = :name FOR NO KEY UPDATE")

_READ = text("SELECT project_id, id, version, followed FROM releases WHERE project_id = ANY(:projects)")

_WRITE = text("""
    INSERT INTO releases
        (project_id, version, released_at, requires_python, sdist, upstream_yank, followed, listed)
    SELECT *, true FROM json_to_recordset(:rows) AS new(
        project_id bigint, version text, released_at timestamptz, requires_python text, sdist jsonb,
        yank text, followed boolean)
    ON CONFLICT (project_id, version) DO UPDATE
    SET released_at = excluded.released_at, requires_python = excluded.requires_python,
        sdist = excluded.sdist, upstream_yank = excluded.upstream_yank, listed = true, deleted = false
    RETURNING project_id, id, version, followed
""")

_MARK_DELETED = text("UPDATE releases SET deleted = true WHERE id = ANY(:ids) AND listed AND NOT deleted")


def add_projects(connection: Connection, names: Sequence[str]) -> None:
    if names:
        connection.execute(_ADD_PROJECTS, {"names": list(names)})


def _collect(rows: ReleaseRows, found: Any) -> ReleaseRows:
    for project_id, release_id, spelling, followed in found.all():
        if version := read_version(spelling):
            rows[project_id][version] = ReleaseRow(release_id, spelling, followed)
    return rows


def read_releases(connection: Connection, project_ids: Collection[int]) -> ReleaseRows:
    return _collect(defaultdict(dict), connection.execute(_READ, {"projects": list(project_ids)}))


def write_releases(
    connection: Connection, rows: ReleaseRows, listed: Sequence[tuple[int, ListedRelease, bool]]
) -> None:
    """Add or update (project id, release, whether a new row is followed), and bring `rows` up to date."""
    for start in range(0, len(listed), _ROWS_PER_WRITE):
        values = [_columns(rows, *each) for each in listed[start : start + _ROWS_PER_WRITE]]
        _collect(rows, connection.execute(_WRITE, {"rows": json.dumps(values, check_circular=False)}))


def _columns(rows: ReleaseRows, project_id: int, release: ListedRelease, followed: bool) -> dict[str, object]:
    row, sdist = rows[project_id].get(release.version), release.sdist
    return {
        "project_id": project_id,
        "version": row.version if row else str(release.version),
        "released_at": release.released_at,
        "requires_python": release.requires_python,
        "sdist": sdist and {"filename": sdist.filename, "url": sdist.url, "hashes": sdist.hashes},
        "yank": release.yank,
        "followed": followed,
    }


def mark_deleted(connection: Connection, release_ids: Sequence[int]) -> None:
    if release_ids:
        connection.execute(_MARK_DELETED, {"ids": list(release_ids)})


def ensure_release(connection: Connection, name: str, version: Version) -> tuple[int, int]:
    """The ids of a project and its release, which upstream need not know. The name is normalised."""
    add_projects(connection, [name])
    project_id: int = connection.execute(_LOCK_PROJECT, {"name": name}).scalar_one()
    if row := read_releases(connection, [project_id])[project_id].get(version):
        return project_id, row.id
    new = insert(releases).values(project_id=project_id, version=str(version)).returning(releases.c.id)
    return project_id, connection.execute(new).scalar_one()


def pin_release(connection: Connection, release_id: int) -> None:
    """Note that this exact version was asked for, so that a yank does not stop its build."""
    connection.execute(
        update(releases).where(releases.c.id == release_id, ~releases.c.pinned).values(pinned=True)
    )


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
