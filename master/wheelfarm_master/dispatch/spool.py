"""Logs and wheels on their way in. Both arrive by offset, so both resume, and no byte is written twice."""

import contextlib
import errno
import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from wheelfarm_common.model.errors import ProtocolError
from wheelfarm_common.protocol.messages import Offer
from wheelfarm_common.system.durable_files import start_writing
from wheelfarm_master.storage.logs import LogStore

# A slave cuts a log to the limit itself, and adds a few lines of its own.
_LOG_SLACK_BYTES = 2**20
_FLUSH_BYTES = 8 * 2**20


def _new_part(received: int, offset: int, data: bytes) -> bytes:
    if offset > received:
        raise ProtocolError(f"A chunk starts at {offset}, but only {received} bytes have come")
    return data[received - offset :]


class IncomingLog:
    def __init__(self, store: LogStore, attempt: int, limit: int) -> None:
        self.store = store
        self.attempt = attempt
        self._limit = limit + _LOG_SLACK_BYTES
        self.received = 0

    def resume(self) -> int:
        """Take up from the stored log, which an earlier master may have written and not flushed."""
        if size := self.store.size(self.attempt):
            self.store.flush([self.attempt], [self.attempt])
        self.received = max(size, self.received)
        return self.received

    def add(self, offset: int, data: bytes) -> int:
        """Call it inside `flushing`."""
        new = _new_part(self.received, offset, data)
        if kept := new[: max(self._limit - self.received, 0)]:
            self.store.write(self.attempt, self.received, kept)
        self.received += len(new)
        return self.received

    @property
    def stored(self) -> int:
        return min(self.received, self._limit)


@contextlib.contextmanager
def flushing(logs: Iterable[IncomingLog]) -> Iterator[None]:
    """What the logs take inside this block is durable after it. After a failure, they must take it again."""
    before = {log: log.received for log in logs}
    try:
        yield
        if grown := [log for log, received in before.items() if log.stored > received]:
            begun = [log.attempt for log in grown if before[log] == 0]
            grown[0].store.flush([log.attempt for log in grown], begun)
    except BaseException:
        for log, received in before.items():
            log.received = received
        raise


class IncomingWheel:
    def __init__(self, spool: Path, offer: Offer, min_free_mb: int) -> None:
        self.offer = offer
        self.path = spool / f"{offer.attempt}-{offer.sha256}-{offer.size}"
        self._digest = hashlib.sha256()
        self.received = 0
        if self.path.exists():
            with self.path.open("rb") as file:
                self._digest = hashlib.file_digest(file, "sha256")
                self.received = file.tell()
        self._flushed = self.received
        # The database may share the disk, and must keep room to record the pause.
        reserve = min_free_mb * 2**20 // 2
        if offer.size - self.received > max(shutil.disk_usage(spool).free - reserve, 0):
            raise OSError(errno.ENOSPC, f"No room for a wheel of {offer.size} bytes")
        self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o644)

    def add(self, offset: int, data: bytes) -> int:
        if offset + len(data) > self.offer.size:
            raise ProtocolError("A chunk goes past the size that was offered")
        new = memoryview(_new_part(self.received, offset, data))
        while new:
            written = os.pwrite(self._descriptor, new, self.received)
            self._digest.update(new[:written])
            self.received += written
            new = new[written:]
        if self.received - self._flushed >= _FLUSH_BYTES:
            # This leaves little for the final flush.
            start_writing(self._descriptor, self._flushed)
            self._flushed = self.received
        return self.received

    @property
    def is_complete(self) -> bool:
        return self.received == self.offer.size

    @property
    def is_intact(self) -> bool:
        return self._digest.hexdigest() == self.offer.sha256

    def close(self, *, keep: bool) -> None:
        os.close(self._descriptor)
        if not keep:
            self.path.unlink(missing_ok=True)


def clear_spool(spool: Path, running: Collection[int]) -> None:
    """Remove what a crash left of attempts that have since ended."""
    for path in spool.glob("[0-9]*-*"):
        attempt = path.name.partition("-")[0]
        if attempt.isdecimal() and int(attempt) not in running:
            path.unlink(missing_ok=True)
