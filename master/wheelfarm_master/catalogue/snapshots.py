"""Releases whose source is a snapshot in the farm's own store. Only a private name has them."""

from collections.abc import Collection
from typing import Any, NamedTuple

from packaging.version import Version
from sqlalchemy import Connection, func, select, update
from sqlalchemy.dialects.postgresql import insert

from wheelfarm_common.model.builds import Snapshot
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_master.catalogue.releases import ensure_release
from wheelfarm_master.db.tables import known_snapshots, projects, releases

HAS_SNAPSHOT = func.jsonb_typeof(releases.c.sdist["snapshot"]) == "object"

_OWN_RELEASES = (
    select(releases.c.id, projects.c.name, releases.c.version, releases.c.sdist)
    .join_from(projects, releases)
    .where(projects.c.private, HAS_SNAPSHOT)
)


class OwnRelease(NamedTuple):
    id: int
    name: str
    version: Version
    snapshot: Snapshot


def own_releases(
    connection: Connection, *, name: str = "", sha256: str = "", filename: str = ""
) -> list[OwnRelease]:
    """All of them, or those that match. The store must keep their snapshots."""
    query = _OWN_RELEASES.where(projects.c.name == name) if name else _OWN_RELEASES
    for key, value in {"sha256": sha256, "filename": filename}.items():
        query = query.where(releases.c.sdist["snapshot"][key].astext == value) if value else query
    return [
        OwnRelease(row.id, row.name, Version(row.version), from_json(Snapshot, row.sdist["snapshot"]))
        for row in connection.execute(query)
    ]


def set_snapshot(
    connection: Connection, name: str, version: Version, snapshot: Snapshot, *, is_changed: bool
) -> None:
    """Make a stored snapshot a release's source. A build from before `released_at` is of other files."""
    values: dict[str, Any] = {"released_at": func.clock_timestamp()} if is_changed else {}
    release = update(releases).filter_by(id=ensure_release(connection, name, version)[1])
    connection.execute(release.values(sdist=to_json(snapshot.as_sdist()), requires_python=None, **values))
    connection.execute(insert(known_snapshots).values(sha256=snapshot.sha256).on_conflict_do_nothing())


def snapshots_among(connection: Connection, hashes: Collection[str]) -> set[str]:
    """Those that are a release's source, or once were."""
    return set(connection.scalars(select(known_snapshots).where(known_snapshots.c.sha256.in_(hashes))))


def forget_snapshots(connection: Connection, name: str) -> None:
    ids = [release.id for release in own_releases(connection, name=name)]
    connection.execute(update(releases).where(releases.c.id.in_(ids)).values(sdist=None))
