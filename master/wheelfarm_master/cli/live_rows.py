"""Progress for a terminal: a live row for each running job, with the last line of its log."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from wheelfarm_common.model.states import State
from wheelfarm_common.model.text import one_line, without_credentials
from wheelfarm_master.cli.progress import JobLines, activity, last_build, title
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.reports.build_logs import last_lines
from wheelfarm_master.storage.logs import LogStore

_MAX_ROWS = 8


class JobRows(JobLines):
    def __init__(self, logs: LogStore) -> None:
        super().__init__()
        self._logs = logs
        self._console = Console(stderr=True)
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._spinner = Spinner("dots" if self._console.encoding.startswith("utf") else "line", style="cyan")

    def __enter__(self) -> "JobRows":
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def note(self, text: str) -> None:
        self._console.print(Text(without_credentials(one_line(text)), "yellow"), soft_wrap=True)

    def moved_on(self, job: JobResult, line: str) -> None:
        if job.state.is_final:
            style = "green" if job.state.is_installable else "red"
            self._console.print(Text(without_credentials(line), style), soft_wrap=True)

    def show(self, jobs: Sequence[JobResult]) -> None:
        super().show(jobs)
        self._live.update(Group(*self._rows(jobs)), refresh=True)

    def _rows(self, jobs: Sequence[JobResult]) -> Iterator[RenderableType]:
        active = [job for state in (State.BUILDING, State.WAITING) for job in jobs if job.state is state]
        for job in active[:_MAX_ROWS]:
            release = (f"  {title(job)}", "bold")
            yield _row(
                release,
                f" {job.target}: {activity(job)} ",
                (self.elapsed(job) + last_build(job), "cyan"),
            )
            if job.state is State.BUILDING and job.attempt:
                yield _row("    ", ("".join(last_lines(self._logs, job.attempt, 1)), "dim"))
        counts = Counter(job.state_word for state in State for job in jobs if job.state is state)
        self._spinner.update(text=Text(", ".join(f"{count} {word}" for word, count in counts.items())))
        yield self._spinner


def _row(*parts: str | tuple[str, str]) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="crop")
