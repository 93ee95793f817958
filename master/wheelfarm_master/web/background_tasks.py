"""Waiting for the database from the event loop, and running slow work with upstream outside any request."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future
from typing import TypeVar

from starlette.responses import PlainTextResponse

from wheelfarm_common.model.errors import FarmError, MachineError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_master.db.connections import OUTAGES

DATABASE_OUTAGES = (*OUTAGES, MachineError)
"""The database is away. The private cluster raises MachineError when it can't be started again."""

DATABASE_AWAY = PlainTextResponse(
    "The farm's database is away. Try again shortly.\n",
    503,
    {"cache-control": "no-store", "retry-after": "2"},
)

OUTAGE_WAIT_SECONDS = 10.0
"""Seconds that a request waits for the database, which is less than installers wait for an answer."""

_Result = TypeVar("_Result")


async def with_retries(
    ask: Callable[[], Awaitable[_Result]], timeout: float = OUTAGE_WAIT_SECONDS
) -> _Result:
    """Ask until the database answers or the timeout ends, and at least twice.

    The first failure may come from a connection that was opened before a restart.
    """
    deadline = time.monotonic() + timeout
    retried = False
    while True:
        try:
            return await ask()
        except DATABASE_OUTAGES:
            if retried and time.monotonic() >= deadline:
                raise
        await asyncio.sleep(0.2 if retried else 0)
        retried = True


_log = logging.getLogger(__name__)
_MOST_OPEN = 1000


@frozen
class BackgroundTask:
    started_at: float
    succeeded: asyncio.Future[bool]


class BackgroundTasks:
    """Runs one task at a time for each subject, on daemon threads. A failed one is not repeated at once."""

    def __init__(self, threads: int, retry_after: float) -> None:
        self._threads = asyncio.Semaphore(threads)
        self._retry_after = retry_after
        self._open: dict[Hashable, BackgroundTask] = {}

    def start(self, subject: Hashable, work: Callable[[], object], on_failure: str) -> BackgroundTask | None:
        """The subject's task, new or under way, or None when there are too many."""
        if subject not in self._open and len(self._open) < _MOST_OPEN:
            self._open[subject] = BackgroundTask(
                time.monotonic(), asyncio.create_task(self._run(subject, work, on_failure))
            )
        return self._open.get(subject)

    async def _run(self, subject: Hashable, work: Callable[[], object], on_failure: str) -> bool:
        outcome: Future[bool] = Future()

        def attempt() -> None:
            if outcome.set_running_or_notify_cancel():
                with contextlib.suppress(RuntimeError):  # The loop has closed meanwhile.
                    outcome.set_result(_succeeds(work, on_failure))

        async with self._threads:
            threading.Thread(target=attempt, name="task", daemon=True).start()
            succeeded = await asyncio.wrap_future(outcome)
        if succeeded:
            del self._open[subject]
        else:
            asyncio.get_running_loop().call_later(self._retry_after, self._open.pop, subject)
        return succeeded


def _succeeds(work: Callable[[], object], on_failure: str) -> bool:
    try:
        work()
    except Exception as error:
        is_bug = not isinstance(error, (FarmError, *DATABASE_OUTAGES))
        _log.warning("%s: %s", on_failure, getattr(error, "orig", error), exc_info=is_bug)
        return False
    return True
