"""The pages that a poll has yet to fetch, and finding them from upstream's root page as it streams in."""

import io
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum
from typing import Any, NamedTuple

from sqlalchemy import Connection, Engine, text

from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_master.db.state import read_state, write_state
from wheelfarm_master.upstream.client import Answer, Client, OversizedError, UpstreamError
from wheelfarm_master.upstream.fetching import MAX_PROJECTS, html_entries, json_entries


class Due(NamedTuple):
    name: str
    serial: int | None
    urgent: bool


class Scope(Enum):
    """Projects that a poll asks about without any sign that they have changed."""

    WATCHED = "watched_targets <> '{}'"
    IN_USE = """id IN (SELECT project_id FROM wheels WHERE removed_at IS NULL
                       UNION SELECT project_id FROM releases WHERE operator_yank IS NOT NULL
                       UNION SELECT project_id FROM jobs WHERE state = 'queued'
                       UNION SELECT project_id FROM jobs WHERE state IN ('waiting', 'building'))"""
    LISTED = "source IS NOT NULL OR id IN (SELECT project_id FROM wheels WHERE removed_at IS NULL)"


# Those that have failed come last, so that a run of bad pages never hides the good ones.
_TAKE = text("""
    SELECT name, serial, urgent FROM due_projects WHERE urgent = :urgent AND due_at < :start
    ORDER BY due_at LIMIT :limit
""")

_FINISH = text("""
    DELETE FROM due_projects AS due
    WHERE name = ANY(:names) AND (serial IS NULL OR EXISTS (
        SELECT FROM projects
        WHERE projects.name = due.name AND projects.serial >= due.serial AND NOT deleted))
""")

# The next three polls try again. After that the pause doubles, from a minute up to a day.
_POSTPONE = text("""
    UPDATE due_projects
    SET tries = tries + 1,
        due_at = clock_timestamp() + interval '1 minute'
                 * CASE WHEN tries < 3 THEN 0 ELSE least(2 ^ least(tries - 3, 11), 1440) END
    WHERE name = ANY(:names)
""")


def mark_due(connection: Connection, scope: Scope, start: datetime) -> None:
    """Make these projects due in the poll that began at `start`."""
    statement = f"""
        INSERT INTO due_projects AS due (name, urgent) SELECT name, :urgent FROM projects WHERE {scope.value}
        ON CONFLICT (name) DO UPDATE
        SET urgent = due.urgent OR :urgent, due_at = least(due.due_at, :start - interval '1 microsecond')
    """
    connection.execute(text(statement), {"urgent": scope is Scope.WATCHED, "start": start})


def take_due(connection: Connection, urgent: bool, start: datetime, limit: int) -> list[Due]:
    return [
        Due(*row) for row in connection.execute(_TAKE, {"urgent": urgent, "start": start, "limit": limit})
    ]


def settle(connection: Connection, answered: Sequence[str], failed: Sequence[str]) -> None:
    """Strike off those that are now as new as the root page said, and put off the rest."""
    connection.execute(_FINISH, {"names": list(answered)})
    connection.execute(_POSTPONE, {"names": [*answered, *failed]})


def count_untried(connection: Connection) -> int:
    count: int = connection.execute(text("SELECT count(*) FROM due_projects WHERE tries = 0")).scalar_one()
    return count


_MARK_HINTED = text("""
    INSERT INTO due_projects (name, urgent)
    SELECT DISTINCT name, true
    FROM unnest(CAST(:names AS text[]), CAST(:versions AS text[])) AS hint(name, version)
    WHERE NOT EXISTS (
        SELECT FROM projects JOIN releases ON project_id = projects.id
        WHERE projects.name = hint.name AND releases.version = hint.version)
    ON CONFLICT (name) DO UPDATE SET urgent = true
""")


def take_hints(connection: Connection, hints: list[tuple[str, str]]) -> None:
    """Make the projects due whose hinted releases are not on record."""
    values = {"names": [name for name, _ in hints], "versions": [version for _, version in hints]}
    connection.execute(_MARK_HINTED, values)


ROOT = "root_page"
MAX_ROOT_BYTES = 2**30
_TIMEOUT = 1800
_ROWS_PER_COPY = 20_000


@dataclass(frozen=True)
class RootState:
    """What the farm remembers of the root page."""

    source: str
    projects: int = 0
    has_serials: bool = False
    validators: dict[str, str] = field(default_factory=dict)
    is_synced: bool = False
    """Whether every project has been asked for at least once."""


_PREPARE = text("""
    SET LOCAL work_mem = '64MB';
    CREATE TEMPORARY TABLE root (name text COLLATE "C", serial bigint) ON COMMIT DROP
""")

_DROP_UNLISTED = text("""
    DELETE FROM due_projects AS due
    WHERE serial IS NOT NULL AND NOT EXISTS (SELECT FROM root WHERE root.name = due.name)
""")

# A project that has left the root page is fetched too: only its own page can say that it is deleted.
# Only the poll whose turn it is adds to this list. That spares ON CONFLICT, which takes twice as long.
_MARK_DUE = text("""
    WITH changed AS (
        SELECT name, max(root.serial) AS serial, bool_or(due.name IS NOT NULL) AS is_due
        FROM root
        FULL JOIN (SELECT name, serial, deleted FROM projects WHERE source = :source) AS known USING (name)
        LEFT JOIN due_projects AS due USING (name)
        WHERE CASE WHEN root.name IS NULL THEN NOT known.deleted
                   ELSE known.name IS NULL OR known.deleted OR coalesce(known.serial, -1) < root.serial END
          AND (due.name IS NULL OR coalesce(due.serial, -1) < root.serial)
        GROUP BY name
    ), renewed AS (
        UPDATE due_projects AS due SET serial = changed.serial, urgent = :urgent, tries = 0, due_at = DEFAULT
        FROM changed WHERE due.name = changed.name AND is_due
    )
    INSERT INTO due_projects (name, serial, urgent)
    SELECT name, serial, :urgent FROM changed WHERE NOT is_due ORDER BY name
""")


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
    connection.execute(_PREPARE)
    cursor: Any = connection.connection.cursor()
    entries = json_entries(answer) if answer.is_json else html_entries(answer)
    count, has_serials = 0, True
    while batch := list(itertools.islice(entries, _ROWS_PER_COPY)):
        rows = "".join(batch)
        if (count := count + len(batch)) > MAX_PROJECTS:
            raise OversizedError(f"it lists more than {MAX_PROJECTS:,} projects")
        has_serials &= "\t\n" not in rows
        cursor.copy_expert("COPY root FROM STDIN WITH (NULL '')", io.StringIO(rows))
    if not count:
        return
    connection.execute(text("ANALYZE root"))
    connection.execute(_DROP_UNLISTED)
    marked = connection.execute(_MARK_DUE, {"source": state.source, "urgent": state.projects > 0})
    if marked.rowcount > _ROWS_PER_COPY:
        # Until it knows the new size, the planner would sort the whole list to take a few rows.
        connection.execute(text("ANALYZE due_projects"))
    seen = replace(state, projects=count, has_serials=has_serials, validators=answer.validators)
    write_state(connection, ROOT, to_json(seen))
