"""The pages that a poll has yet to fetch, and finding them from upstream's root page as it streams in."""

import contextlib
import io
import itertools
import json
import threading
from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Any, NamedTuple

from psycopg2.errors import LockNotAvailable
from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Engine,
    MetaData,
    Table,
    Text,
    case,
    delete,
    exists,
    func,
    literal,
    literal_column,
    or_,
    select,
    true,
    union,
    update,
)
from sqlalchemy.dialects.postgresql import insert

from wheelfarm_common.index_pages.readers import OversizedError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_master.db.batches import among, json_rows
from wheelfarm_master.db.locks import Lock
from wheelfarm_master.db.notifications import detached
from wheelfarm_master.db.state import read_state, write_state
from wheelfarm_master.db.tables import due_projects, jobs, projects, releases, wheels
from wheelfarm_master.upstream.client import Answer, Client
from wheelfarm_master.upstream.errors import UpstreamError
from wheelfarm_master.upstream.fetching import MAX_PROJECTS, html_entries, json_entries


class Due(NamedTuple):
    name: str
    serial: int | None
    urgent: bool


class Scope(Enum):
    """Projects that a poll asks about without any sign that they have changed."""

    WATCHED = auto()
    IN_USE = auto()
    LISTED = auto()


# Constants are spelled out, so that the planner can match them with the partial indexes.
IS_WATCHED = projects.c.watched_targets != literal_column("'{}'")
_WITH_WHEELS = select(wheels.c.project_id).where(wheels.c.removed_at.is_(None))
_IN_USE = union(
    _WITH_WHEELS,
    select(releases.c.project_id).where(releases.c.operator_yank.is_not(None)),
    select(jobs.c.project_id).where(jobs.c.state == "queued"),
    select(jobs.c.project_id).where(jobs.c.state.in_(["waiting", "building"])),
)
_IN_SCOPE: dict[Scope, ColumnElement[bool]] = {
    Scope.WATCHED: IS_WATCHED,
    Scope.IN_USE: projects.c.id.in_(_IN_USE),
    Scope.LISTED: projects.c.source.is_not(None) | projects.c.id.in_(_WITH_WHEELS),
}

_IS_CURRENT = exists().where(
    projects.c.name == due_projects.c.name,
    projects.c.private | ((projects.c.serial >= due_projects.c.serial) & ~projects.c.deleted),
)
_FINISH = delete(due_projects).where(
    among(due_projects.c.name, "names"), due_projects.c.serial.is_(None) | _IS_CURRENT
)

# The next three polls try again. After that the pause doubles, from a minute up to a day.
_TRIES = due_projects.c.tries
_PAUSE_MINUTES = case((_TRIES < 3, 0), else_=func.least(func.power(2, func.least(_TRIES - 3, 11)), 1440))
_POSTPONE = (
    update(due_projects)
    .where(among(due_projects.c.name, "names"))
    .values(
        tries=_TRIES + 1,
        due_at=func.clock_timestamp() + literal_column("interval '1 minute'") * _PAUSE_MINUTES,
    )
)


@contextlib.contextmanager
def polling_lock(database: Engine, stopping: threading.Event) -> Iterator[None]:
    """Wait until no other process is in a round of a poll, so that no page is fetched twice."""
    with contextlib.closing(detached(database)) as link:
        link.cursor().execute("SET lock_timeout = 250")
        while not stopping.is_set():
            with contextlib.suppress(LockNotAvailable):
                link.cursor().execute("SELECT pg_advisory_lock(%s)", (Lock.POLL.value,))
                break
        yield


def database_time(connection: Connection) -> datetime:
    """The clock that `due_at` is compared with."""
    now: datetime = connection.execute(select(func.clock_timestamp())).scalar_one()
    return now


def mark_due(connection: Connection, scope: Scope, start: datetime) -> None:
    """Make these projects due in the poll that began at `start`."""
    chosen = select(projects.c.name, literal(scope is Scope.WATCHED)).where(_IN_SCOPE[scope])
    new = insert(due_projects).from_select(["name", "urgent"], chosen)
    sooner = {
        "urgent": due_projects.c.urgent | new.excluded.urgent,
        "due_at": func.least(due_projects.c.due_at, start - timedelta(microseconds=1)),
    }
    connection.execute(new.on_conflict_do_update(index_elements=["name"], set_=sooner))


def take_due(connection: Connection, urgent: bool, start: datetime, limit: int) -> list[Due]:
    """Those that have failed come last, so that a run of bad pages never hides the good ones."""
    query = select(*due_projects.c["name", "serial", "urgent"]).order_by(due_projects.c.due_at).limit(limit)
    rows = connection.execute(query.where(due_projects.c.urgent == urgent, due_projects.c.due_at < start))
    return [Due(*row) for row in rows]


def settle(connection: Connection, answered: Sequence[str], failed: Sequence[str]) -> None:
    """Remove those that are now as new as the root page said, and postpone the rest."""
    connection.execute(_FINISH, {"names": list(answered)})
    connection.execute(_POSTPONE, {"names": [*answered, *failed]})


def clear_due(connection: Connection) -> None:
    # A poll changes this list and then the farm's state. Waiting for it first rules out a deadlock.
    connection.exec_driver_sql("LOCK TABLE due_projects IN EXCLUSIVE MODE")
    connection.execute(delete(due_projects))


def count_untried(connection: Connection) -> int:
    return connection.execute(select(func.count()).where(_TRIES == 0)).scalar_one()


