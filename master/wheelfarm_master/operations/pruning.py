"""Deleting what a farm no longer needs. A published wheel and the log of its build are never among it."""

import contextlib
import re
import shutil
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import func, select, update

from wheelfarm_common.model.text import counted, size
from wheelfarm_master.db.history import record_action
from wheelfarm_master.db.tables import attempts, wheels
from wheelfarm_master.farm import Farm
from wheelfarm_master.queue.claims import running_attempts


@dataclass
class Tally:
    count: int = 0
    bytes: int = 0

    def add(self, size: int) -> None:
        self.count += 1
        self.bytes += size


@dataclass(frozen=True)
class Sweep:
    farm: Farm
    before: datetime
    dry_run: bool
    stopping: threading.Event

    def is_old(self, path: Path, *, at_least: timedelta) -> bool:
        """Whether it was last written before the cut-off, and longer ago than `at_least`."""
        try:
            written = path.lstat().st_mtime
        except FileNotFoundError:
            return False
        return written < min(self.before, datetime.now(UTC) - at_least).timestamp()

    def folders(self, root: Path, pattern: str) -> Iterator[Path]:
        """A store's folders, each small enough for one query, until told to stop."""
        for folder in sorted(root.glob(pattern)):
            if self.stopping.is_set():
                return
            if folder.is_dir():
                yield folder


DEFAULT_DAYS = 30
MAX_DAYS = 36500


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
    sweep = Sweep(farm, before, dry_run, stopping or threading.Event())
    pruned = Pruned()
    try:
        prune_logs(sweep, pruned.logs)
        pruned.warning = prune_store(sweep, pruned.files)
        prune_spool(sweep, pruned.leftovers)
    finally:
        if pruned and not dry_run:
            with farm.database.begin() as connection:
                record_action(connection, "prune", f"older than {counted(days, 'day')}", str(pruned))
    return pruned


# An attempt that waited for a build requirement is the first part of a build that may have succeeded.
_KEPT_OUTCOMES = ("running", "built", "waiting")


def prune_logs(sweep: Sweep, tally: Tally) -> None:
    """Mark first and delete second, so that no reader misses a log that it was promised.

    The folders lead and not the table, so a log that was marked just before a crash goes the next time.
    """
    has_expired = attempts.c.outcome.not_in(_KEPT_OUTCOMES) & (attempts.c.finished_at < sweep.before)
    for folder in sweep.folders(sweep.farm.logs.root, "[0-9]*"):
        paths = {int(path.stem): path for path in folder.glob("*.log") if path.stem.isdecimal()}
        goes = attempts.c.id.in_(paths) & (has_expired | attempts.c.log_pruned)
        with sweep.farm.database.begin() as connection:
            if sweep.dry_run:
                expired = connection.scalars(select(attempts.c.id).where(goes)).all()
            else:
                mark = update(attempts).where(goes).values(log_pruned=True)
                expired = connection.scalars(mark.returning(attempts.c.id)).all()
        for attempt in expired:
            with contextlib.suppress(FileNotFoundError):
                size = paths[attempt].stat().st_size
                if not sweep.dry_run:
                    paths[attempt].unlink()
                tally.add(size)


# A file is stored before the transaction that refers to it commits.
STORE_GRACE = timedelta(hours=1)
# A command may keep its downloads in the spool for as long as it waits for builds.
SPOOL_GRACE = timedelta(days=1)
_LIKELY_CRASHES = 20
_SHA256 = re.compile(r"[0-9a-f]{64}")


def looks_foreign(known: int, unknown: int) -> bool:
    """Whether a store with so many files that the database never heard of is another database's."""
    return unknown > (max(known, _LIKELY_CRASHES) if known else 0)


def prune_store(sweep: Sweep, tally: Tally) -> str | None:
    """Returns a warning when it keeps files that it would otherwise delete."""
    known = 0
    removed: list[Path] = []
    unknown: list[Path] = []
    is_needed = func.bool_or(wheels.c.removed_at.is_(None) | (wheels.c.removed_at >= sweep.before)).label(
        "needed"
    )
    for folder in sweep.folders(sweep.farm.files.root, "??"):
        paths = {path.name: path for path in folder.iterdir() if _SHA256.fullmatch(path.name)}
        query = select(wheels.c.sha256, is_needed).where(wheels.c.sha256.in_(paths)).group_by(wheels.c.sha256)
        with sweep.farm.database.connect() as connection:
            needed = {row.sha256: row.needed for row in connection.execute(query)}
        known += len(needed)
        for sha256, path in paths.items():
            if not needed.get(sha256) and sweep.is_old(path, at_least=STORE_GRACE):
                (removed if sha256 in needed else unknown).append(path)
    if sweep.stopping.is_set():
        return None
    is_foreign = looks_foreign(known, len(unknown))
    for path in removed if is_foreign else removed + unknown:
        with contextlib.suppress(FileNotFoundError):
            size = path.stat().st_size
            if sweep.dry_run or _delete_unless_reused(sweep, path):
                tally.add(size)
    if not is_foreign:
        return None
    return (
        f"Kept {counted(len(unknown), 'stored file')} of which the database has no record, since it knows "
        f"only {known}. Check that the database is the one that belongs to {sweep.farm.settings.home}."
    )


def _delete_unless_reused(sweep: Sweep, path: Path) -> bool:
    """Publishing touches a file that it reuses. Once the file is moved aside, nobody can touch it unseen."""
    if not sweep.is_old(path, at_least=STORE_GRACE):
        return False
    aside = path.rename(sweep.farm.files.spool / f"pruned-{path.name}")
    is_unused = sweep.is_old(aside, at_least=STORE_GRACE)
    if not is_unused:
        sweep.farm.files.add(aside, path.name)
    aside.unlink()
    return is_unused


def prune_spool(sweep: Sweep, tally: Tally) -> None:
    entries = list(sweep.farm.files.spool.iterdir())
    with sweep.farm.database.connect() as connection:
        running = {str(attempt) for attempt in running_attempts(connection)}
    for entry in entries:
        is_folder = entry.is_dir() and not entry.is_symlink()
        with contextlib.suppress(FileNotFoundError):
            paths = [entry, *entry.rglob("*")] if is_folder else [entry]
            is_stale = all(sweep.is_old(path, at_least=SPOOL_GRACE) for path in paths)
            if is_stale and entry.name.partition("-")[0] not in running:
                size = sum(path.lstat().st_size for path in paths if not path.is_dir())
                if not sweep.dry_run:
                    (shutil.rmtree if is_folder else Path.unlink)(entry)
                tally.add(size)
