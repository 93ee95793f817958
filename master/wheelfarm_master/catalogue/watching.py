"""Which projects the farm follows: some by name, or the whole upstream."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection, delete, select, text

from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_master.catalogue.due_projects import ROOT
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.db.state import read_state, write_state
from wheelfarm_master.db.tables import due_projects, projects


@dataclass(frozen=True)
class WatchAll:
    """The operator's wish to follow the whole upstream."""

    targets: tuple[str, ...]
    since: float = 0
    """In Unix time. What was uploaded later is fresh, even if the first sync has yet to reach it."""
    older: bool = False


WATCH_ALL = "watch_all"


def read_watch_all(connection: Connection) -> WatchAll | None:
    value = read_state(connection, WATCH_ALL)
    return None if value is None else from_json(WatchAll, value)


BACKFILL = "backfill"
"""The key of the last project id that was done, while there are more to do."""


_UNWATCH = text("""
    UPDATE projects
    SET watched_targets = ARRAY(
        SELECT target FROM unnest(watched_targets) AS target WHERE NOT (:every OR target = ANY(:targets)))
    WHERE name = :name AND watched_targets <> '{}' AND (:every OR watched_targets && CAST(:targets AS text[]))
""")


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
