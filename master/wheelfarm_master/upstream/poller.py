"""The master's thread that polls upstream for as long as the master runs."""

import logging
import threading
import time

from wheelfarm_common.errors import FarmError
from wheelfarm_master.database.connections import OUTAGES
from wheelfarm_master.farm import Farm
from wheelfarm_master.upstream.client import Client
from wheelfarm_master.upstream.due import Scope
from wheelfarm_master.upstream.polling import PollReport, poll
from wheelfarm_master.upstream.wishes import read_watch_all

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
