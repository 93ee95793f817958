"""Which projects the farm follows: some by name, or the whole upstream."""

import time
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection, select, update

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_master.catalogue.due_projects import IS_WATCHED, ROOT, clear_due
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.db.state import read_state, write_state
from wheelfarm_master.db.tables import projects


@frozen
class WatchAll:
    """The operator's request to follow the whole upstream."""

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


def _watched_targets(connection: Connection, name: str) -> set[str]:
    query = select(projects.c.watched_targets).filter_by(name=name).with_for_update(key_share=True)
    return set(connection.scalar(query) or ())


def _set_watched_targets(connection: Connection, name: str, targets: set[str]) -> None:
    connection.execute(update(projects).filter_by(name=name).values(watched_targets=sorted(targets)))
    # The static export has a page for each project that is watched by name.
    announce(connection, Channel.PROJECT, name)


def add_watched_targets(connection: Connection, name: str, targets: Sequence[str]) -> None:
    _set_watched_targets(connection, name, _watched_targets(connection, name).union(targets))


def unwatch_project(connection: Connection, name: str, targets: Sequence[str]) -> bool:
    """Stop following it on these targets, or on all if none is named. False if it was not followed."""
    before = _watched_targets(connection, name)
    after = before.difference(targets or before)
    if after != before:
        _set_watched_targets(connection, name, after)
    return after != before


def watched_projects(connection: Connection) -> dict[str, list[str]]:
    """The targets of each project that is followed by name."""
    query = select(projects.c.name, projects.c.watched_targets).where(IS_WATCHED).order_by(projects.c.name)
    return {row.name: row.watched_targets for row in connection.execute(query)}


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
        clear_due(connection)
        for key in (WATCH_ALL, BACKFILL, ROOT):
            write_state(connection, key, None)
    return remaining != before.targets
