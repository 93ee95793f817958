"""Build on request: following a project because a client asked for it, within the operator's bounds."""

import fnmatch
import functools
import logging
import time
from collections import OrderedDict
from collections.abc import Callable

from packaging.utils import canonicalize_name
from sqlalchemy import Engine

from wheelfarm_master.catalogue.private_names import is_private
from wheelfarm_master.catalogue.watching import read_watch_all
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.reports.job_lists import count_urgent_jobs
from wheelfarm_master.reports.projects import watched_targets
from wheelfarm_master.web.background_tasks import BackgroundTasks

_log = logging.getLogger(__name__)
_HOUR = 3600
_RETRY_SECONDS = 10
_QUIET_SECONDS = 60


def is_allowed(name: str, settings: Settings) -> bool:
    """The deny list wins, and an empty allow list allows all. Patterns may use any spelling of a name."""

    def matches(patterns: tuple[str, ...]) -> bool:
        return any(fnmatch.fnmatchcase(name, canonicalize_name(pattern)) for pattern in patterns)

    return not matches(settings.request_deny) and (
        not settings.request_allow or matches(settings.request_allow)
    )


class HourlyLimit:
    """The requests that were taken up in the last hour. Each counts once, however often it comes."""

    def __init__(self, per_hour: int) -> None:
        self._per_hour = per_hour
        self._taken: OrderedDict[tuple[str, str], float] = OrderedDict()

    def take(self, request: tuple[str, str], now: float) -> bool:
        while self._taken and next(iter(self._taken.values())) <= now - _HOUR:
            self._taken.popitem(last=False)
        if len(self._taken) < self._per_hour:
            self._taken.setdefault(request, now)
        return request in self._taken


class BuildOnRequest:
    def __init__(
        self, database: Engine, settings: Settings, watch_project: Callable[[str, list[str]], object]
    ) -> None:
        self._database = database
        self._settings = settings
        self._watch_project = watch_project
        self._hourly_limit = HourlyLimit(settings.requests_per_hour)
        # One at a time, so that each request sees the jobs and the hourly count that the last one left.
        self._tasks = BackgroundTasks(threads=1, retry_after=_RETRY_SECONDS)
        self._quiet_until = 0.0

    def consider(self, name: str, target: str) -> None:
        """Take note of a request for a project that is not watched on this target. It never waits."""
        if self._settings.build_on_request and is_allowed(name, self._settings):
            work = functools.partial(self._follow, name, target)
            self._tasks.start((name, target), work, f"{name} was requested, and is not followed")

    def _follow(self, name: str, target: str) -> None:
        with self._database.connect() as connection:
            everything = read_watch_all(connection)
            if (everything and target in everything.targets) or target in watched_targets(connection, name):
                return
            if is_private(connection, name):
                return
            limit = self._settings.request_queue_limit
            queue_is_full = count_urgent_jobs(connection, self._settings.targets, limit) >= limit
        if queue_is_full:
            self._decline(name, "request_queue_limit")
        elif not self._hourly_limit.take((name, target), time.monotonic()):
            self._decline(name, "requests_per_hour")
        else:
            self._watch_project(name, [target])
            _log.info("Following %s for %s, on request", name, target)

    def _decline(self, name: str, bound: str) -> None:
        # Clients choose how often this happens, so they must not be able to fill the log with it.
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
            _log.warning("Declining requests to build, such as for %s: %s is reached", name, bound)
