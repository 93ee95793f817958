"""Waiting for a command's jobs, and showing how they go: live rows on a terminal, plain lines in a pipe."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from wheelfarm_common.model.states import State
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import duration, one_line
from wheelfarm_master.cli.output import tell, tell_all
from wheelfarm_master.db.leadership import master_is_running
from wheelfarm_master.farm import Farm
from wheelfarm_master.operations.building.read import Reading
from wheelfarm_master.operations.building.wait import wait_for_jobs
from wheelfarm_master.queue.job_types import Kind
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.reports.build_logs import last_lines
from wheelfarm_master.reports.farm_status import farm_status
from wheelfarm_master.reports.status_formats import find_problems, last_time
from wheelfarm_master.runtime.temporary_farm import (
    STARTING_SECONDS,
    RunFolder,
    TemporaryFarm,
    ensure_running,
    has_lasting_master,
)
from wheelfarm_master.storage.logs import LogStore

_COUNT_SECONDS = 30
"""A stage such as "building: step 12 of 345" changes all the time, and a pipe gets only so many lines."""


def title(job: JobResult) -> str:
    """An own source may have neither a name nor a version until its metadata is read."""
    return f"{job.name or 'a source'} {job.version or ''}".strip()


def activity(job: JobResult) -> str:
    """What an open job is doing, or how one has ended."""
    if job.state is State.BUILDING:
        return one_line(f"{job.state_word} on {job.slave}" + (f" ({job.stage})" if job.stage else ""))
    detail = job.reason or job.note
    return one_line(f"{job.state_word} ({detail})" if detail else job.state_word)


def last_build(job: JobResult) -> str:
    return last_time(job.last_build_seconds) if job.kind is Kind.BUILD else ""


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
            line = f"{title(job)} {job.target}: {activity(job)}"
            if job.state is State.BUILDING and job.job_id not in self._started:
                self._started[job.job_id] = time.monotonic()
                line += last_build(job)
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


_LAST_LINES = 8
_TURN_SECONDS = 0.25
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
def _display(logs: LogStore) -> Iterator[JobLines]:
    if sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown"):
        # Importing rich is slow, and a pipe has no use for it.
        from wheelfarm_master.cli.live_rows import JobRows

        with JobRows(logs) as rows:
            yield rows
    else:
        yield JobLines()


def _with_evidence(logs: LogStore, job: JobResult) -> JobResult:
    """No line shows why a build ran out of time or was lost, but the last ones show where."""
    if job.diagnosis is None or job.diagnosis.evidence or job.attempt is None:
        return job
    evidence = last_lines(logs, job.attempt, _LAST_LINES)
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


class _Watcher:
    """Shows a wait, and says what is in the way when nothing moves."""

    def __init__(self, farm: Farm, used: TemporaryFarm, display: JobLines) -> None:
        self._used = used
        self._farm = farm
        self._display = display
        self._notes: list[str] = []
        with farm.database.connect() as connection:
            self._next_inquiry = time.monotonic() + _STALL_SECONDS if master_is_running(connection) else 0

    def show(self, jobs: Sequence[JobResult]) -> None:
        self._display.show(jobs)
        if time.monotonic() >= self._next_inquiry and not self._used.is_starting:
            self._say(explain_stall(self._farm, jobs))
            self._next_inquiry = time.monotonic() + _STALL_SECONDS

    def note_outage(self) -> None:
        self._say(["The database is away. Waiting for it."])

    def check_farm(self) -> None:
        self._used.check()

    def _say(self, notes: list[str]) -> None:
        for note in notes:
            if note not in self._notes:
                self._display.note(note)
        self._notes = notes


class StepLines:
    """The progress of the steps before the wait."""

    def __init__(self) -> None:
        self._of_total = ""
        self._next_line = 0.0

    def say(self, line: str) -> None:
        tell(one_line(line))

    def has_read(self, reading: Reading) -> None:
        tell_all("Note", reading.notes)
        tell_all("Error", dict.fromkeys(refusal.message for refusal in reading.refusals))
        if reading.request.with_deps:
            tell("Resolving dependencies.")
        else:
            names = {want.name for wants in reading.manifest.wants.values() for want in wants}
            self._of_total = f" of {len(names):,}"
        self._next_line = time.monotonic() + _FIRST_LOOKUP_LINE_SECONDS

    def has_looked_up(self, count: int) -> None:
        if count >= _FEW_PROJECTS and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LOOKUP_LINE_SECONDS
            tell(f"Looked up {count:,}{self._of_total} projects.")


class Waiter(contextlib.ExitStack):
    """No farm is started until there is something to build. One that is started serves every later wait."""

    def __init__(self, farm: Farm, targets: Collection[Target], *, expects_farm: bool) -> None:
        super().__init__()
        self._farm = farm
        self._targets = targets
        self._expects_farm = expects_farm
        self._used: TemporaryFarm | None = None
        self._has_turn = False

    def take_turn(self, is_needed: Callable[[], bool]) -> None:
        folder, has_said = RunFolder(self._farm.settings.home), False
        while not self._has_turn:
            if turn := folder.take_turn(self._farm.settings):
                self.enter_context(turn)
                self._has_turn = True
            elif has_lasting_master(self._farm.database) or not (has_said or is_needed()):
                return
            else:
                if not has_said:
                    tell("Another command is building with other settings. Waiting until it has ended.")
                has_said = True
                time.sleep(_TURN_SECONDS)

    def wait(self, results: Sequence[JobResult]) -> list[JobResult]:
        try:
            if not all(each.state.is_final for each in results):
                used = self._running_farm()
                with _display(self._farm.logs) as display:
                    results = wait_for_jobs(self._farm.database, results, _Watcher(self._farm, used, display))
        except KeyboardInterrupt:
            tell("Interrupted. Unfinished jobs stay queued, unless you run `wheelfarm cancel`.")
            raise
        return [_with_evidence(self._farm.logs, job) for job in results]

    def _running_farm(self) -> TemporaryFarm:
        if self._used is None:
            # The jobs are queued already, so waiting for a turn would gain nothing.
            self.take_turn(lambda: False)
            patience = STARTING_SECONDS if self._expects_farm else 0
            self._used = self.enter_context(ensure_running(self._farm, self._targets, patience))
        return self._used
