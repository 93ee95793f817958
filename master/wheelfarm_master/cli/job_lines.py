"""Progress for a pipe: one plain line whenever a job moves on."""

import time
from collections.abc import Sequence

from wheelfarm_common.outcomes import State
from wheelfarm_common.text import one_line
from wheelfarm_master.cli.shared import tell
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.reports.wording import duration


def activity(job: JobResult) -> str:
    """What an open job is doing, or how one has ended."""
    if job.state is State.BUILDING:
        return one_line(f"building on {job.slave}" + (f" ({job.stage})" if job.stage else ""))
    detail = job.reason or job.note
    return one_line(f"{job.state} ({detail})" if detail else job.state)


class JobLines:
    def __init__(self) -> None:
        self._shown: dict[int | None, str] = {}
        self._started: dict[int | None, float] = {}

    def note(self, text: str) -> None:
        tell(text)

    def show(self, jobs: Sequence[JobResult]) -> None:
        for job in jobs:
            if job.state is State.BUILDING:
                self._started.setdefault(job.job_id, time.monotonic())
            if self._shown.get(job.job_id) != (doing := activity(job)):
                self._shown[job.job_id] = doing
                taken = f" in {self.elapsed(job)}" if job.state.is_final and self.elapsed(job) else ""
                self.moved_on(job, f"{job.name} {job.version} {job.target}: {doing}{taken}")

    def moved_on(self, job: JobResult, line: str) -> None:
        self.note(line)

    def elapsed(self, job: JobResult) -> str:
        """The time since it was first seen building."""
        return duration(time.monotonic() - self._started[job.job_id]) if job.job_id in self._started else ""
