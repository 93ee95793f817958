"""Moving a farm's blobs and logs from one store to another: copy, read back, switch, and only then delete."""

import contextlib
import hashlib
import itertools
import math
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Engine

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.text import counted, size
from wheelfarm_master.catalogue.snapshots import known_among, own_releases
from wheelfarm_master.db.history import record_action
from wheelfarm_master.db.leadership import Leadership
from wheelfarm_master.db.state import read_state, write_state
from wheelfarm_master.index.reading import filenames_by_hash
from wheelfarm_master.index.stored_wheels import forget_looks, published_blobs
from wheelfarm_master.operations.pruning import Tally
from wheelfarm_master.queue.claims import running_attempts
from wheelfarm_master.queue.log_records import last_attempt_number
from wheelfarm_master.storage.blobs import FOLDER, Blob
from wheelfarm_master.storage.choice import (
    ForeignStoreError,
    claim_unowned,
    describe_store,
    open_stores,
    record_store,
    recorded_store,
)
from wheelfarm_master.storage.logs import Log
from wheelfarm_master.storage.shared_files import stop_sharing, sync_home

_Item = TypeVar("_Item")
_AT_ONCE = 8
_LEFT_BEHIND = "store_left_behind"
"""The store that a move has switched away from, until its files are deleted."""


@dataclass
class Moved:
    blobs: Tally = field(default_factory=Tally)
    logs: Tally = field(default_factory=Tally)
    damaged: list[str] = field(default_factory=list)
    """Where the blobs are that did not have their hash. They stay there."""

    def __str__(self) -> str:
        total = size(self.blobs.bytes + self.logs.bytes)
        return f"{counted(self.blobs.count, 'file')} and {counted(self.logs.count, 'log')} ({total})"


def move_store(
    database: Engine,
    home: Path,
    destination: str,
    *,
    keep: bool = False,
    copy: bool = True,
    on_progress: Callable[[Moved], object] = lambda _: None,
) -> Moved | None:
    """None when the files were there already. After an interruption, the same call goes on."""
    with _without_a_master(database):
        with database.connect() as connection:
            source, left_behind = recorded_store(connection), read_state(connection, _LEFT_BEHIND)
        if source == destination:
            if left_behind and not keep:
                _Move(database, home, left_behind, destination).delete_source()
            return None
        move = _Move(database, home, source, destination)
        move.claim_both()
        if source != FOLDER:
            sync_home(database, home)
        moved = move.copy(on_progress) if copy else move.require_blobs()
        with database.begin() as connection:
            record_store(connection, destination)
            write_state(connection, _LEFT_BEHIND, source if copy and not keep else None)
            forget_looks(connection)
            if destination == FOLDER:
                stop_sharing(connection)
            record_action(connection, "move-store", destination, f"from {describe_store(source)}")
        if destination != FOLDER:
            sync_home(database, home)
        if copy and not keep:
            move.delete_source()
        return moved


@contextlib.contextmanager
def _without_a_master(database: Engine) -> Iterator[None]:
    """Hold the master's lock, so that none can store anything meanwhile."""
    leadership = Leadership(database)
    try:
        if not leadership.hold():
            raise FarmError("A master is running on this farm", "Stop the farm, and run the command again.")
        yield
    finally:
        leadership.release()


def _in_parallel(
    work: Callable[[_Item], int | None], items: Iterable[_Item]
) -> Iterator[tuple[_Item, int | None]]:
    remaining = iter(items)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        while batch := list(itertools.islice(remaining, 8 * _AT_ONCE)):
            yield from zip(batch, pool.map(work, batch), strict=True)


def _digest(log: Log) -> str | None:
    with contextlib.suppress(FileNotFoundError), log.open() as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


