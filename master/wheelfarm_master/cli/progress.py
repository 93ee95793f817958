"""Waiting for jobs, and showing how they go: live rows on a terminal, plain lines in a pipe."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from sqlalchemy import text

from wheelfarm_common.outcomes import State
from wheelfarm_master.cli.job_lines import JobLines
from wheelfarm_master.cli.log_tail import last_lines
from wheelfarm_master.database.connections import OUTAGES
from wheelfarm_master.database.leadership import master_is_running
from wheelfarm_master.farm import Farm
from wheelfarm_master.queue.results import JobResult, results_of
from wheelfarm_master.reports.problems import find_problems
from wheelfarm_master.reports.status import farm_status

_POLL_SECONDS = 0.04
_LOOK_SECONDS = 0.15
_LAST_LINES = 8
_STALL_SECONDS = 3
"""How long queued jobs must stand still before the farm is asked why. A new slave connects within it."""
_STALLS = ("no-master", "paused", "no-slave", "no-large-slave", "slave-paused", "slave-set-aside")
_ANY_ENDED = text("SELECT bool_or(finished_at IS NOT NULL) FROM jobs WHERE id = ANY(:ids)")


@contextlib.contextmanager
def _display(farm: Farm) -> Iterator[JobLines]:
    if sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown"):
        # Importing rich is slow, and a pipe has no use for it.
        from wheelfarm_master.cli.job_rows import JobRows

        with JobRows(farm.logs) as rows:
            yield rows
    else:
        yield JobLines()


def wait_for_results(
    farm: Farm, results: Sequence[JobResult], check: Callable[[], object]
) -> list[JobResult]:
    """The same jobs once all have ended. `check` is called meanwhile, and raises to end the wait."""
    jobs = {job.job_id: job for job in results if job.job_id is not None and not job.state.is_final}
    if jobs:
        with _display(farm) as display:
            _Wait(farm, jobs, display).run(check)
    ended = (job if job.job_id is None else jobs.get(job.job_id, job) for job in results)
    return [_with_evidence(farm, job) for job in ended]


def _with_evidence(farm: Farm, job: JobResult) -> JobResult:
    """No line shows why a build ran out of time or was lost, but the last ones show where."""
    if job.diagnosis is None or job.diagnosis.evidence or job.attempt is None:
        return job
    evidence = last_lines(farm.logs, job.attempt, _LAST_LINES)
    return replace(job, diagnosis=replace(job.diagnosis, evidence=evidence))


def explain_stall(farm: Farm, jobs: Sequence[JobResult]) -> list[str]:
    """Why these jobs won't start, if anything is in their way."""
    targets = {job.target for job in jobs if job.state in (State.QUEUED, State.WAITING)}
    if not targets:
        return []
    with farm.database.connect() as connection:
        status = farm_status(connection, farm.settings)
    stranded = tuple(each for each in status.stranded if each.target in targets and status.master_running)
    slaves = tuple(slave for slave in status.slaves if stranded and targets.intersection(slave.targets))
    problems = find_problems(replace(status, stranded=stranded, slaves=slaves))
    return [f"{problem.cause} {problem.remedy}" for problem in problems if problem.kind in _STALLS]


class _Wait:
    def __init__(self, farm: Farm, jobs: dict[int, JobResult], display: JobLines) -> None:
        self._farm = farm
        self._jobs = jobs
        self._display = display
        self._notes: list[str] = []
        self._next_look = 0.0
        self._next_inquiry = time.monotonic() + _STALL_SECONDS

    def run(self, check: Callable[[], object]) -> None:
        with self._farm.database.connect() as connection:
            if not master_is_running(connection):
                self._next_inquiry = 0
        while open_ids := [job_id for job_id, job in self._jobs.items() if not job.state.is_final]:
            began = time.monotonic()
            try:
                self._look(open_ids)
            except OUTAGES:
                self._say(["The database is away. Waiting for it."])
            if not all(job.state.is_final for job in self._jobs.values()):
                # Watching thousands of jobs must leave the database to the farm.
                pause = max(_POLL_SECONDS, min(3 * (time.monotonic() - began), 1))
                check()
                time.sleep(pause)

    def _look(self, open_ids: list[int]) -> None:
        with self._farm.database.connect() as connection:
            # A build takes hours and its end must be seen at once, so the frequent question is a cheap one.
            if time.monotonic() < self._next_look and not connection.scalar(_ANY_ENDED, {"ids": open_ids}):
                return
            self._jobs.update(zip(open_ids, results_of(connection, open_ids), strict=True))
        self._next_look = time.monotonic() + _LOOK_SECONDS
        jobs = list(self._jobs.values())
        self._display.show(jobs)
        if time.monotonic() >= self._next_inquiry:
            self._say(explain_stall(self._farm, jobs))
            self._next_inquiry = time.monotonic() + _STALL_SECONDS

    def _say(self, notes: list[str]) -> None:
        for note in notes:
            if note not in self._notes:
                self._display.note(note)
        self._notes = notes
