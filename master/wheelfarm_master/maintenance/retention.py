"""Pruning once a day while the master runs, when `retention_days` is set."""

import logging
import threading
import time

from wheelfarm_master.database.connections import OUTAGES
from wheelfarm_master.database.state import read_state, write_state
from wheelfarm_master.farm import Farm
from wheelfarm_master.maintenance.pruning import prune

_log = logging.getLogger(__name__)
_STATE_KEY = "retention"
_PERIOD_SECONDS = 24 * 3600
_LOOK_SECONDS = 600


def run_retention(farm: Farm, stopping: threading.Event) -> None:
    """The last run is on record, so that a master which restarts often neither skips it nor repeats it."""
    days = farm.settings.retention_days
    while days is not None and not stopping.is_set():
        try:
            _prune_if_due(farm, days, stopping)
        except (*OUTAGES, OSError) as error:
            _log.warning("Pruning failed, and will be tried again: %s", getattr(error, "orig", error))
        stopping.wait(_LOOK_SECONDS)


def _prune_if_due(farm: Farm, days: int, stopping: threading.Event) -> None:
    with farm.database.connect() as connection:
        last = read_state(connection, _STATE_KEY)
    if last and last["days"] == days and abs(time.time() - last["at"]) < _PERIOD_SECONDS:
        return
    pruned = prune(farm, days, stopping=stopping)
    if pruned:
        _log.info("Pruned %s", pruned)
    if pruned.warning:
        _log.warning("%s", pruned.warning)
    if not stopping.is_set():
        with farm.database.begin() as connection:
            write_state(connection, _STATE_KEY, {"days": days, "at": time.time()})
