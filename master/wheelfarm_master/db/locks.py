"""Every advisory lock that the farm takes, so that no two share a key."""

from enum import IntEnum, unique

from sqlalchemy import Connection, func, select


@unique
class Lock(IntEnum):
    """Never change a key: processes of two versions may share a database during an upgrade."""

    MIGRATION = 0x77660001
    MASTER = 0x77660002
    """Held by the master in charge, for as long as its connection lasts."""
    NEEDS = 0x77660003
    """Making a job wait for others, which must not close a cycle."""
    POLL = 0x77660010
    RECOUNT = 0x77660011
    BLOB_DELETION = 0x77660012
    """Shared while blobs are uploaded to a bucket, so that `prune` never deletes a renewed one."""
    SHARED_FILES = 0x77660013
    USAGE = 0x77660701


def share_until_commit(connection: Connection, lock: Lock) -> None:
    """Keep out only those who call `lock_until_commit`."""
    connection.execute(select(func.pg_advisory_xact_lock_shared(lock.value)))


def lock_until_commit(connection: Connection, lock: Lock) -> None:
    """Wait for the lock, and hold it until the transaction ends."""
    connection.execute(select(func.pg_advisory_xact_lock(lock.value)))


def limit_lock_waits(connection: Connection, milliseconds: int) -> None:
    """Until the transaction ends, a statement fails if it waits longer than this for any lock."""
    connection.execute(select(func.set_config("lock_timeout", str(milliseconds), True)))
