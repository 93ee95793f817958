"""The private Postgres cluster: started on demand, shared by commands, stopped by the last of them."""

import contextlib
import fcntl
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from wheelfarm_common.model.errors import MachineError
from wheelfarm_master.db import server_programs as server
from wheelfarm_master.db.major_upgrade import finish_upgrade, upgrade_if_due

USER = server.USER

# The server needs these, and they are often empty, so a zip file or a copy by `git` may leave them out.
_OFTEN_EMPTY = (
    *("pg_commit_ts", "pg_dynshmem", "pg_logical/mappings", "pg_logical/snapshots", "pg_notify"),
    *("pg_replslot", "pg_serial", "pg_snapshots", "pg_stat", "pg_stat_tmp", "pg_subtrans", "pg_tblspc"),
    *("pg_twophase", "pg_wal/archive_status"),
)

RESERVE_BYTES = 24 * 2**20
"""Room held back so that the server starts on a full disk: one 16 MiB segment of its log, and some pages."""


class PrivateCluster:
    """Each user holds a shared lock on one file, so whoever can lock it alone is the last.

    `before_creating` may raise, to keep an empty cluster from being made.
    """

    def __init__(self, home: Path, before_creating: Callable[[], None] = lambda: None) -> None:
        self._home = home
        self._before_creating = before_creating
        self._has_left = False
        self._has_opened = False
        self.data = home / "postgres"

    def __enter__(self) -> "PrivateCluster":
        self._users = os.open(self._home / "postgres.users", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            with self._exclusively() as lock:
                is_alone = self._is_alone()
                fcntl.flock(self._users, fcntl.LOCK_SH)
                self._open(lock, is_alone)
                self._folder = os.open(self.data, os.O_PATH)
        except BaseException:
            self._leave()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._leave()
        os.close(self._folder)

    @property
    def host(self) -> str:
        """The socket's folder, for this process and its children."""
        return server.short_name(self._folder)

    def revive(self) -> None:
        """Start the server again, if it has stopped under its users."""
        with self._exclusively() as lock:
            if not self._has_left:
                server.start_server(self.data, lock)

    def _open(self, lock: int, is_alone: bool) -> None:
        finish_upgrade(self.data)
        if not (self.data.exists() and any(self.data.iterdir())):
            self._before_creating()
            draft = self._home / "postgres.new"
            _make_private(self._home / "postgres.lock", 0o600)
            server.create_data_folder(draft, lock)
            draft.rename(self.data)
        if not server.is_running(self.data):
            server.refuse_unseen_server(self.data)
            server.programs_for(self.data)  # Without them, nothing may change.
            _restore_after_copy(self.data)
            release_reserve(self._home)
        if shutil.disk_usage(self._home).free > 2 * RESERVE_BYTES:
            _fill_reserve(self._home)
        self._has_opened = True
        if is_alone:
            upgrade_if_due(self.data, lock)
        server.start_server(self.data, lock)

    def _is_alone(self) -> bool:
        try:
            fcntl.flock(self._users, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _leave(self) -> None:
        with self._exclusively() as lock:
            self._has_left = True
            try:
                if self._is_alone():
                    server.stop_server(self.data, lock)
                    if self._has_opened:
                        _fill_reserve(self._home)
            finally:
                os.close(self._users)

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[int]:
        descriptor = os.open(self._home / "postgres.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield descriptor
        finally:
            os.close(descriptor)


def release_reserve(home: Path) -> None:
    """Give the database room to write, if the disk is nearly full."""
    if shutil.disk_usage(home).free < RESERVE_BYTES:
        (home / "postgres.reserve").unlink(missing_ok=True)


def _fill_reserve(home: Path) -> None:
    with contextlib.suppress(OSError), (home / "postgres.reserve").open("ab") as file:
        if missing := RESERVE_BYTES - file.tell():
            spare = shutil.disk_usage(home).free - 2**20
            os.posix_fallocate(file.fileno(), file.tell(), min(missing, spare))


def _restore_after_copy(data: Path) -> None:
    """Put back the modes and the empty folders that a zip file or a FAT disk has lost."""
    if stat.S_IMODE(data.stat().st_mode) & 0o777 not in (0o700, 0o750):
        for path in data.rglob("*"):
            if not path.is_symlink():
                _make_private(path, 0o700 if path.is_dir() else 0o600)
        # Last, so that an interrupted run is done again.
        _make_private(data, 0o700)
    for name in _OFTEN_EMPTY:
        (data / name).mkdir(mode=0o700, parents=True, exist_ok=True)


def _make_private(path: Path, mode: int) -> None:
    with contextlib.suppress(PermissionError):
        path.chmod(mode)
    if path.stat().st_mode & 0o027:
        raise MachineError(
            f"Can't make {path} private, as PostgreSQL requires: its disk keeps no modes, or it is another "
            "user's",
            "Copy the home to a disk with a Linux file system, or set WHEELFARM_DATABASE_URL.",
        )
