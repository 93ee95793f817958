"""Moving the private cluster to a newer major version of PostgreSQL, once the host has one.

The old version's package is usually removed soon after an upgrade of the host, and is then hard to get
back. So the move is made at the first chance. It copies by dump and restore, and never writes to the old
tables. A crash at any step leaves either the old cluster in place, or a checked new one.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psycopg2
from psycopg2 import sql

from wheelfarm_common.model.errors import MachineError
from wheelfarm_common.model.text import one_line, size
from wheelfarm_common.system.durable_files import sync
from wheelfarm_master.db import server_programs as server

_RETRY_SECONDS = 24 * 3600
_SPARE_BYTES = 128 * 2**20


def finish_upgrade(data: Path) -> None:
    """Put a checked cluster in place, if a crash came after the old one was moved aside."""
    checked = data.with_suffix(".checked")
    if checked.exists() and not data.exists():
        checked.rename(data)
        sync(data.parent)


def upgrade_if_due(data: Path, lock: int) -> None:
    """Call it while no other command uses the cluster. After a failure the old version goes on."""
    old, new = server.major_version(data), max(server.debian_versions(), default=0)
    failed = data.with_suffix(".upgrade-failed")
    if new <= old or (failed.exists() and time.time() - failed.stat().st_mtime < _RETRY_SECONDS):
        return
    _tell(f"Moving the private database from PostgreSQL {old} to {new}.")
    try:
        _make_checked_copy(data, lock)
    except (MachineError, OSError, psycopg2.Error) as error:
        with contextlib.suppress(OSError):
            failed.touch()
        _tell(
            f"Warning: the move failed. {one_line(str(error)).rstrip('.')}. The farm goes on with PostgreSQL "
            f"{old}, so keep postgresql-{old} installed. It tries again in a day, or once you delete "
            f"{failed}."
        )
        return
    kept = data.with_suffix(f".{old}")
    if kept.exists():
        kept = data.with_suffix(f".{old}-{time.time_ns()}")
    data.rename(kept)
    finish_upgrade(data)
    failed.unlink(missing_ok=True)
    _tell(f"Every table is the same in PostgreSQL {new}. The old data is in {kept}, which you may delete.")


def _tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _make_checked_copy(data: Path, lock: int) -> None:
    draft, checked = data.with_suffix(".new"), data.with_suffix(".checked")
    for leftover in (draft, checked):
        server.remove_data_folder(leftover, lock)
    # The restore writes each row twice: to its table, and to the write-ahead log.
    needed = 2 * sum(path.stat().st_size for path in (data / "base").rglob("*")) + _SPARE_BYTES
    if shutil.disk_usage(data).free < needed:
        raise MachineError(f"It needs {size(needed)} free in {data.parent}")
    try:
        server.create_data_folder(draft, lock)
        with _serving(data, lock) as old, _serving(draft, lock) as new:
            _copy(server.programs_for(draft), old, new)
            before, after = _fingerprints(old), _fingerprints(new)
        if different := sorted(name for name in before | after if before.get(name) != after.get(name)):
            raise MachineError(f"The copy differs in {', '.join(different)}")
        draft.rename(checked)
    finally:
        server.remove_data_folder(draft, lock)


@contextlib.contextmanager
def _serving(data: Path, lock: int) -> Iterator[str]:
    """Runs a cluster's server, and gives the string that connects to it."""
    folder = os.open(data, os.O_PATH)
    try:
        server.start_server(data, lock)
        yield f"host={server.short_name(folder)} port=5432 user={server.USER} dbname=postgres"
    finally:
        os.close(folder)
        server.stop_server(data, lock)


def _copy(programs: Path, old: str, new: str) -> None:
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        dump = [str(programs / "pg_dump"), "--format=custom", "--compress=0", f"--dbname={old}"]
        restore = [str(programs / "pg_restore"), "--single-transaction", f"--dbname={new}"]
        with subprocess.Popen(dump, stdout=subprocess.PIPE, stderr=errors, env={"LC_ALL": "C"}) as dumping:
            restored = subprocess.run(restore, stdin=dumping.stdout, stderr=errors, env={"LC_ALL": "C"})
        if dumping.returncode or restored.returncode:
            errors.seek(0)
            raise MachineError(f"The copy stopped: {errors.read()}")
    with contextlib.closing(psycopg2.connect(new)) as link, link:
        link.cursor().execute("ANALYZE")


# A sum does not depend on the order of the rows, and needs no memory.
_FINGERPRINT = sql.SQL(
    "SELECT count(*), sum(('x' || left(md5(whole_row::text), 15))::bit(60)::bigint) FROM {} AS whole_row"
)


def _fingerprints(database: str) -> dict[str, object]:
    """For each table, a count and a hash of its rows. For each sequence, its last value."""
    with contextlib.closing(psycopg2.connect(database, options="-c timezone=UTC")) as link:
        cursor = link.cursor()
        cursor.execute("SELECT sequencename, last_value FROM pg_sequences")
        found: dict[str, object] = dict(cursor.fetchall())
        cursor.execute("SELECT schemaname, relname FROM pg_stat_user_tables")
        for schema, name in cursor.fetchall():
            cursor.execute(_FINGERPRINT.format(sql.Identifier(schema, name)))
            found[name] = cursor.fetchone()
    return found
