"""The rows of `projects` and `releases`: adding, locking and updating them, and matching specs.

Locks are taken in one order: projects by name, then their releases, then jobs, then attempts. Whoever changes
more than one job's own rows locks the project first. Two such writers then take turns, so neither acts on
what the other is changing, and neither can be the victim of a deadlock.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from packaging.version import Version
from sqlalchemy import Connection, Executable, bindparam, exists, false, func, select, true, update
from sqlalchemy.dialects.postgresql import insert

from wheelfarm_common.index_pages.listing import ListedRelease, read_version
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.specs import Spec
from wheelfarm_master.db.batches import among, array_like, json_rows
from wheelfarm_master.db.tables import projects, releases


class ReleaseRow(NamedTuple):
    id: int
    version: str
    followed: bool


ReleaseRows = defaultdict[int, dict[Version, ReleaseRow]]
"""By project id. Equal versions have one row, whatever their spelling."""

_ROWS_PER_WRITE = 2000

_LOCK = select(projects.c.id).order_by(projects.c.name).with_for_update(key_share=True)
_LOCK_BY_NAME = _LOCK.where(projects.c.name == bindparam("name"))
_LOCK_BY_IDS = _LOCK.where(among(projects.c.id, "ids"))

_NAMES = func.unnest(array_like(projects.c.name, "names")).column_valued("new_name")
# Names on record are left out first, since each conflict would use up an id.
_ADD_PROJECTS = (
    insert(projects)
    .from_select(["name"], select(_NAMES).where(~exists().where(projects.c.name == _NAMES)).order_by(_NAMES))
    .on_conflict_do_nothing()
)

_ROW = (releases.c.project_id, releases.c.id, releases.c.version, releases.c.followed)
_READ = select(*_ROW).where(among(releases.c.project_id, "projects"))


def _write_statement() -> Executable:
    renewed = ("released_at", "requires_python", "sdist", "upstream_yank")
    given = ("project_id", "version", "followed", *renewed)
    new = insert(releases).from_select(
        [*given, "listed"], select(json_rows("rows", *releases.c[given]), true())
    )
    values = {name: new.excluded[name] for name in renewed} | {"listed": true(), "deleted": false()}
    return new.on_conflict_do_update(index_elements=["project_id", "version"], set_=values).returning(*_ROW)


_WRITE = _write_statement()

_MARK_DELETED = (
    update(releases)
    .where(among(releases.c.id, "ids"), releases.c.listed, ~releases.c.deleted)
    .values(deleted=True)
)


def lock_project(connection: Connection, name: str) -> int | None:
    """The project's id, or None when the farm does not know it."""
    project_id: int | None = connection.scalar(_LOCK_BY_NAME, {"name": name})
    return project_id


def lock_projects(connection: Connection, project_ids: Iterable[int]) -> None:
    connection.execute(_LOCK_BY_IDS, {"ids": list(set(project_ids))})


def add_projects(connection: Connection, names: Sequence[str]) -> None:
    if names:
        connection.execute(_ADD_PROJECTS, {"names": list(names)})


def ensure_project(connection: Connection, name: str) -> int:
    """Lock a project, which upstream need not know, and return its id. The name is normalised."""
    add_projects(connection, [name])
    project_id = lock_project(connection, name)
    assert project_id is not None
    return project_id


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
        _collect(rows, connection.execute(_WRITE, {"rows": msgspec.json.encode(values).decode()}))


def _columns(rows: ReleaseRows, project_id: int, release: ListedRelease, followed: bool) -> dict[str, object]:
    row, sdist = rows[project_id].get(release.version), release.sdist
    return {
        "project_id": project_id,
        "version": row.version if row else str(release.version),
        "released_at": release.released_at,
        "requires_python": release.requires_python,
        "sdist": sdist and {"filename": sdist.filename, "url": sdist.url, "hashes": sdist.hashes},
        "upstream_yank": release.yank,
        "followed": followed,
    }


def mark_deleted(connection: Connection, release_ids: Sequence[int]) -> None:
    if release_ids:
        connection.execute(_MARK_DELETED, {"ids": list(release_ids)})


def mark_unlisted(connection: Connection, release_ids: Sequence[int]) -> None:
    """Like imported releases, these can't count as deleted until upstream has listed them again."""
    if release_ids:
        connection.execute(update(releases).where(releases.c.id.in_(release_ids)).values(listed=False))


def ensure_release(connection: Connection, name: str, version: Version) -> tuple[int, int]:
    """The ids of a project and its release, which upstream need not know. The name is normalised."""
    project_id = ensure_project(connection, name)
    if row := read_releases(connection, [project_id])[project_id].get(version):
        return project_id, row.id
    new = insert(releases).values(project_id=project_id, version=str(version)).returning(releases.c.id)
    return project_id, connection.execute(new).scalar_one()


def pin_release(connection: Connection, release_id: int) -> None:
    """Note that this exact version was asked for, so that a yank does not stop its build."""
    connection.execute(
        update(releases).where(releases.c.id == release_id, ~releases.c.pinned).values(pinned=True)
    )


def follow_all_releases(connection: Connection, project_id: int) -> None:
    connection.execute(update(releases).where(releases.c.project_id == project_id).values(followed=True))


def set_operator_yank(connection: Connection, release_ids: Sequence[int], reason: str | None) -> list[str]:
    """Yank these releases, or with None lift the operator's yank. Returns the versions that it touched."""
    change = update(releases).where(releases.c.id.in_(release_ids)).values(operator_yank=reason)
    if reason is None:
        change = change.where(releases.c.operator_yank.is_not(None))
    return list(connection.scalars(change.returning(releases.c.version)))


class NoMatchError(FarmError):
    def __init__(self, spec: Spec, what: str, targets: Collection[str] = ()) -> None:
        where = f" on {', '.join(targets)}" if targets else ""
        super().__init__(
            f"The farm has no {what} that matches {spec}{where}",
            f"Check the spelling, or queue it with `wheelfarm add '{spec}'`.",
        )


@frozen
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
