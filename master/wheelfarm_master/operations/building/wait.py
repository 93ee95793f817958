"""Step 4: waiting until a command's jobs have ended."""

import time
from collections.abc import Callable, Sequence
from typing import Protocol

from sqlalchemy import Engine

from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.queue.requests import awaited_results
from wheelfarm_master.queue.results import JobResult, any_has_ended

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.04, 0.5
_LOOK_SECONDS = 0.3


class Waiting(Protocol):
    """A command's use of the farm that runs its jobs."""

    def take_turn(self, is_needed: Callable[[], bool]) -> None:
        """Call this before queueing. It returns once new jobs would be built with this command's settings."""

    def wait(self, results: Sequence[JobResult]) -> list[JobResult]:
        """The same jobs once they have ended."""


class Watcher(Protocol):
    def show(self, jobs: Sequence[JobResult]) -> None:
        """The jobs that were open at the start, as they stand now."""

    def note_outage(self) -> None:
        """The database can't be reached. The wait goes on."""

    def check_farm(self) -> None:
        """Called between looks. A FarmError ends the wait."""


def wait_for_jobs(database: Engine, results: Sequence[JobResult], watcher: Watcher) -> list[JobResult]:
    jobs = {job.job_id: job for job in results if job.job_id is not None and not job.state.is_final}
    start, next_look = time.monotonic(), 0.0
    while open_ids := [job_id for job_id, job in jobs.items() if not job.state.is_final]:
        began = time.monotonic()
        try:
            # A short build's end must be seen at once, so the frequent question is a cheap one.
            if began >= next_look or _any_has_ended(database, open_ids):
                jobs.update(zip(open_ids, awaited_results(database, open_ids), strict=True))
                next_look = time.monotonic() + _LOOK_SECONDS
                watcher.show(list(jobs.values()))
        except OUTAGES:
            watcher.note_outage()
        if not all(job.state.is_final for job in jobs.values()):
            # Asking takes processor time from the builds. So pause for 1% of the wait so far, and for
            # three times as long as the question took, which matters with thousands of jobs.
            now = time.monotonic()
            pause = max(_SHORTEST_PAUSE, min((now - start) / 100, _LONGEST_PAUSE), min(3 * (now - began), 1))
            watcher.check_farm()
            time.sleep(pause)
    return [job if job.job_id is None else jobs.get(job.job_id, job) for job in results]


def _any_has_ended(database: Engine, job_ids: Sequence[int]) -> bool:
    with database.connect() as connection:
        return any_has_ended(connection, job_ids)
