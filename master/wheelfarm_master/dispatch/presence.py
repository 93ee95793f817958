"""What the database records of connected slaves, for `status` and the web pages."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, func, select, text, update

from wheelfarm_common.messages import Vitals
from wheelfarm_common.records import to_json
from wheelfarm_master.database.tables.queue import slaves


@dataclass(frozen=True)
class Presence:
    name: str
    connected: bool
    targets: tuple[str, ...]
    slots: int
    memory_mb: int
    vitals: Vitals


_RECORD = text("""
    UPDATE slaves
    SET connected = seen.connected, targets = seen.targets, slots = seen.slots, memory_mb = seen.memory_mb,
        vitals = seen.vitals, seen_at = CASE WHEN seen.connected THEN now() ELSE seen_at END
    FROM json_to_recordset(:seen) AS seen(name text, connected boolean, targets text[], slots int,
                                          memory_mb int, vitals jsonb)
    WHERE slaves.name = seen.name
""")


def record_presence(connection: Connection, seen: Sequence[Presence]) -> None:
    if seen:
        connection.execute(_RECORD, {"seen": json.dumps(to_json(list(seen)))})


def mark_all_absent(connection: Connection) -> None:
    connection.execute(update(slaves).where(slaves.c.connected).values(connected=False))


def largest_memory(connection: Connection, target: str) -> int:
    """The most memory that any slave has for a build of the target. One that is restarting counts."""
    lately = slaves.c.connected | (slaves.c.seen_at > func.now() - text("interval '10 minutes'"))
    query = select(func.max(slaves.c.memory_mb)).where(~slaves.c.revoked, lately)
    return connection.scalar(query.where(slaves.c.targets.contains([target]))) or 0
