"""What an operator should attend to, most urgent first, each with its remedy."""

from collections.abc import Iterator
from dataclasses import dataclass

from wheelfarm_common.text import one_line, without_credentials
from wheelfarm_master.reports.slaves import SlaveReport, SlaveState
from wheelfarm_master.reports.status import FarmStatus, Stranded
from wheelfarm_master.reports.wording import ago, counted, megabytes, seconds_since

_STALE_POLL_INTERVALS = 10
_STALE_POLL_SECONDS = 600
_BY_ITSELF = "It carries on by itself once that is mended."


@dataclass(frozen=True)
class Problem:
    kind: str
    cause: str
    remedy: str


def _clause(text: str | None) -> str:
    return without_credentials(one_line(text or "")).rstrip(".")


def _of_queue(stranded: Stranded) -> Problem:
    cause = f"No slave can take {counted(stranded.jobs, 'queued job')} for {stranded.target}"
    if stranded.memory_mb is None:
        remedy = "Start or resume a slave that offers this target, or add one with `wheelfarm enroll`."
        return Problem("no-slave", f"{cause}.", remedy)
    return Problem(
        "no-large-slave",
        f"{cause}: none has {megabytes(stranded.memory_mb)} of memory.",
        "Add a larger slave with `wheelfarm enroll`.",
    )


def _of_slave(slave: SlaveReport) -> Iterator[Problem]:
    resume = f"`wheelfarm resume {slave.name}`"
    if slave.state is SlaveState.SET_ASIDE:
        cause = f"Slave {slave.name} is set aside: {_clause(slave.why)}."
        yield Problem("slave-set-aside", cause, f"Check its machine, then run {resume}.")
    elif slave.state is SlaveState.PAUSED:
        cause = f"Slave {slave.name} is paused: {_clause(slave.why)}."
        yield Problem("slave-paused", cause, _BY_ITSELF)
    elif slave.state is SlaveState.DRAINING:
        yield Problem("slave-draining", f"Slave {slave.name} is draining.", f"{resume} gives it jobs again.")
    for target, why in slave.paused_targets.items():
        cause = f"Slave {slave.name} is paused for {target}: {_clause(why)}."
        yield Problem("slave-paused", cause, _BY_ITSELF)


def _of_poll(status: FarmStatus) -> Iterator[Problem]:
    poll = status.poll
    patience = max(status.poll_interval * _STALE_POLL_INTERVALS, _STALE_POLL_SECONDS)
    if poll and poll.error:
        cause = f"The last poll failed: {_clause(poll.error)}."
        yield Problem("poll-failed", cause, "`wheelfarm poll` tries again now.")
    elif status.master_running and poll and poll.finished_at and seconds_since(poll.finished_at) > patience:
        yield Problem("poll-stale", f"The last poll ended {ago(poll.finished_at)}.", "Read the master's log.")


def find_problems(status: FarmStatus) -> list[Problem]:
    problems = []
    if not status.master_running:
        cause = "No master is running, so nothing is being built."
        problems.append(Problem("no-master", cause, "Start one with `wheelfarm up` or `wheelfarm master`."))
    if status.paused:
        cause = f"The farm is paused: {_clause(status.paused)}."
        problems.append(Problem("paused", cause, _BY_ITSELF))
    problems += map(_of_queue, status.stranded)
    problems += _of_poll(status)
    for slave in status.slaves:
        problems += _of_slave(slave)
    return problems
