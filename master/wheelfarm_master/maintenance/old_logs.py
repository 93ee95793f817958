"""Pruning the logs of attempts that ended long ago without a wheel."""

import contextlib

from sqlalchemy import select, update

from wheelfarm_master.database.tables.queue import attempts
from wheelfarm_master.maintenance.sweep import Sweep, Tally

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