class _Move:
    def __init__(self, database: Engine, home: Path, source: str, destination: str) -> None:
        self._database = database
        self._old_blobs, self._old_logs = open_stores(source, home, database)
        self._new_blobs, self._new_logs = open_stores(destination, home, database)
        with database.connect() as connection:
            self._running = running_attempts(connection)
        # All buckets keep their growing logs in the same table, so between two there is nothing to move.
        self._staying = set() if FOLDER in (source, destination) else self._running

    def _attempts(self) -> Iterator[int]:
        return (attempt for attempt in self._old_logs.attempts() if attempt not in self._staying)

    def claim_both(self) -> None:
        """The source is claimed too, so that what `--keep` leaves there is known on the way back."""
        stray = None if self._new_blobs.read_owner() else next(self._strays(), None)
        if stray or not claim_unowned(self._database, self._new_blobs):
            raise ForeignStoreError(self._new_blobs.url, stray)
        claim_unowned(self._database, self._old_blobs)

    def _strays(self) -> Iterator[str]:
        """What shows that a destination which names no farm is more than a copy of this farm's files."""
        with self._database.connect() as connection:
            for blob in self._new_blobs.listing():
                is_known = self._old_blobs.find(blob.sha256) or filenames_by_hash(connection, [blob.sha256])
                if not is_known and not known_among(connection, [blob.sha256]):
                    yield self._new_blobs.location(blob.sha256)
            last_attempt = last_attempt_number(connection)
        for attempt in self._new_logs.attempts():
            # Either may be an earlier state of the other.
            common = min(self._old_logs.size(attempt), self._new_logs.size(attempt))
            ours, theirs = (logs.log(attempt).read(0, common) for logs in (self._old_logs, self._new_logs))
            if attempt > last_attempt or ours != theirs:
                yield self._new_logs.location(attempt)

    def copy(self, on_progress: Callable[[Moved], object]) -> Moved:
        moved = Moved()
        for blob, copied in _in_parallel(self._copy_blob, self._old_blobs.listing()):
            if copied is None:
                moved.damaged.append(self._old_blobs.location(blob.sha256))
            else:
                moved.blobs.add(copied)
            on_progress(moved)
        self._old_logs.archive()
        for _, copied in _in_parallel(self._copy_log, self._attempts()):
            moved.logs.add(copied or 0)
            on_progress(moved)
        return moved

    def _copy_blob(self, blob: Blob) -> int | None:
        """Its size, or None when it is damaged."""
        if self._new_blobs.is_intact(blob.sha256):
            return blob.size
        with self._new_blobs.scratch("move") as folder:
            if not self._old_blobs.copy_to(blob.sha256, folder / "blob"):
                return None
            self._new_blobs.add(folder / "blob", blob.sha256)
        if not self._new_blobs.is_intact(blob.sha256):
            raise _differs(self._new_blobs.location(blob.sha256))
        return blob.size

    def _copy_log(self, attempt: int) -> int:
        if not self._old_logs.size(attempt):
            return 0
        digest = _digest(self._old_logs.log(attempt))
        if _digest(self._new_logs.log(attempt)) != digest:
            with (
                tempfile.TemporaryFile(dir=self._new_blobs.spool) as copy,
                self._old_logs.open(attempt) as log,
            ):
                shutil.copyfileobj(log, copy)
                self._new_logs.put(attempt, copy, is_growing=attempt in self._running)
            if _digest(self._new_logs.log(attempt)) != digest:
                raise _differs(self._new_logs.location(attempt))
        return self._new_logs.size(attempt)

    def require_blobs(self) -> Moved:
        """For wheels and source snapshots that were copied by other means."""
        for expected, blob in published_blobs(self._database, self._new_blobs):
            if not expected.damaged:
                self._require(expected.sha256, expected.size, blob)
        with self._database.connect() as connection:
            snapshots = [release.snapshot for release in own_releases(connection)]
        for snapshot in snapshots:
            self._require(snapshot.sha256, snapshot.size, self._new_blobs.find(snapshot.sha256))
        return Moved()

    def _require(self, sha256: str, expected_size: int, found: Blob | None) -> None:
        if found is None or found.size != expected_size:
            raise FarmError(
                f"{self._new_blobs.location(sha256)} is missing or cut short",
                "Finish the copy, or leave out --no-copy. The farm has not switched.",
            )

    def delete_source(self) -> None:
        def delete_blob(blob: Blob) -> None:
            if self._new_blobs.find(blob.sha256):
                self._old_blobs.delete(blob.sha256, math.inf)

        def delete_log(attempt: int) -> None:
            if self._new_logs.size(attempt) >= self._old_logs.size(attempt):
                self._old_logs.delete(attempt)

        # Another farm may have claimed it since an interrupted move.
        if claim_unowned(self._database, self._old_blobs):
            # Listed first, since some servers skip keys when a listing is deleted from under them.
            list(_in_parallel(delete_blob, list(self._old_blobs.listing())))
            list(_in_parallel(delete_log, list(self._attempts())))
            if not any(self._old_blobs.listing()):
                self._old_blobs.write_owner(None)
        with self._database.begin() as connection:
            write_state(connection, _LEFT_BEHIND, None)


def _differs(location: str) -> FarmError:
    return FarmError(
        f"{location} does not read back as it was written",
        "Check that storage, and run the command again. The farm has not switched, and nothing was deleted.",
    )
