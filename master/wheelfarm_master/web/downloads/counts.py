"""Requests counted by day, and adding them to the database. Who asked is never known here."""

import json
import logging
import threading
from collections import Counter
from dataclasses import field
from datetime import UTC, date, datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Date,
    Engine,
    Insert,
    Select,
    Table,
    TableValuedAlias,
    Text,
    bindparam,
    column,
    func,
    literal,
    select,
    true,
)
from sqlalchemy.dialects.postgresql import insert

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.db.locks import Lock, lock_until_commit
from wheelfarm_master.db.tables import demand, download_totals, downloads, lookups, projects, wheels

RECENT_DAYS = 30


def is_recent(day: ColumnElement[date]) -> ColumnElement[bool]:
    return day > func.current_date() - literal(RECENT_DAYS)


def _new_counts(*keys: str) -> TableValuedAlias:
    """The parameter `rows` as a table, with a day, these keys and a count."""
    named = (column(key, Text) for key in keys)
    rows = func.json_to_recordset(bindparam("rows")).table_valued(
        column("day", Date), *named, column("count", BigInteger)
    )
    return rows.render_derived("new", with_types=True)


def _add_to(table: Table, counts: Select[*tuple[Any, ...]]) -> Insert:
    """Insert rows whose columns are named as the table's, or add their counts to the rows that are there."""
    names = counts.selected_columns.keys()
    rows = insert(table).from_select(names, counts)
    sums = {name: table.c[name] + rows.excluded[name] for name in names if not table.c[name].primary_key}
    return rows.on_conflict_do_update(constraint=table.primary_key, set_=sums)


def _add_downloads() -> Insert:
    new = _new_counts("sha256", "filename")
    # `id + 0` keeps Postgres on the index of sha256. It might otherwise walk the table in order of id.
    wheel = (
        select(wheels.c.id, wheels.c.project_id)
        .filter_by(sha256=new.c.sha256, filename=new.c.filename)
        .order_by(wheels.c.id + 0)
        .limit(1)
        .lateral()
    )
    known = select(new.c.day, new.c.count, wheel).join_from(new, wheel, true()).cte("known").c
    total = func.sum(known.count)
    by_file = select(known.day, known.id.label("wheel_id"), known.count)
    by_day = select(known.day, total.label("count")).group_by(known.day)
    by_project = select(
        known.project_id,
        total.label("all_downloads"),
        func.coalesce(total.filter(is_recent(known.day)), 0).label("recent_downloads"),
    ).group_by(known.project_id)
    return _add_to(demand, by_project).add_cte(
        _add_to(downloads, by_file).cte(), _add_to(download_totals, by_day).cte()
    )


def _add_lookups() -> Insert:
    new = _new_counts("name")
    known = (
        select(new.c.day, projects.c.id.label("project_id"), new.c.count)
        .join_from(new, projects, projects.c.name == new.c.name)
        .where(is_recent(new.c.day))
        .cte("known")
    )
    by_project = select(known.c.project_id, func.sum(known.c.count).label("recent_lookups")).group_by(
        known.c.project_id
    )
    return _add_to(demand, by_project).add_cte(_add_to(lookups, select(known)).cte())


_ADD_DOWNLOADS = _add_downloads()
_ADD_LOOKUPS = _add_lookups()


@frozen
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
    lock_until_commit(connection, Lock.USAGE)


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
    def __init__(self, database: Engine) -> None:
        self._database = database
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
            with self._database.begin() as connection:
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
