"""Private names, which take nothing from upstream.

The catalogue forgets what upstream said of such a name and records nothing new, so no reader of it needs a
rule of its own. A name that is imported while upstream can't be asked is private but unconfirmed: upstream's
next answer settles what it would have said at the time.
"""

from datetime import datetime

from packaging.version import Version
from sqlalchemy import Connection, func, select, update

from wheelfarm_common.index_pages.listing import Listing
from wheelfarm_master.catalogue.listings import packed_listings, write_listings
from wheelfarm_master.catalogue.releases import ensure_project
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.db.tables import projects, releases, wheels

IS_CONFIRMED_PRIVATE = projects.c.private & projects.c.unconfirmed_since.is_(None)


def is_private(connection: Connection, name: str) -> bool:
    return bool(connection.scalar(select(projects.c.private).filter_by(name=name)))


def private_names(connection: Connection) -> dict[str, bool]:
    """Each private name, in order, and whether it is confirmed."""
    query = select(projects.c.name, IS_CONFIRMED_PRIVATE).where(projects.c.private).order_by(projects.c.name)
    return {row[0]: row[1] for row in connection.execute(query)}


def set_private(connection: Connection, name: str, *, confirmed: bool) -> int | None:
    """The project's id, or None if it was private already. `index.withdrawals.make_private` calls this."""
    project_id = ensure_project(connection, name)
    project = update(projects).filter_by(id=project_id)
    if is_private(connection, name):
        if confirmed:
            connection.execute(project.where(~IS_CONFIRMED_PRIVATE).values(unconfirmed_since=None))
        return None
    connection.execute(
        project.values(
            private=True,
            unconfirmed_since=None if confirmed else func.now(),
            watched_targets=[],
            status="active",
            status_reason=None,
            deleted=False,
            source=None,
            serial=None,
            validators=None,
        )
    )
    # `listed` stays, and so does an empty listing: once the name is public, they show what upstream deleted.
    forgotten = update(releases).filter_by(project_id=project_id)
    connection.execute(forgotten.values(sdist=None, upstream_yank=None, deleted=False))
    if packed_listings(connection, [project_id]):
        write_listings(connection, {project_id: Listing(name)})
    announce(connection, Channel.PROJECT, name)
    return project_id


def set_public(connection: Connection, name: str) -> bool:
    """Let the name take from upstream again, from its next refresh on. False if it was not private."""
    change = update(projects).where(projects.c.name == name, projects.c.private)
    if not connection.execute(change.values(private=False, unconfirmed_since=None, polled_at=None)).rowcount:
        return False
    announce(connection, Channel.PROJECT, name)
    return True


def upstream_knows(listing: Listing | None) -> bool:
    """A page without files does not count: some proxies answer with one for any name."""
    return listing is not None and (bool(listing.files) or listing.is_quarantined)


def settle_private_name(
    connection: Connection, project_id: int, unconfirmed_since: datetime | None, listing: Listing | None
) -> bool:
    """Note upstream's answer, where None is no such project, and say whether the name stays private."""
    # A quarantined project shows no files to go by, and the imported wheel may be the malware itself.
    stays = True
    if unconfirmed_since and listing:
        # A version that upstream lacks shows that the wheels are of another project of the same name.
        imported = connection.scalars(
            select(releases.c.version).join(wheels).where(releases.c.project_id == project_id)
        )
        has_all = all(Version(version) in listing.releases for version in imported)
        stays = not (listing.is_quarantined or (has_all and listing.predates(unconfirmed_since)))
    change = update(projects).filter_by(id=project_id)
    connection.execute(change.values(private=stays, unconfirmed_since=None, polled_at=func.now()))
    return stays
