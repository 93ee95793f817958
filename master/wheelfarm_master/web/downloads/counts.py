"""Requests counted by day, and adding them to the database. Who asked is never known here."""

import json
import logging
import threading
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, date, datetime

from sqlalchemy import Connection, text

from wheelfarm_common.model.errors import FarmError
from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.farm import Farm

RECENT_DAYS = 30

_USAGE_LOCK = 0x77660701

_ADD_DOWNLOADS = text(f"""
    WITH known AS (
        SELECT day, count, wheel.id, wheel.project_id
        FROM json_to_recordset(:rows) AS new(day date, sha256 text, filename text, count bigint), LATERAL (
            SELECT id, project_id FROM wheels WHERE sha256 = new.sha256 AND filename = new.filename
            ORDER BY id + 0 LIMIT 1
        ) AS wheel
    ), by_file AS (
        INSERT INTO downloads SELECT day, id, count FROM known
        ON CONFLICT (day, wheel_id) DO UPDATE SET count = downloads.count + excluded.count
    ), by_day AS (
        INSERT INTO download_totals SELECT day, sum(count) FROM known GROUP BY day
        ON CONFLICT (day) DO UPDATE SET count = download_totals.count + excluded.count
    )
    INSERT INTO demand (project_id, all_downloads, recent_downloads)
    SELECT project_id, sum(count), coalesce(sum(count) FILTER (WHERE day > current_date - {RECENT_DAYS}), 0)
    FROM known GROUP BY project_id
    ON CONFLICT (project_id) DO UPDATE SET all_downloads = demand.all_downloads + excluded.all_downloads,
        recent_downloads = demand.recent_downloads + excluded.recent_downloads
""")

_ADD_LOOKUPS = text(f"""
    WITH known AS (
        SELECT day, count, projects.id
        FROM json_to_recordset(:rows) AS new(day date, name text, count bigint) JOIN projects USING (name)
        WHERE day > current_date - {RECENT_DAYS}
    ), by_day AS (
        INSERT INTO lookups SELECT day, id, count FROM known
        ON CONFLICT (day, project_id) DO UPDATE SET count = lookups.count + excluded.count
    )
    INSERT INTO demand (project_id, recent_lookups) SELECT id, sum(count) FROM known GROUP BY id
    ON CONFLICT (project_id) DO UPDATE SET recent_lookups = demand.recent_lookups + excluded.recent_lookups
""")


@dataclass(frozen=True)
class Tally:
    downloads: Counter[tuple[date, str, str]] = field(default_factory=Counter)
    """By day, sha256 and filename."""
    lookups: Counter[tuple[date, str]] = field(default_factory=Counter)
    """Requests for an index page, by day and normalised name."""

    def __len__(self) -> int:
        return len(self.downloads) + len(self.lookups)

    def add(self, other: "Tally") -> None:
        self.downloads.update(other.downloads)
        self.lookups.update(other.lookups)


def lock_usage(connection: Connection) -> None:
    """Let one transaction at a time change the counts, since two would lock rows in different orders."""
    connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _USAGE_LOCK})


def _rows(keys: tuple[str, ...], counts: Counter[tuple[date, str, str]] | Counter[tuple[date, str]]) -> str:
    return json.dumps(
        [
            {"day": day.isoformat(), "count": count} | dict(zip(keys, names, strict=True))
            for (day, *names), count in counts.items()
            # The farm's names are printable, and Postgres would refuse the whole batch for one NUL.
            if all(name.isprintable() for name in names)
        ]
    )


def record(connection: Connection, tally: Tally) -> None:
    """Add the counts. Those of files and projects that the farm does not have are dropped."""
    lock_usage(connection)
    if tally.downloads:
        connection.execute(_ADD_DOWNLOADS, {"rows": _rows(("sha256", "filename"), tally.downloads)})
    if tally.lookups:
        connection.execute(_ADD_LOOKUPS, {"rows": _rows(("name",), tally.lookups)})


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
