"""The master's periodic work on usage: the access log, demand, and the samples behind the charts."""

import logging
import threading

from wheelfarm_common.errors import FarmError
from wheelfarm_master.database.connections import OUTAGES
from wheelfarm_master.downloads.access_log import count_access_log
from wheelfarm_master.downloads.demand import age_demand, most_wanted, promote_projects
from wheelfarm_master.downloads.samples import sample_activity
from wheelfarm_master.farm import Farm

_INTERVAL_SECONDS = 10
_BATCHES_PER_ROUND = 100

_log = logging.getLogger(__name__)


class Upkeep:
    def __init__(self, farm: Farm, stopping: threading.Event) -> None:
        self._farm = farm
        self._stopping = stopping
        self._demand: dict[int, int] = {}
        self._complaint = ""

    def run_once(self) -> None:
        with self._farm.database.begin() as connection:
            sample_activity(connection)
            age_demand(connection)
        self._read_access_log()
        with self._farm.database.begin() as connection:
            demand = most_wanted(connection)
            risen = [project for project, now in demand.items() if now > self._demand.get(project, 0)]
            promote_projects(connection, risen)
        self._demand = demand

    def _read_access_log(self) -> None:
        path = self._farm.settings.access_log
        if path is None:
            return
        complaint = ""
        try:
            for _ in range(_BATCHES_PER_ROUND):
                with self._farm.database.begin() as connection:
                    if self._stopping.is_set() or not count_access_log(connection, path):
                        break
        except OSError as error:
            complaint = f"Can't read {error.filename or path}: {error.strerror}"
            if complaint != self._complaint:
                _log.warning(
                    "%s. Let the master's user read it, or change the access_log setting.", complaint
                )
        self._complaint = complaint


def run_downloads(farm: Farm, stopping: threading.Event) -> None:
    """A thread's whole life: it ends when `stopping` is set, and waits out the database's outages."""
    upkeep = Upkeep(farm, stopping)
    while not stopping.is_set():
        try:
            upkeep.run_once()
        except (*OUTAGES, FarmError) as error:
            _log.debug("Usage waits for the database: %s", error)
        except Exception:
            _log.exception("Usage could not be brought up to date")
        stopping.wait(_INTERVAL_SECONDS)
