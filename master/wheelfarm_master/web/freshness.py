"""Keeping upstream's part of a page within one poll interval, without making clients depend on upstream."""

import asyncio
import contextlib
import functools
import time

from wheelfarm_master.farm import Farm
from wheelfarm_master.upstream.errors import UnknownProjectError
from wheelfarm_master.upstream.refresh import refresh_project
from wheelfarm_master.web.errands import Errands

_WAIT_SECONDS = 5.0
_WAIT_SECONDS_WHILE_FAILING = 0.5
_REFRESH_SECONDS = 30
_LONGEST_REST_SECONDS = 10.0


class Freshness:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._interval = farm.settings.poll_interval
        self._errands = Errands(farm.settings.poll_concurrency, min(self._interval, _LONGEST_REST_SECONDS))
        self._is_failing = False

    async def refresh_if_stale(self, name: str, age: float) -> bool:
        """Ask upstream if it is time to, wait a little, and say whether the farm now knows better."""
        if age <= self._interval or not self._farm.settings.merge_upstream:
            return False
        failure = f"The page of {name} is served from what the farm knows"
        errand = self._errands.start(name, functools.partial(self._refresh, name), failure)
        if errand is None:
            return False
        wait = _WAIT_SECONDS_WHILE_FAILING if self._is_failing else _WAIT_SECONDS
        if not errand.succeeded.done() and (remaining := errand.started_at + wait - time.monotonic()) > 0:
            await asyncio.wait([errand.succeeded], timeout=remaining)
            # An installer asks for many pages in turn, and only the first should pay for an outage.
            self._is_failing = not (errand.succeeded.done() and errand.succeeded.result())
        return errand.succeeded.done() and errand.succeeded.result()

    def _refresh(self, name: str) -> None:
        with contextlib.suppress(UnknownProjectError):
            refresh_project(self._farm, name, max_age=self._interval, timeout=_REFRESH_SECONDS)
        self._is_failing = False
