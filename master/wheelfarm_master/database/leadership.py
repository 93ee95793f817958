"""Which master is in charge: the one that holds a lock in the database."""

import contextlib
from typing import Any

from sqlalchemy import Connection, Engine, text

from wheelfarm_common.errors import FarmError
from wheelfarm_master.database.connections import OUTAGES
from wheelfarm_master.database.events import detached

_MASTER_LOCK = 0x77660002


def master_is_running(connection: Connection) -> bool:
    held = text("""
        SELECT EXISTS (
            SELECT FROM pg_locks JOIN pg_database ON pg_database.oid = database
            WHERE locktype = 'advisory' AND objid = :key AND granted AND datname = current_database())
    """)
    return bool(connection.scalar(held, {"key": _MASTER_LOCK}))


class Leadership:
    """The lock lasts as long as its connection, so a master that dies gives it up."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._link: Any = None
        self._held = False

    def hold(self) -> bool | None:
        """Take or keep the lock. False when another master has it, None while the database is away."""
        try:
            if self._link is None:
                self._link = detached(self._engine)
                # The server must notice a master whose machine has vanished.
                self._link.cursor().execute(
                    "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5;"
                    " SET tcp_keepalives_count = 3"
                )
            cursor = self._link.cursor()
            cursor.execute("SELECT true" if self._held else f"SELECT pg_try_advisory_lock({_MASTER_LOCK})")
            self._held = bool(cursor.fetchone()[0])
        except (*OUTAGES, FarmError):
            self.release()
            return None
        return self._held

    def release(self) -> None:
        if self._link is not None:
            with contextlib.suppress(*OUTAGES):
                self._link.close()
        self._link, self._held = None, False
