"""Work that involves upstream, and that neither a client nor a stop should have to wait out."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass

from wheelfarm_common.errors import FarmError
from wheelfarm_master.web.outages import AWAY

_log = logging.getLogger(__name__)
_MOST_OPEN = 1000


@dataclass(frozen=True)
class Errand:
    started_at: float
    succeeded: asyncio.Future[bool]


class Errands:
    """Runs one errand at a time for each subject, on daemon threads. A failed one is not repeated at once."""

    def __init__(self, threads: int, rest: float) -> None:
        self._threads = asyncio.Semaphore(threads)
        self._rest = rest
        self._open: dict[Hashable, Errand] = {}

    def start(self, subject: Hashable, work: Callable[[], object], on_failure: str) -> Errand | None:
        """The subject's errand, new or under way, or None when there are too many."""
        if subject not in self._open and len(self._open) < _MOST_OPEN:
            self._open[subject] = Errand(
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
            threading.Thread(target=attempt, name="errand", daemon=True).start()
            succeeded = await asyncio.wrap_future(outcome)
        if succeeded:
            del self._open[subject]
        else:
            asyncio.get_running_loop().call_later(self._rest, self._open.pop, subject)
        return succeeded


def _succeeds(work: Callable[[], object], on_failure: str) -> bool:
    try:
        work()
    except Exception as error:
        is_bug = not isinstance(error, (FarmError, *AWAY))
        _log.warning("%s: %s", on_failure, getattr(error, "orig", error), exc_info=is_bug)
        return False
    return True
