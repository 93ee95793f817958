"""Releases whose source is a snapshot in the farm's own store. It is built only while the name is private."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from packaging.version import Version
from sqlalchemy import Connection, Row, func, select, update
from sqlalchemy.dialects.postgresql import insert

from wheelfarm_common.model.builds import Snapshot
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_master.db.tables import known_blobs, projects, releases

_OWN_RELEASES = (
    select(projects.c.name, *releases.c["version", "snapshot", "released_at"])
    .join_from(projects, releases)
    .where(releases.c.snapshot.is_not(None))
)


class OwnRelease(NamedTuple):
    name: str
    version: Version
    snapshot: Snapshot
    changed_at: datetime


def _own_release(row: Row[*tuple[Any, ...]]) -> OwnRelease:
    return OwnRelease(row.name, Version(row.version), from_json(Snapshot, row.snapshot), row.released_at)


def own_release(connection: Connection, release_id: int) -> OwnRelease | None:
    row = connection.execute(_OWN_RELEASES.where(releases.c.id == release_id)).first()
    return _own_release(row) if row else None


def own_releases(connection: Connection, *, name: str = "", filename: str = "") -> list[OwnRelease]:
    """All of them, or those of a project or from a location. The store must keep their snapshots."""
    query = _OWN_RELEASES
    if name:
        query = query.where(projects.c.name == name)
    if filename:
        query = query.where(releases.c.snapshot["filename"].astext == filename)
    return list(map(_own_release, connection.execute(query)))


def set_snapshot(connection: Connection, release_id: int, snapshot: Snapshot) -> Snapshot:
    """Make a stored snapshot a release's source. A dependency that the farm has served stays served."""
    change = update(releases).filter_by(id=release_id)
    earlier = own_release(connection, release_id)
    if earlier:
        snapshot = replace(snapshot, served=tuple(sorted({*earlier.snapshot.served, *snapshot.served})))
    if earlier is None or earlier.snapshot.fingerprint != snapshot.fingerprint:
        change = change.values(released_at=func.now())
    connection.execute(change.values(snapshot=to_json(snapshot), requires_python=None))
    return snapshot


def remember_blobs(connection: Connection, hashes: Collection[str]) -> None:
    connection.execute(insert(known_blobs).on_conflict_do_nothing(), [{"sha256": each} for each in hashes])


def known_among(connection: Connection, hashes: Collection[str]) -> set[str]:
    """Those that the farm has stored as a source, or as a wheel that it did not publish."""
    return set(connection.scalars(select(known_blobs).where(known_blobs.c.sha256.in_(hashes))))
