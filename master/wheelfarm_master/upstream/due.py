"""The list of pages that a poll has yet to fetch."""

from collections.abc import Sequence
from datetime import datetime
from enum import Enum
from typing import NamedTuple

from sqlalchemy import Connection, text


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
