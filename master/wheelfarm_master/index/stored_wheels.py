"""The wheels table and the store: which blobs it refers to, and whether each is still whole.

A wheel whose blob is found missing or altered is marked as damaged. The index then withdraws it, until the
right bytes are back.
"""

from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from typing import NamedTuple

from packaging.version import Version
from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Connection,
    Double,
    Engine,
    Text,
    exists,
    func,
    literal,
    select,
    update,
)

from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.db.tables import projects, releases, wheels
from wheelfarm_master.storage.blobs import Blob, BlobStore
from wheelfarm_master.storage.choice import recorded_store

_IS_PUBLISHED = wheels.c.removed_at.is_(None)
_BATCH = 1000


class Expected(NamedTuple):
    """A blob that published wheels refer to, and what the last look at it found."""

    sha256: str
    size: int
    damaged: bool
    checked_mtime: float | None


_EXPECTED = (
    select(wheels.c.sha256, wheels.c.size, func.bool_or(wheels.c.damaged), func.min(wheels.c.checked_mtime))
    .where(_IS_PUBLISHED)
    .group_by(wheels.c.sha256, wheels.c.size)
    .order_by(wheels.c.sha256)
)


def published_blobs(database: Engine, files: BlobStore) -> Iterator[tuple[Expected, Blob | None]]:
    """Each with what the store has. A blob is stored before its row, so None is never a matter of timing."""
    after = ""
    while True:
        with database.connect() as connection:
            rows = connection.execute(_EXPECTED.where(wheels.c.sha256 > after).limit(_BATCH)).all()
        if not rows:
            return
        found = files.find_run([row.sha256 for row in rows])
        yield from ((Expected(*row), found.get(row.sha256)) for row in rows)
        after = rows[-1].sha256


def is_whole(files: BlobStore, expected: Expected, blob: Blob | None, *, thorough: bool = False) -> bool:
    """Unless `thorough`, a blob is read only if it has been written since the last look."""
    if blob is None or blob.size != expected.size:
        return False
    # A bucket checks an upload itself, so a first look need not download it again.
    is_new_upload = expected.checked_mtime is None and not files.is_local and not expected.damaged
    if not thorough and (blob.added_at == expected.checked_mtime or is_new_upload):
        return not expected.damaged
    return files.is_intact(expected.sha256)


def record_look(
    database: Engine, files: BlobStore, expected: Expected, blob: Blob | None, whole: bool
) -> None:
    """Store what `is_whole` found, if that is news."""
    mtime = blob.added_at if blob else None
    if (expected.damaged, expected.checked_mtime) == (not whole, mtime):
        return
    if not whole and files.find(expected.sha256) != blob:
        return  # A rebuild or a restore has replaced it meanwhile.
    with database.begin() as connection:
        if recorded_store(connection) != files.url:
            return  # This process has outlived a move, and looks in the wrong place.
        mark(connection, [expected.sha256], damaged=not whole)
        connection.execute(update(wheels).filter_by(sha256=expected.sha256).values(checked_mtime=mtime))


def verify(
    database: Engine, files: BlobStore, expected: Expected, blob: Blob | None, *, thorough: bool = False
) -> bool:
    whole = is_whole(files, expected, blob, thorough=thorough)
    record_look(database, files, expected, blob, whole)
    return whole


def scan_store(database: Engine, files: BlobStore, should_stop: Callable[[], bool] = lambda: False) -> None:
    """Bring every mark up to date, reading only the blobs that were written since the last look."""
    good: dict[str, float] = {}
    for expected, blob in published_blobs(database, files):
        if should_stop():
            break
        whole = is_whole(files, expected, blob)
        if blob is None or not whole or expected.damaged:
            record_look(database, files, expected, blob, whole)
        elif blob.added_at != expected.checked_mtime:
            good[expected.sha256] = blob.added_at
        if len(good) == _BATCH:
            _record_good_looks(database, files, good)
            good.clear()
    _record_good_looks(database, files, good)


def _record_good_looks(database: Engine, files: BlobStore, mtimes: dict[str, float]) -> None:
    """Every new wheel gets one, so a commit for each would slow a busy master."""
    if not mtimes:
        return
    columns = literal(list(mtimes), ARRAY(Text)), literal(list(mtimes.values()), ARRAY(Double))
    looks = func.unnest(*columns).table_valued("sha256", "mtime").render_derived()
    # Waiting for one of many rows could deadlock with a command. The next scan looks at it again.
    free = select(wheels.c.id, looks.c.mtime).where(wheels.c.sha256 == looks.c.sha256, ~wheels.c.damaged)
    locked = free.with_for_update(of=wheels, key_share=True, skip_locked=True).subquery()
    with database.begin() as connection:
        if recorded_store(connection) == files.url:
            connection.execute(update(wheels).filter_by(id=locked.c.id).values(checked_mtime=locked.c.mtime))


