"""Which master is in charge: the one that holds a lock in the database."""

import contextlib
from typing import Any

from sqlalchemy import Connection, Engine, text

from wheelfarm_master.db.connections import DRIVER_OUTAGES
from wheelfarm_master.db.notifications import detached

_MASTER_LOCK = 0x77660002
_TEMPORARY = "wheelfarm build"
_LASTING = "wheelfarm master"


_HOLDER = text(f"""
    SELECT coalesce(application_name, '') FROM pg_locks
    JOIN pg_database ON pg_database.oid = database LEFT JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objid = {_MASTER_LOCK} AND granted
      AND pg_database.datname = current_database()
""")


def master_is_running(connection: Connection) -> bool:
    return connection.scalar(_HOLDER) is not None


def master_is_temporary(connection: Connection) -> bool:
    """Whether the master in charge belongs to a `build` command, and ends with it.

    One that has just gone counts too, or a command would wait a whole lease for it to come back.
    """
    return bool(connection.scalar(_HOLDER) != _LASTING)


class Leadership:
    """The lock lasts as long as its connection, so a master that dies gives it up."""

    def __init__(self, engine: Engine, *, temporary: bool = False) -> None:
        self._name = _TEMPORARY if temporary else _LASTING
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
                    " SET tcp_keepalives_count = 3; SET application_name = %s",
                    [self._name],
                )
            cursor = self._link.cursor()
            cursor.execute("SELECT true" if self._held else f"SELECT pg_try_advisory_lock({_MASTER_LOCK})")
            self._held = bool(cursor.fetchone()[0])
        except DRIVER_OUTAGES:
            self.release()
            return None
        return self._held

    def release(self) -> None:
        if self._link is not None:
            with contextlib.suppress(*DRIVER_OUTAGES):
                self._link.close()
        self._link, self._held = None, False