def take_hints(connection: Connection, hints: list[tuple[str, str]]) -> None:
    """Make the projects due whose hinted releases are not on record."""
    hint = json_rows("hints", projects.c.name, releases.c.version)
    on_record = exists().where(
        projects.c.name == hint.c.name,
        releases.c.project_id == projects.c.id,
        releases.c.version == hint.c.version,
    )
    new = insert(due_projects).from_select(
        ["name", "urgent"], select(hint.c.name, true()).distinct().where(~on_record)
    )
    rows = json.dumps([{"name": name, "version": version} for name, version in hints])
    connection.execute(
        new.on_conflict_do_update(index_elements=["name"], set_={"urgent": True}), {"hints": rows}
    )


ROOT = "root_page"
MAX_ROOT_BYTES = 2**30
_TIMEOUT = 1800
_ROWS_PER_COPY = 20_000


@frozen
class RootState:
    """What the farm remembers of the root page."""

    source: str
    projects: int = 0
    has_serials: bool = False
    validators: dict[str, str] = field(default_factory=dict)
    is_synced: bool = False
    """Whether every project has been asked for at least once."""


_ROOT_ROWS = Table(
    "root",
    MetaData(),
    Column("name", Text(collation="C")),
    Column("serial", BigInteger),
    prefixes=["TEMPORARY"],
    postgresql_on_commit="DROP",
)

_DROP_UNLISTED = delete(due_projects).where(
    due_projects.c.serial.is_not(None), ~exists().where(_ROOT_ROWS.c.name == due_projects.c.name)
)


def _mark_changed(connection: Connection, source: str, urgent: bool) -> int:
    """Make due what differs between the root page and the record, and count those not due before."""
    root, due = _ROOT_ROWS, due_projects
    known = select(*projects.c["name", "serial", "deleted"]).where(projects.c.source == source).subquery()
    name = func.coalesce(root.c.name, known.c.name)
    # A project that has left the root page is fetched too: only its own page can say that it is deleted.
    differs = case(
        (root.c.name.is_(None), ~known.c.deleted),
        else_=or_(known.c.name.is_(None), known.c.deleted, func.coalesce(known.c.serial, -1) < root.c.serial),
    )
    changed = (
        select(
            name.label("name"),
            func.max(root.c.serial).label("serial"),
            func.bool_or(due.c.name.is_not(None)).label("is_due"),
        )
        .select_from(
            root.join(known, root.c.name == known.c.name, full=True).outerjoin(due, due.c.name == name)
        )
        .where(differs, due.c.name.is_(None) | (func.coalesce(due.c.serial, -1) < root.c.serial))
        .group_by(name)
        .cte("changed")
    )
    renewed = (
        update(due)
        .where(due.c.name == changed.c.name, changed.c.is_due)
        .values(serial=changed.c.serial, urgent=urgent, tries=0, due_at=literal_column("DEFAULT"))
    )
    # Only one poll at a time adds to this list. That spares ON CONFLICT, which takes twice as long.
    new = select(changed.c.name, changed.c.serial, literal(urgent)).where(~changed.c.is_due)
    added = insert(due).from_select(["name", "serial", "urgent"], new.order_by(changed.c.name))
    return connection.execute(added.add_cte(renewed.cte("renewed"))).rowcount


def root_state(connection: Connection, source: str) -> RootState:
    value = read_state(connection, ROOT)
    return from_json(RootState, value) if value and value["source"] == source else RootState(source)


def mark_synced(connection: Connection, source: str) -> None:
    state = root_state(connection, source)
    if state.projects and not state.is_synced:
        write_state(connection, ROOT, to_json(replace(state, is_synced=True)))


def read_root_page(database: Engine, client: Client) -> None:
    """Make due every project that is new, has a higher serial or is gone. All or nothing."""
    with database.connect() as connection:
        state = root_state(connection, client.url)

    def read(answer: Answer) -> None:
        if answer.is_missing:
            remedy = "Check WHEELFARM_UPSTREAM, or watch projects by name."
            raise UpstreamError(client.url, "it has no list of projects", remedy)
        if not answer.is_unchanged:
            with database.begin() as connection:
                _compare(connection, state, answer)

    client.get(client.url, read, max_bytes=MAX_ROOT_BYTES, timeout=_TIMEOUT, headers=state.validators)


def _compare(connection: Connection, state: RootState, answer: Answer) -> None:
    connection.exec_driver_sql("SET LOCAL work_mem = '64MB'")
    _ROOT_ROWS.create(connection)
    cursor: Any = connection.connection.cursor()
    entries = json_entries(answer) if answer.is_json else html_entries(answer)
    count, has_serials = 0, True
    while batch := list(itertools.islice(entries, _ROWS_PER_COPY)):
        rows = "".join(batch)
        if (count := count + len(batch)) > MAX_PROJECTS:
            raise OversizedError(f"it lists more than {MAX_PROJECTS:,} projects")
        has_serials &= "\t\n" not in rows
        # Core has no COPY, which the `upstream` benchmark needs for a poll of 750,000 projects.
        cursor.copy_expert("COPY root FROM STDIN WITH (NULL '')", io.StringIO(rows))
    if not count:
        return
    connection.exec_driver_sql("ANALYZE root")
    connection.execute(_DROP_UNLISTED)
    if _mark_changed(connection, state.source, urgent=state.projects > 0) > _ROWS_PER_COPY:
        # Until it knows the new size, the planner would sort the whole list to take a few rows.
        connection.exec_driver_sql("ANALYZE due_projects")
    seen = replace(state, projects=count, has_serials=has_serials, validators=answer.validators)
    write_state(connection, ROOT, to_json(seen))
