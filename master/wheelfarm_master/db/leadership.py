"""Which master is in charge: the one that holds a lock in the database."""

import contextlib
from typing import Any

from sqlalchemy import Connection, Engine, column, func, select, table

from wheelfarm_master.db.connections import DRIVER_OUTAGES
from wheelfarm_master.db.locks import Lock
from wheelfarm_master.db.notifications import detached

_TEMPORARY = "wheelfarm build"
_LASTING = "wheelfarm master"

_locks = table("pg_locks", *map(column, ("pid", "database", "locktype", "objid", "granted")))
_databases = table("pg_database", column("oid"), column("datname"))
_sessions = table("pg_stat_activity", column("pid"), column("application_name"))
_HOLDER = (
    select(func.coalesce(_sessions.c.application_name, ""))
    .join_from(_locks, _databases, _databases.c.oid == _locks.c.database)
    .outerjoin(_sessions, _sessions.c.pid == _locks.c.pid)
    .where(_locks.c.locktype == "advisory", _locks.c.objid == Lock.MASTER.value, _locks.c.granted)
    .where(_databases.c.datname == func.current_database())
)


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
            cursor.execute("SELECT true" if self._held else f"SELECT pg_try_advisory_lock({Lock.MASTER})")
            self._held = bool(cursor.fetchone()[0])
        except DRIVER_OUTAGES:
            self.release()
            return None
        return self._held

    def release(self) -> None:
        if self._held:
            # Closing alone returns before the server has dropped the lock.
            with contextlib.suppress(*DRIVER_OUTAGES):
                self._link.cursor().execute(f"SELECT pg_advisory_unlock({Lock.MASTER})")
        if self._link is not None:
            with contextlib.suppress(*DRIVER_OUTAGES):
                self._link.close()
        self._link, self._held = None, False
