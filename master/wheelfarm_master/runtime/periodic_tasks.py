"""The master's threads: polling upstream, updating usage figures, scanning the store, and pruning."""

import contextlib
import logging
import threading
import time

from wheelfarm_common.model.errors import FarmError
from wheelfarm_master.catalogue.due_projects import Scope
from wheelfarm_master.catalogue.watching import read_watch_all
from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.db.state import read_state, write_state
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.stored_wheels import scan_store
from wheelfarm_master.operations.polling import PollReport, poll
from wheelfarm_master.operations.pruning import prune
from wheelfarm_master.queue.examinations import has_slave_for
from wheelfarm_master.queue.suites import request_idle_tests
from wheelfarm_master.storage.s3 import StorageAwayError
from wheelfarm_master.storage.shared_files import sync_home
from wheelfarm_master.storage.spool import clear_abandoned
from wheelfarm_master.upstream.client import Client
from wheelfarm_master.web.downloads.access_log import count_access_log
from wheelfarm_master.web.downloads.demand import age_demand, most_wanted, promote_projects, sample_activity

_log = logging.getLogger(__name__)

_GLANCE_SECONDS = 0.5
_PROGRESS_SECONDS = 30


class _ProgressLog:
    def __init__(self) -> None:
        self._next = 0.0

    def __call__(self, report: PollReport) -> None:
        if report.total and time.monotonic() >= self._next:
            self._next = time.monotonic() + _PROGRESS_SECONDS
            _log.info("First sync: %d of %d projects", report.done, report.total)


def run_poller(farm: Farm, stopping: threading.Event) -> None:
    """Poll at every interval, and at once when `watch --all` changes, until `stopping` is set."""
    client = Client(farm.settings.upstream, stopping)
    next_poll, polled_for = 0.0, None
    while not stopping.is_set():
        try:
            with farm.database.connect() as connection:
                everything = read_watch_all(connection)
            started = time.monotonic()
            if started >= next_poll or everything != polled_for:
                _log_outcome(poll(farm, client, Scope.IN_USE, _ProgressLog()))
                next_poll, polled_for = started + farm.settings.poll_interval, everything
        except (*OUTAGES, FarmError) as error:
            # The master reports the database's absence. A poll goes on from where it was.
            _log.debug("Polling waits for the database: %s", error)
        except Exception:
            _log.exception("The poll failed")
            stopping.wait(farm.settings.poll_interval)
        stopping.wait(min(_GLANCE_SECONDS, farm.settings.poll_interval))


def _log_outcome(report: PollReport) -> None:
    if report.changed:
        _log.info("Polled upstream: %d projects changed, %d jobs added", report.changed, report.jobs)
    if report.errors:
        _log.warning("%d of upstream's pages failed. The first: %s", report.failed, report.errors[0])


_INTERVAL_SECONDS = 10
_BATCHES_PER_ROUND = 100


class UsageUpdater:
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
    updater = UsageUpdater(farm, stopping)
    while not stopping.is_set():
        try:
            updater.run_once()
        except (*OUTAGES, FarmError) as error:
            _log.debug("Usage waits for the database: %s", error)
        except Exception:
            _log.exception("Usage could not be brought up to date")
        stopping.wait(_INTERVAL_SECONDS)


_BUCKET_SECONDS = 1
_PROBE_SECONDS = 5


def tend_bucket(farm: Farm, stopping: threading.Event) -> None:
    """Archive ended logs, share edited recipes, and notice when the bucket goes away or comes back."""
    next_probe, is_last_round = 0.0, False
    while not is_last_round:
        is_last_round = stopping.is_set()
        if farm.files.outage or time.monotonic() >= next_probe:
            farm.files.probe()
            next_probe = time.monotonic() + _PROBE_SECONDS
        # The dispatcher reports both kinds of outage.
        with contextlib.suppress(*OUTAGES, StorageAwayError):
            sync_home(farm.database, farm.settings.home)
            if not farm.files.outage:
                farm.logs.archive()
        stopping.wait(_BUCKET_SECONDS)


_SCAN_SECONDS = {"folder": 5, "bucket": 600}
_SCAN_SHARE = 0.01


def run_store_scans(farm: Farm, stopping: threading.Event) -> None:
    """Find damaged and mended wheels, which nobody else would while nginx serves the export."""
    while not stopping.is_set():
        began = time.monotonic()
        # What a killed command has left may be what keeps the farm paused for want of disk.
        clear_abandoned(farm.files.spool)
        try:
            scan_store(farm.database, farm.files, stopping.is_set)
        except (*OUTAGES, FarmError) as error:
            _log.debug("The scan of the store waits: %s", error)
        least = _SCAN_SECONDS["folder" if farm.files.is_local else "bucket"]
        stopping.wait(max(least, (time.monotonic() - began) / _SCAN_SHARE))


_IDLE_SECONDS = 2


def run_idle_tests(farm: Farm, stopping: threading.Event) -> None:
    """Keep one test queued for each target that has a slave and no other work waiting."""
    while not stopping.is_set():
        began, has_asked = time.monotonic(), False
        with contextlib.suppress(*OUTAGES, FarmError):
            for target in farm.settings.targets:
                with farm.database.begin() as connection:
                    if has_slave_for(connection, target):
                        has_asked |= request_idle_tests(connection, target)
        # Once a large farm has tested everything, finding that out takes a while.
        in_vain = 0 if has_asked else time.monotonic() - began
        stopping.wait(max(_IDLE_SECONDS, in_vain / _SCAN_SHARE))


_STATE_KEY = "retention"
_PERIOD_SECONDS = 24 * 3600
_LOOK_SECONDS = 600


def run_retention(farm: Farm, stopping: threading.Event) -> None:
    """The last run is on record, so that a master which restarts often neither skips it nor repeats it."""
    days = farm.settings.retention_days
    while days is not None and not stopping.is_set():
        try:
            _prune_if_due(farm, days, stopping)
        except (*OUTAGES, OSError, StorageAwayError) as error:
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
