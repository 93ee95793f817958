"""Recording fetched pages as listings and releases, many projects in one transaction."""

import json
from collections.abc import Sequence
from dataclasses import field, replace
from datetime import datetime
from typing import Any

from packaging.version import Version
from sqlalchemy import Connection, Row, bindparam, case, func, select, update

from wheelfarm_common.index_pages.listing import ListedRelease, Listing
from wheelfarm_common.index_pages.project_page import Page
from wheelfarm_common.model.frozen import frozen
from wheelfarm_master.catalogue.listings import packed_listings, unpack, write_listings
from wheelfarm_master.catalogue.private_names import settle_private_name
from wheelfarm_master.catalogue.releases import (
    ReleaseRow,
    add_projects,
    mark_deleted,
    mark_unlisted,
    read_releases,
    write_releases,
)
from wheelfarm_master.catalogue.watching import WatchAll, read_watch_all
from wheelfarm_master.db.batches import among, array_like, json_rows
from wheelfarm_master.db.notifications import Channel
from wheelfarm_master.db.tables import projects
from wheelfarm_master.upstream.fetching import Fetched

# In the order of their names, so that two writers never wait for each other.
_LOCK = (
    select(
        *projects.c["id", "name", "watched_targets", "deleted", "polled_at", "status", "status_reason"],
        *projects.c["private", "unconfirmed_since"],
        func.coalesce(projects.c.source != bindparam("source"), False).label("has_other_source"),
        case((projects.c.source == bindparam("source"), projects.c.serial)).label("serial"),
    )
    .where(among(projects.c.name, "names"))
    .order_by(projects.c.name)
    .with_for_update(key_share=True)
)

_ANSWERS = json_rows("rows", *projects.c["id", "polled_at", "source", "serial", "validators", "deleted"])
# The list of ids tells the planner how few rows there are.
_CONFIRM = (
    update(projects)
    .where(projects.c.id == _ANSWERS.c.id, among(projects.c.id, "ids"))
    .values(
        polled_at=func.greatest(projects.c.polled_at, _ANSWERS.c.polled_at),
        source=func.coalesce(_ANSWERS.c.source, projects.c.source),
        serial=_ANSWERS.c.serial,
        validators=_ANSWERS.c.validators,
        deleted=_ANSWERS.c.deleted,
    )
)

_STATUSES = json_rows("rows", *projects.c["id", "status", "status_reason"])
_SET_STATUS = (
    update(projects)
    .where(projects.c.id == _STATUSES.c.id, among(projects.c.id, "ids"))
    .values(status=_STATUSES.c.status, status_reason=_STATUSES.c.status_reason)
)

_ANNOUNCE = select(func.pg_notify(Channel.PROJECT.value, func.unnest(array_like(projects.c.name, "names"))))


@frozen
class Change:
    """A project whose listing differs from the one on record."""

    project: Row[*tuple[Any, ...]]
    previous: Listing | None
    listing: Listing
    versions: set[Version]
    is_news: bool
    releases: dict[Version, ReleaseRow] = field(default_factory=dict)
    """All its releases, once the change is recorded."""


def record_pages(connection: Connection, source: str, pages: Sequence[Fetched]) -> list[Change]:
    """Record what upstream has answered. An answer that a newer one has overtaken is dropped."""
    by_name = {fetched.known.name: fetched for fetched in pages if not fetched.is_stale}
    add_projects(connection, [name for name, fetched in by_name.items() if fetched.page])
    locked = connection.execute(_LOCK, {"names": list(by_name), "source": source}).all()
    answered = [(row, by_name[row.name]) for row in locked]
    current = [each for each in answered if _is_public(connection, *each) and not _is_overtaken(*each)]
    compared = [row.id for row, fetched in current if fetched.page or fetched.is_missing]
    contents = packed_listings(connection, compared)
    confirmations, changes = [], []
    for project, fetched in current:
        latest = fetched.page.listing if fetched.page else None
        previous = unpack(contents[project.id], like=latest) if project.id in contents else None
        listing, confirmation = _judge(project, previous, fetched, source)
        confirmations.append(confirmation)
        if listing and (listing != previous or confirmation["deleted"] != project.deleted):
            versions = changed_versions(previous, listing)
            if project.has_other_source:
                versions &= listing.releases.keys()
            changes.append(Change(project, previous, listing, versions, fetched.is_news))
    connection.execute(_CONFIRM, {"rows": json.dumps(confirmations), "ids": [row.id for row, _ in current]})
    if not changes:
        return []
    _write_listings(connection, changes)
    return _write_releases(connection, changes)


