"""Pruning stored files that no published wheel refers to, and what crashes have left in the spool."""

import contextlib
import re
import shutil
from datetime import timedelta
from pathlib import Path

from sqlalchemy import func, select

from wheelfarm_master.database.tables.wheels import wheels
from wheelfarm_master.maintenance.sweep import Sweep, Tally
from wheelfarm_master.queue.claims import running_attempts
from wheelfarm_master.reports.wording import counted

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