def verify_blob(database: Engine, files: BlobStore, sha256: str) -> bool:
    """Read one blob in full, and record the outcome."""
    return all(whole for _, whole in _verify_where(database, files, wheels.c.sha256 == sha256, thorough=True))


def verify_project(database: Engine, files: BlobStore, name: str) -> None:
    """Bring the marks up to date before a command reports on wheels."""
    project_id = select(projects.c.id).filter_by(name=name).scalar_subquery()
    _verify_where(database, files, wheels.c.project_id == project_id, thorough=False)


def verify_releases(database: Engine, files: BlobStore, chosen: Collection[tuple[str, Version]]) -> bool:
    """The same for releases to deliver, which are read in full. True if one is or was damaged."""
    if not chosen:
        return False
    pin = func.concat(projects.c.name, "==", releases.c.version)
    ids = select(releases.c.id).join(projects).where(projects.c.name.in_([name for name, _ in chosen]))
    ids = ids.where(pin.in_([f"{name}=={version}" for name, version in chosen]))
    looks = _verify_where(database, files, wheels.c.release_id.in_(ids), thorough=files.is_local)
    return any(expected.damaged or not whole for expected, whole in looks)


def _verify_where(
    database: Engine, files: BlobStore, which: ColumnElement[bool], *, thorough: bool
) -> list[tuple[Expected, bool]]:
    """Each blob's earlier record, and whether it is whole."""
    with database.connect() as connection:
        blobs = [Expected(*row) for row in connection.execute(_EXPECTED.where(which))]
    return [
        (each, verify(database, files, each, files.find(each.sha256), thorough=thorough)) for each in blobs
    ]


def mark(connection: Connection, hashes: Collection[str], *, damaged: bool) -> None:
    change = update(wheels).where(wheels.c.sha256.in_(hashes), wheels.c.damaged != damaged)
    change = change.where(wheels.c.project_id == projects.c.id).values(damaged=damaged)
    for name in set(connection.scalars(change.returning(projects.c.name))):
        announce(connection, Channel.PROJECT, name)


def forget_looks(connection: Connection) -> None:
    """After a move to another store, whose times mean nothing here."""
    connection.execute(update(wheels).where(wheels.c.checked_mtime.is_not(None)).values(checked_mtime=None))


def damaged_filenames(connection: Connection, project_id: int | None = None) -> list[str]:
    """Of one project, or of all."""
    query = select(wheels.c.filename).where(wheels.c.damaged, _IS_PUBLISHED).distinct()
    if project_id is not None:
        query = query.where(wheels.c.project_id == project_id)
    return list(connection.scalars(query.order_by(wheels.c.filename)))


class Owner(NamedTuple):
    """A published wheel whose bytes are a given blob."""

    id: int
    filename: str
    target: str
    project: str
    version: str
    was_built_here: bool
    is_superseded: bool
    """Whether a newer build of its release is whole."""


def owners_of(connection: Connection, sha256: str) -> list[Owner]:
    newer = wheels.alias()
    is_superseded = exists().where(
        *(newer.c.release_id == wheels.c.release_id, newer.c.target == wheels.c.target),
        *(newer.c.build_number > wheels.c.build_number, newer.c.removed_at.is_(None), ~newer.c.damaged),
    )
    query = (
        select(*wheels.c["id", "filename", "target"], projects.c.name, releases.c.version)
        .add_columns(wheels.c.attempt_id.is_not(None), is_superseded)
        .join_from(wheels, projects, wheels.c.project_id == projects.c.id)
        .join(releases, wheels.c.release_id == releases.c.id)
        .where(_IS_PUBLISHED, wheels.c.sha256 == sha256)
        .order_by(wheels.c.id)
    )
    return [Owner(*row) for row in connection.execute(query)]


def remove_damaged(connection: Connection, wheel_ids: Collection[int]) -> None:
    """Give up on wheels that are withdrawn already. Their names stay taken."""
    change = update(wheels).where(wheels.c.id.in_(wheel_ids), wheels.c.damaged)
    connection.execute(change.values(removed_at=func.now()))


def needed_blobs(connection: Connection, among: Collection[str], removed_since: datetime) -> dict[str, bool]:
    """For each hash that a wheel has: whether one is still published, or was removed only lately."""
    is_needed = func.bool_or(_IS_PUBLISHED | (wheels.c.removed_at >= removed_since)).label("needed")
    query = select(wheels.c.sha256, is_needed).where(wheels.c.sha256.in_(among)).group_by(wheels.c.sha256)
    return {row.sha256: row.needed for row in connection.execute(query)}


def newest_wheel_id(connection: Connection) -> int:
    return int(connection.scalar(select(func.max(wheels.c.id))) or 0)