def _is_public(connection: Connection, project: Row[*tuple[Any, ...]], fetched: Fetched) -> bool:
    """Whether the answer is to be recorded. It also settles an unconfirmed private name."""
    if not project.private:
        return not fetched.known.is_private
    listing = fetched.page.listing if fetched.page else None
    return not settle_private_name(connection, project.id, project.unconfirmed_since, listing)


def _is_overtaken(project: Row[*tuple[Any, ...]], fetched: Fetched) -> bool:
    """Whether another process has since recorded an answer that is at least as new."""
    if project.polled_at in (None, fetched.known.polled_at):
        return False
    if fetched.serial is not None and project.serial not in (None, fetched.serial):
        return fetched.is_behind(project.serial)
    return bool(project.polled_at > fetched.known.asked_at)


def _judge(
    project: Row[*tuple[Any, ...]], previous: Listing | None, fetched: Fetched, source: str
) -> tuple[Listing | None, dict[str, Any]]:
    """The listing to hold, if the answer bears on it, and the project's new columns."""
    columns = {
        "id": project.id,
        "polled_at": fetched.known.asked_at.isoformat(),
        "serial": project.serial,
        "deleted": project.deleted,
    }
    serial = project.serial if fetched.serial is None else fetched.serial
    confirmed = columns | {"source": source, "serial": serial, "validators": fetched.validators}
    if fetched.page:
        listing = believed_listing(previous, project.serial, fetched.page)
        # A doubted page leaves no validators, so the next poll fetches it whole.
        return listing, confirmed | {"deleted": False} if listing is fetched.page.listing else columns
    if not fetched.is_missing:
        return None, confirmed
    if project.has_other_source:
        return None, columns  # Only the upstream that listed a project can delete it.
    # The status stays: malware is quarantined first and deleted later.
    return previous and replace(previous, files=()), columns | {"deleted": previous is not None}


def _write_listings(connection: Connection, changes: Sequence[Change]) -> None:
    write_listings(connection, {change.project.id: change.listing for change in changes})
    statuses = [
        {"id": each.project.id, "status": each.listing.status, "status_reason": each.listing.status_reason}
        for each in changes
        if (each.listing.status, each.listing.status_reason)
        != (each.project.status, each.project.status_reason)
    ]
    if statuses:
        connection.execute(
            _SET_STATUS, {"rows": json.dumps(statuses), "ids": [row["id"] for row in statuses]}
        )
    connection.execute(_ANNOUNCE, {"names": [change.project.name for change in changes]})


def _write_releases(connection: Connection, changes: Sequence[Change]) -> list[Change]:
    everything = read_watch_all(connection)
    rows = read_releases(connection, [change.project.id for change in changes])
    listed, deleted, unlisted = [], list[int](), list[int]()
    for change in changes:
        project_id, releases = change.project.id, change.listing.releases
        if not change.listing.is_quarantined:
            # Another upstream may never have had what it does not list.
            gone = unlisted if change.project.has_other_source else deleted
            gone += [row.id for version, row in rows[project_id].items() if version not in releases]
        listed += [
            (project_id, release, _is_later(release, change, everything))
            for version, release in releases.items()
            if version in change.versions
        ]
    write_releases(connection, rows, listed)
    mark_deleted(connection, deleted)
    mark_unlisted(connection, unlisted)
    return [replace(change, releases=rows[change.project.id]) for change in changes]


def _is_later(release: ListedRelease, change: Change, everything: WatchAll | None) -> bool:
    """Whether a release that is seen for the first time came out while the farm was following."""
    if not everything and not change.project.watched_targets:
        return False
    if change.previous and change.previous.files:
        return True
    # With no earlier files to compare, only the upload time tells a new release from a long history.
    since = everything.since if everything else change.project.polled_at.timestamp()
    released_at = release.released_at
    return released_at is not None and datetime.fromisoformat(released_at).timestamp() >= since


def believed_listing(previous: Listing | None, serial: int | None, page: Page) -> Listing:
    """The page's listing. But a page that has lost its end deletes nothing, and nor does an empty one
    unless its serial, against the `serial` on record, shows that the project has really changed.
    """
    listing = page.listing
    if previous is None or listing.is_quarantined or listing == previous:
        return listing
    if not listing.files:
        has_changed = serial is not None and (page.serial or 0) > serial
        return listing if page.declares_no_files and has_changed else previous
    if page.is_whole:
        return listing
    present = {file.filename for file in listing.files}
    kept = tuple(file for file in previous.files if file.filename not in present)
    return replace(listing, files=listing.files + kept) if kept else listing


def changed_versions(previous: Listing | None, listing: Listing) -> set[Version]:
    """The releases that have appeared, gone or changed in any way."""
    if previous is None:
        return set(listing.releases)
    before, after = previous.releases, listing.releases
    return {version for version in before.keys() | after.keys() if before.get(version) != after.get(version)}
