"""Deleting what a farm no longer needs. A published wheel and the log of its build are never among it."""

import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from wheelfarm_master.actions import record_action
from wheelfarm_master.farm import Farm
from wheelfarm_master.maintenance.leftovers import prune_spool, prune_store
from wheelfarm_master.maintenance.old_logs import prune_logs
from wheelfarm_master.maintenance.sweep import Sweep, Tally
from wheelfarm_master.reports.wording import counted, size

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
