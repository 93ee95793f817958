"""The farm's status for its readers: problems with their remedies, short phrases, and JSON."""

from collections import Counter
from collections.abc import Iterator

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.states import State
from wheelfarm_common.model.text import (
    ago,
    counted,
    duration,
    iso_time,
    megabytes,
    one_line,
    seconds_since,
    without_credentials,
)
from wheelfarm_master.reports.activity import total
from wheelfarm_master.reports.farm_status import FarmStatus, Poll, SlaveReport, SlaveState, Stranded
from wheelfarm_master.reports.job_lists import JobLine

_STALE_POLL_INTERVALS = 10
_STALE_POLL_SECONDS = 600
_BY_ITSELF = "It carries on by itself once that is mended."


@frozen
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
    stale_after = max(status.poll_interval * _STALE_POLL_INTERVALS, _STALE_POLL_SECONDS)
    if poll and poll.error:
        cause = f"The last poll failed: {_clause(poll.error)}."
        yield Problem("poll-failed", cause, "`wheelfarm poll` tries again now.")
    elif (
        status.master_running and poll and poll.finished_at and seconds_since(poll.finished_at) > stale_after
    ):
        yield Problem("poll-stale", f"The last poll ended {ago(poll.finished_at)}.", "Read the master's log.")


def find_problems(status: FarmStatus) -> list[Problem]:
    problems = []
    if not status.master_running:
        cause = "No master is running, so nothing is being built."
        problems.append(Problem("no-master", cause, "Start one with `wheelfarm up` or `wheelfarm master`."))
    if status.paused:
        cause = f"The farm is paused: {_clause(status.paused)}."
        problems.append(Problem("paused", cause, _BY_ITSELF))
    if damaged := status.damaged_wheels:
        which = f"{damaged[0]} and {len(damaged) - 1:,} more are" if damaged[1:] else f"{damaged[0]} is"
        cause = f"{which} missing or damaged in the store, and not served."
        problems.append(Problem("damaged-wheel", cause, "Run `wheelfarm check --repair`."))
    problems += map(_of_queue, status.stranded)
    problems += _of_poll(status)
    for slave in status.slaves:
        problems += _of_slave(slave)
    return problems


QUEUE_HEADINGS = ("target", *State)
VITALS_HEADINGS = ("load", "free memory", "free disk", "temperature")


def describe_poll(status: FarmStatus) -> str:
    poll = status.poll
    if poll and poll.is_running and status.master_running:
        return f"running, {poll.done:,} of {poll.total:,} projects"
    if poll is None or poll.finished_at is None:
        return "not yet"
    return f"failed {ago(poll.finished_at)}" if poll.error else ago(poll.finished_at)


def summary(status: FarmStatus) -> dict[str, str]:
    last_hour = total(status.last_hour)
    master = "paused" if status.paused else "running" if status.master_running else "not running"
    return {
        "Master": master,
        "Slaves": f"{sum(slave.connected for slave in status.slaves):,} of {len(status.slaves):,} connected",
        "Last hour": f"{last_hour.built:,} built, {last_hour.failed:,} failed",
        "Last poll": describe_poll(status),
        "Free disk": megabytes(status.disk_free_mb),
    }


def queue_rows(status: FarmStatus) -> list[tuple[str, ...]]:
    """For each target, a cell for each of QUEUE_HEADINGS."""
    return [
        (target, *(f"{counts[state]:,}" for state in State))
        for target, counts in status.counts.by_target.items()
    ]


def describe_vitals(slave: SlaveReport) -> tuple[str, ...]:
    """A phrase for each of VITALS_HEADINGS."""
    vitals = slave.vitals
    if vitals is None:
        return ("-",) * len(VITALS_HEADINGS)
    temperature = "-" if vitals.temperature is None else f"{vitals.temperature:.0f} °C"
    return f"{vitals.load:.1f}", megabytes(vitals.memory_free_mb), megabytes(vitals.disk_free_mb), temperature


def describe_absence(slave: SlaveReport) -> str:
    """Why a slave takes no jobs, where its state alone does not say."""
    if slave.state is SlaveState.OFFLINE:
        return f"seen {ago(slave.seen_at)}" if slave.seen_at else "never seen"
    return slave.why or ""


def last_time(seconds: float | None) -> str:
    """A clause to end a running build's description with."""
    return "" if seconds is None else f", last build took {duration(seconds)}"


def describe_work(slave: SlaveReport) -> list[str]:
    """A phrase for each job that the slave is building, or else for why it builds none."""
    return [
        f"{job.spec} for {job.target}, {job.stage or 'starting'}, {duration(seconds_since(job.started_at))}"
        + last_time(job.last_build_seconds)
        for job in slave.jobs
        if job.started_at
    ] or [describe_absence(slave)]


def _states(counts: Counter[State]) -> dict[str, int]:
    return {state.value: counts[state] for state in State}


def _job(job: JobLine) -> dict[str, object]:
    return {
        "name": job.name,
        "version": job.version,
        "target": job.target,
        "stage": job.stage,
        "started_at": iso_time(job.started_at),
    }


def _slave(slave: SlaveReport) -> dict[str, object]:
    return {
        "name": slave.name,
        "state": slave.state.value,
        "why": slave.why,
        "connected": slave.connected,
        "targets": list(slave.targets),
        "slots": slave.slots,
        "memory_mb": slave.memory_mb,
        "seen_at": iso_time(slave.seen_at),
        "vitals": to_json(slave.vitals),
        "jobs": [_job(job) for job in slave.jobs],
    }


def _poll(poll: Poll) -> dict[str, object]:
    error = poll.error and without_credentials(poll.error)
    return {"finished_at": iso_time(poll.finished_at), "error": error, "done": poll.done, "total": poll.total}


def status_json(status: FarmStatus) -> dict[str, object]:
    last_hour = total(status.last_hour)
    return {
        "master_running": status.master_running,
        "paused": status.paused,
        "problems": to_json(find_problems(status)),
        "jobs": _states(status.counts.by_state),
        "targets": {target: _states(counts) for target, counts in status.counts.by_target.items()},
        "failures": {reason.value: count for reason, count in status.counts.by_reason.most_common()},
        "stranded": to_json(status.stranded),
        "last_hour": {"built": last_hour.built, "failed": last_hour.failed},
        "slaves": [_slave(slave) for slave in status.slaves],
        "poll": _poll(status.poll) if status.poll else None,
        "disk_free_mb": status.disk_free_mb,
    }
