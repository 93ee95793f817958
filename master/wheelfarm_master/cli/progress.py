"""Waiting for a command's jobs, and showing how they go: live rows on a terminal, plain lines in a pipe."""

import contextlib
import os
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from wheelfarm_common.model.states import State
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import duration, one_line
from wheelfarm_master.cli.output import tell
from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.db.leadership import master_is_running
from wheelfarm_master.farm import Farm
from wheelfarm_master.queue.results import JobResult, any_has_ended, results_of
from wheelfarm_master.reports.build_logs import last_lines
from wheelfarm_master.reports.farm_status import farm_status
from wheelfarm_master.reports.status_formats import find_problems, last_time
from wheelfarm_master.runtime.temporary_farm import STARTING_SECONDS, TemporaryFarm, ensure_running

_COUNT_SECONDS = 30
"""A stage such as "building: step 12 of 345" changes all the time, and a pipe gets only so many lines."""


def activity(job: JobResult) -> str:
    """What an open job is doing, or how one has ended."""
    if job.state is State.BUILDING:
        return one_line(f"building on {job.slave}" + (f" ({job.stage})" if job.stage else ""))
    detail = job.reason or job.note
    return one_line(f"{job.state} ({detail})" if detail else job.state)


def _without_count(job: JobResult) -> str:
    return activity(replace(job, stage=job.stage and job.stage.partition(":")[0]))


class JobLines:
    def __init__(self) -> None:
        self._shown: dict[int | None, tuple[JobResult, float]] = {}
        self._started: dict[int | None, float] = {}

    def note(self, text: str) -> None:
        tell(text)

    def show(self, jobs: Sequence[JobResult]) -> None:
        for job in filter(self._is_news, jobs):
            self._shown[job.job_id] = (job, time.monotonic())
            line = f"{job.name} {job.version} {job.target}: {activity(job)}"
            if job.state is State.BUILDING and job.job_id not in self._started:
                self._started[job.job_id] = time.monotonic()
                line += last_time(job.last_build_seconds)
            elif job.state.is_final and self.elapsed(job):
                line += f" in {self.elapsed(job)}"
            self.moved_on(job, line)

    def _is_news(self, job: JobResult) -> bool:
        if job.job_id not in self._shown:
            return True
        shown, when = self._shown[job.job_id]
        if job == shown or activity(job) == activity(shown):
            return False
        return _without_count(job) != _without_count(shown) or time.monotonic() - when >= _COUNT_SECONDS

    def moved_on(self, job: JobResult, line: str) -> None:
        self.note(line)

    def elapsed(self, job: JobResult) -> str:
        """The time since it was first seen building."""
        return duration(time.monotonic() - self._started[job.job_id]) if job.job_id in self._started else ""


_POLL_SECONDS = 0.04
_LOOK_SECONDS = 0.15
_LAST_LINES = 8
_FEW_PROJECTS = 10
_FIRST_LOOKUP_LINE_SECONDS = 1
_LOOKUP_LINE_SECONDS = 5
_STALL_SECONDS = 3
"""How long queued jobs must stand still before the farm is asked why. A new slave connects within it."""
_STALLS = (
    "no-master",
    "paused",
    "no-slave",
    "no-large-slave",
    "slave-paused",
    "slave-set-aside",
)


@contextlib.contextmanager
def _display(farm: Farm) -> Iterator[JobLines]:
    if sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown"):
        # Importing rich is slow, and a pipe has no use for it.
        from wheelfarm_master.cli.live_rows import JobRows

        with JobRows(farm.logs) as rows:
            yield rows
    else:
        yield JobLines()


def wait_for_results(farm: Farm, results: Sequence[JobResult], used: TemporaryFarm | None) -> list[JobResult]:
    """The same jobs once all have ended. `used` may be None when they already have."""
    jobs = {job.job_id: job for job in results if job.job_id is not None and not job.state.is_final}
    if jobs and used:
        with _display(farm) as display:
            _Wait(farm, used, jobs, display).run()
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
    def __init__(
        self, farm: Farm, used: TemporaryFarm, jobs: dict[int, JobResult], display: JobLines
    ) -> None:
        self._used = used
        self._farm = farm
        self._jobs = jobs
        self._display = display
        self._notes: list[str] = []
        self._next_look = 0.0
        self._next_inquiry = time.monotonic() + _STALL_SECONDS

    def run(self) -> None:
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
                self._used.check()
                time.sleep(pause)

    def _look(self, open_ids: list[int]) -> None:
        with self._farm.database.connect() as connection:
            # A build takes hours and its end must be seen at once, so the frequent question is a cheap one.
            if time.monotonic() < self._next_look and not any_has_ended(connection, open_ids):
                return
            self._jobs.update(zip(open_ids, results_of(connection, open_ids), strict=True))
        self._next_look = time.monotonic() + _LOOK_SECONDS
        jobs = list(self._jobs.values())
        self._display.show(jobs)
        if time.monotonic() >= self._next_inquiry and not self._used.is_starting:
            self._say(explain_stall(self._farm, jobs))
            self._next_inquiry = time.monotonic() + _STALL_SECONDS

    def _say(self, notes: list[str]) -> None:
        for note in notes:
            if note not in self._notes:
                self._display.note(note)
        self._notes = notes


class LookupProgress:
    """A line now and then while a long list of projects is looked up. Any thread may call it."""

    def __init__(self, total: int | None) -> None:
        self._total = total
        self._next_line = time.monotonic() + _FIRST_LOOKUP_LINE_SECONDS

    def __call__(self, done: int) -> None:
        if done >= _FEW_PROJECTS and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LOOKUP_LINE_SECONDS
            tell(f"Looked up {done:,}{f' of {self._total:,}' if self._total else ''} projects.")


class Waiter(contextlib.ExitStack):
    """No farm is started until there is something to build. One that is started serves every later wait."""

    def __init__(self, farm: Farm, targets: Collection[Target], *, expects_farm: bool) -> None:
        super().__init__()
        self._farm = farm
        self._targets = targets
        self._expects_farm = expects_farm
        self._used: TemporaryFarm | None = None

    def wait(self, results: Sequence[JobResult]) -> list[JobResult]:
        try:
            if not self._used and not all(each.state.is_final for each in results):
                patience = STARTING_SECONDS if self._expects_farm else 0
                self._used = self.enter_context(ensure_running(self._farm, self._targets, patience))
            return wait_for_results(self._farm, results, self._used)
        except KeyboardInterrupt:
            tell("Interrupted. Unfinished jobs stay queued, unless you run `wheelfarm cancel`.")
            raise
