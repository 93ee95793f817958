"""Finding the changed projects of a whole upstream from its root page, which is never held in memory."""

import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

from sqlalchemy import Connection, Engine, text

from wheelfarm_common.records import from_json, to_json
from wheelfarm_master.database.state import read_state, write_state
from wheelfarm_master.upstream.client import Answer, Client
from wheelfarm_master.upstream.errors import OversizedError, UpstreamError
from wheelfarm_master.upstream.filenames import project_name
from wheelfarm_master.upstream.html_stream import LinkReader
from wheelfarm_master.upstream.json_stream import stream_list
from wheelfarm_master.upstream.project_page import read_count

ROOT = "root_page"
MAX_ROOT_BYTES = 2**30
MAX_PROJECTS = 10_000_000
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
    entries = _json_entries(answer) if answer.is_json else _html_entries(answer)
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


def _json_entries(answer: Answer) -> Iterator[str]:
    """Rows for COPY. A valid name holds nothing that would need escaping."""
    for entry in stream_list(answer.chunks(), "projects", {}):
        if isinstance(entry, dict) and (name := project_name(entry.get("name"))):
            serial = read_count(entry.get("_last-serial"))
            yield f"{name}\t{'' if serial is None else serial}\n"


def _html_entries(answer: Answer) -> Iterator[str]:
    for link in LinkReader(max_tags=4 * MAX_PROJECTS).links(answer.chunks()):
        path = re.split("[?#]", link["href"])[0].removesuffix("index.html").rstrip("/")
        if name := project_name(unquote(path.rpartition("/")[2])):
            yield f"{name}\t\n"
