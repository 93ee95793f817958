"""The farm's status in short phrases, which `status`, `monitor` and the farm's page share."""

from wheelfarm_common.outcomes import State
from wheelfarm_master.reports.activity import total
from wheelfarm_master.reports.slaves import SlaveReport, SlaveState
from wheelfarm_master.reports.status import FarmStatus
from wheelfarm_master.reports.wording import ago, duration, megabytes, seconds_since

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


def describe_work(slave: SlaveReport) -> list[str]:
    """A phrase for each job that the slave is building, or else for why it builds none."""
    return [
        f"{job.spec} for {job.target}, {job.stage or 'starting'}, {duration(seconds_since(job.started_at))}"
        for job in slave.jobs
        if job.started_at
    ] or [describe_absence(slave)]
