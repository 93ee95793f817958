"""Starting and ceasing to follow projects, or the whole upstream."""

import time
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection, delete, select, text, update

from wheelfarm_common.records import to_json
from wheelfarm_master.database.events import Channel, announce
from wheelfarm_master.database.state import write_state
from wheelfarm_master.database.tables.catalogue import due_projects, projects, releases
from wheelfarm_master.farm import Farm
from wheelfarm_master.queue.jobs import add_jobs, promote_jobs
from wheelfarm_master.upstream.backfill import BACKFILL
from wheelfarm_master.upstream.client import shared_client
from wheelfarm_master.upstream.fetching import PAGE_TIMEOUT, look_up
from wheelfarm_master.upstream.following import WatchAll
from wheelfarm_master.upstream.recording import record_pages
from wheelfarm_master.upstream.refresh import ask_upstream, recorded_project
from wheelfarm_master.upstream.root_page import ROOT
from wheelfarm_master.upstream.wishes import WATCH_ALL, jobs_from_record, read_watch_all

_WATCH = text("""
    UPDATE projects
    SET watched_targets = ARRAY(
        SELECT DISTINCT unnest(watched_targets || CAST(:targets AS text[])) ORDER BY 1)
    WHERE id = :id
""")

# now() is the start of the transaction.
_JUST_QUEUED = text("""
    SELECT count(*) FROM jobs WHERE project_id = :id AND state = 'queued' AND created_at = now()
""")

_UNWATCH = text("""
    UPDATE projects
    SET watched_targets = ARRAY(
        SELECT target FROM unnest(watched_targets) AS target WHERE NOT (:every OR target = ANY(:targets)))
    WHERE name = :name AND watched_targets <> '{}' AND (:every OR watched_targets && CAST(:targets AS text[]))
""")


def watch_project(
    farm: Farm, name: str, targets: Sequence[str], *, older: bool = False, dry_run: bool = False
) -> int:
    """Follow a project on these targets too, and count the builds that it queues."""
    client = shared_client(farm.settings.upstream)
    with farm.database.connect() as connection:
        known = look_up(connection, client, [name])[0]
    fetched = ask_upstream(farm.database, client, known, PAGE_TIMEOUT)
    with farm.database.begin() as connection:
        # The page is recorded first, so that what is on it already does not count as a later release.
        record_pages(connection, farm.settings, client.url, [fetched])
        project_id = recorded_project(connection, name).id
        connection.execute(_WATCH, {"id": project_id, "targets": list(targets)})
        # The static export has a page for each project that is watched by name.
        announce(connection, Channel.PROJECT, name)
        if older:
            connection.execute(
                update(releases).where(releases.c.project_id == project_id).values(followed=True)
            )
        jobs = jobs_from_record(connection, farm.settings, [project_id])
        promote_jobs(connection, jobs)
        add_jobs(connection, jobs)
        queued: int = connection.execute(_JUST_QUEUED, {"id": project_id}).scalar_one()
        if dry_run:
            connection.rollback()
    return queued


def unwatch_project(connection: Connection, name: str, targets: Sequence[str]) -> bool:
    """Stop following it on these targets, or on all if none is named. False if it was not followed."""
    values = {"name": name, "targets": list(targets), "every": not targets}
    if was_watched := bool(connection.execute(_UNWATCH, values).rowcount):
        announce(connection, Channel.PROJECT, name)
    return was_watched


def watched_projects(connection: Connection) -> dict[str, list[str]]:
    """The targets of each project that is followed by name."""
    query = select(projects.c.name, projects.c.watched_targets).where(text("watched_targets <> '{}'"))
    return {row.name: row.watched_targets for row in connection.execute(query.order_by(projects.c.name))}


def watch_all(connection: Connection, targets: Sequence[str], *, older: bool = False) -> WatchAll:
    """Follow everything on these targets too. The next poll starts on the work."""
    before = read_watch_all(connection) or WatchAll((), time.time())
    after = WatchAll(tuple(dict.fromkeys([*before.targets, *targets])), before.since, before.older or older)
    if after != before:
        write_state(connection, WATCH_ALL, to_json(after))
        write_state(connection, BACKFILL, 0)
    return after


def unwatch_all(connection: Connection, targets: Sequence[str]) -> bool:
    """Stop following everything on these targets, or on all if none is named. False if it was not on."""
    before = read_watch_all(connection)
    if before is None:
        return False
    remaining = tuple(name for name in before.targets if targets and name not in targets)
    if remaining:
        write_state(connection, WATCH_ALL, to_json(replace(before, targets=remaining)))
    else:
        # A poll changes this list and then the state. Waiting for it first rules out a deadlock.
        connection.execute(text("LOCK TABLE due_projects IN EXCLUSIVE MODE"))
        connection.execute(delete(due_projects))
        for key in (WATCH_ALL, BACKFILL, ROOT):
            write_state(connection, key, None)
    return remaining != before.targets
