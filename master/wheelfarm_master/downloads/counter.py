"""Counting in the web process: in memory while it answers, and to the database from a thread."""

import logging
import threading
from datetime import UTC, datetime

from wheelfarm_common.errors import FarmError
from wheelfarm_master.database.connections import OUTAGES
from wheelfarm_master.downloads.tally import Tally, record
from wheelfarm_master.farm import Farm

_FLUSH_SECONDS = 1
MAX_PENDING = 100_000
"""Distinct files and names held while the database is away. Requests for more go uncounted."""

_log = logging.getLogger(__name__)


class DownloadCounter:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._pending = Tally()
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="downloads", daemon=True)

    def __enter__(self) -> "DownloadCounter":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        self.flush()

    def count(self, sha256: str, filename: str) -> None:
        """Count one download. This never waits for the database."""
        key = (datetime.now(UTC).date(), sha256, filename)
        with self._lock:
            if len(self._pending) < MAX_PENDING or key in self._pending.downloads:
                self._pending.downloads[key] += 1

    def count_lookup(self, name: str) -> None:
        """Count one request for a project's index page."""
        key = (datetime.now(UTC).date(), name)
        with self._lock:
            if len(self._pending) < MAX_PENDING or key in self._pending.lookups:
                self._pending.lookups[key] += 1

    def flush(self) -> None:
        """Write what has been counted. While the database is away, keep it for the next time."""
        with self._lock:
            tally, self._pending = self._pending, Tally()
        if not tally:
            return
        try:
            with self._farm.database.begin() as connection:
                record(connection, tally)
        except (*OUTAGES, FarmError):
            with self._lock:
                self._pending.add(tally)

    def _run(self) -> None:
        while not self._stopping.wait(_FLUSH_SECONDS):
            try:
                self.flush()
            except Exception:
                _log.exception("Some downloads could not be counted")
