"""Bringing one project up to date with upstream, now."""

from packaging.utils import canonicalize_name
from sqlalchemy import Connection, Engine, text

from wheelfarm_master.farm import Farm
from wheelfarm_master.upstream.client import Client, shared_client
from wheelfarm_master.upstream.errors import UnknownProjectError
from wheelfarm_master.upstream.fetching import (
    PAGE_TIMEOUT,
    Fetched,
    Known,
    confirm_deletion,
    fetch_page,
    look_up,
    witnesses,
)
from wheelfarm_master.upstream.following import RecordedProject
from wheelfarm_master.upstream.recording import record_pages
from wheelfarm_master.upstream.releases import read_releases
from wheelfarm_master.upstream.stored import unpack

__all__ = ["RecordedProject", "ask_upstream", "recorded_project", "refresh_project"]

_RECORDED = text("""
    SELECT id, content FROM projects JOIN listings ON project_id = id WHERE name = :name AND NOT deleted
""")


def refresh_project(
    farm: Farm, name: str, *, max_age: float = 0, timeout: float = PAGE_TIMEOUT
) -> RecordedProject:
    """Fetch and record a project, unless upstream has confirmed it in the last `max_age` seconds.

    Raises UnknownProjectError or UpstreamError. Any number of threads and processes may call it at once.
    """
    name = canonicalize_name(name)
    client = shared_client(farm.settings.upstream)
    with farm.database.connect() as connection:
        [known] = look_up(connection, client, [name])
    if not max_age or not known.polled_at or (known.asked_at - known.polled_at).total_seconds() >= max_age:
        fetched = ask_upstream(farm.database, client, known, timeout)
        with farm.database.begin() as connection:
            record_pages(connection, farm.settings, client.url, [fetched])
    with farm.database.connect() as connection:
        return recorded_project(connection, name)


def ask_upstream(
    database: Engine, client: Client, known: Known, timeout: float, announced: int | None = None
) -> Fetched:
    """Fetch a page. That a listed project has gone, or has no files left, takes a second look."""
    fetched = fetch_page(client, known, timeout, announced)
    if not known.listed_by or not (fetched.is_missing or fetched.is_emptied):
        return fetched
    if fetched.is_missing:
        with database.connect() as connection:
            others = witnesses(connection, client, known.name)
        confirm_deletion(client, known, others, timeout)
    return fetch_page(client, known, timeout, announced)


def recorded_project(connection: Connection, name: str) -> RecordedProject:
    row = connection.execute(_RECORDED, {"name": name}).first()
    if row is None:
        raise UnknownProjectError(name)
    rows = read_releases(connection, [row.id])[row.id]
    return RecordedProject(row.id, unpack(row.content), {version: each.id for version, each in rows.items()})
