"""Deleting what a farm no longer needs. A published wheel and the log of its build are never among it."""

import contextlib
import itertools
import shutil
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Engine

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.text import counted, size
from wheelfarm_master.catalogue.snapshots import known_among, own_releases
from wheelfarm_master.db.cluster import release_reserve
from wheelfarm_master.db.history import record_action
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.stored_wheels import needed_blobs
from wheelfarm_master.queue.claims import running_attempts
from wheelfarm_master.queue.jobs import open_jobs_snapshots
from wheelfarm_master.queue.log_records import expired_logs, mark_pruned
from wheelfarm_master.storage.blobs import Blob, BlobStore
from wheelfarm_master.storage.logs import LogStore
from wheelfarm_master.storage.spool import Use, use_of

_Item = TypeVar("_Item")
_BATCH = 1000


@dataclass
class Tally:
    count: int = 0
    bytes: int = 0

    def add(self, size: int) -> None:
        self.count += 1
        self.bytes += size


@frozen
class Sweep:
    database: Engine
    before: datetime
    dry_run: bool
    stopping: threading.Event

    def cut_off(self, *, at_least: timedelta) -> float:
        """The time before which a file counts as old, which is never less than `at_least` ago."""
        return min(self.before, datetime.now(UTC) - at_least).timestamp()

    def batches(self, items: Iterator[_Item]) -> Iterator[list[_Item]]:
        """Each is small enough for one query. They end early when told to stop."""
        while not self.stopping.is_set() and (batch := list(itertools.islice(items, _BATCH))):
            yield batch


DEFAULT_DAYS = 30
MAX_DAYS = 36500
_VERSIONED = (
    "The bucket has versioning on, so deleting from it frees no space. "
    "Give it a lifecycle rule that expires noncurrent versions."
)


@dataclass
class Pruned:
    logs: Tally = field(default_factory=Tally)
    files: Tally = field(default_factory=Tally)
    leftovers: Tally = field(default_factory=Tally)
    warning: str | None = None

    def __bool__(self) -> bool:
        return bool(self.logs.count or self.files.count or self.leftovers.count)

    def __str__(self) -> str:
        return (
            f"{counted(self.logs.count, 'log')}, {counted(self.files.count, 'unreferenced file')} and "
            f"{counted(self.leftovers.count, 'spool leftover')}: "
            f"{size(self.logs.bytes + self.files.bytes + self.leftovers.bytes)}"
        )


def prune(farm: Farm, days: int, *, dry_run: bool = False, stopping: threading.Event | None = None) -> Pruned:
    """Delete what has been of no use for `days`. It is safe beside a running farm, and to interrupt."""
    before = datetime.now(UTC) - timedelta(days=min(days, MAX_DAYS))
    sweep = Sweep(farm.database, before, dry_run, stopping or threading.Event())
    pruned = Pruned()
    if not dry_run:
        release_reserve(farm.settings.home)
    try:
        # Logs come last, since only they need a write to the database, which a full disk may refuse.
        prune_spool(sweep, farm.files.leftovers(), pruned.leftovers)
        pruned.warning = prune_store(sweep, farm.files, pruned.files)
        prune_logs(sweep, farm.logs, pruned.logs)
        if (pruned.files.count or pruned.logs.count) and farm.files.keeps_deleted_files():
            pruned.warning = " ".join(filter(None, (pruned.warning, _VERSIONED)))
    finally:
        if pruned and not dry_run:
            with farm.database.begin() as connection:
                record_action(connection, "prune", f"older than {counted(days, 'day')}", str(pruned))
    return pruned


def prune_logs(sweep: Sweep, logs: LogStore, tally: Tally) -> None:
    """Mark first and delete second, so that no reader misses a log that it was promised.

    It lists the store and not the table, so a log that was marked just before a crash goes the next time.
    """
    for batch in sweep.batches(logs.attempts()):
        with sweep.database.begin() as connection:
            expired = (expired_logs if sweep.dry_run else mark_pruned)(connection, batch, sweep.before)
        for attempt in expired:
            size = logs.size(attempt)
            if not sweep.dry_run:
                logs.delete(attempt)
            tally.add(size)


# A file is stored before the transaction that refers to it commits.
STORE_GRACE = timedelta(hours=1)
# For an entry that has no lock to say whether it is in use.
SPOOL_GRACE = timedelta(days=1)
_LIKELY_CRASHES = 20


def looks_foreign(known: int, unknown: int) -> bool:
    """Whether a store with so many files that the database never heard of is another database's."""
    return unknown > (max(known, _LIKELY_CRASHES) if known else 0)


def prune_store(sweep: Sweep, files: BlobStore, tally: Tally) -> str | None:
    """Returns a warning when it keeps files that it would otherwise delete."""
    known = 0
    removed: list[Blob] = []
    unknown: list[Blob] = []
    cut_off = sweep.cut_off(at_least=STORE_GRACE)
    with sweep.database.connect() as connection:
        snapshots = {release.snapshot.sha256 for release in own_releases(connection)}
        snapshots |= open_jobs_snapshots(connection)
    for batch in sweep.batches(files.listing()):
        hashes = [blob.sha256 for blob in batch]
        with sweep.database.connect() as connection:
            needed = dict.fromkeys(known_among(connection, hashes), False)
            needed |= needed_blobs(connection, hashes, sweep.before)
        needed |= {blob.sha256: True for blob in batch if blob.sha256 in snapshots}
        known += len(needed)
        for blob in batch:
            if not needed.get(blob.sha256) and blob.added_at < cut_off:
                (removed if blob.sha256 in needed else unknown).append(blob)
    if sweep.stopping.is_set():
        return None
    is_foreign = looks_foreign(known, len(unknown))
    for blob in removed if is_foreign else removed + unknown:
        if sweep.dry_run or files.delete(blob.sha256, cut_off):
            tally.add(blob.size)
    if not is_foreign:
        return None
    return (
        f"Kept {counted(len(unknown), 'stored file')} of which the database has no record, since it knows "
        f"only {known}. Check that the database is the one that belongs to "
        f"{files.location(unknown[0].sha256)}."
    )


def prune_spool(sweep: Sweep, entries: list[Path], tally: Tally) -> None:
    with sweep.database.connect() as connection:
        running = {str(attempt) for attempt in running_attempts(connection)}
    cut_off = sweep.cut_off(at_least=SPOOL_GRACE)
    for entry in entries:
        is_folder = entry.is_dir() and not entry.is_symlink()
        with contextlib.suppress(FileNotFoundError):
            use = use_of(entry)
            if use is Use.HELD:
                continue
            paths = [entry, *entry.rglob("*")] if is_folder else [entry]
            is_stale = use is Use.ABANDONED or all(path.lstat().st_mtime < cut_off for path in paths)
            if is_stale and entry.name.partition("-")[0] not in running:
                size = sum(path.lstat().st_size for path in paths if not path.is_dir())
                if not sweep.dry_run:
                    (shutil.rmtree if is_folder else Path.unlink)(entry)
                tally.add(size)
