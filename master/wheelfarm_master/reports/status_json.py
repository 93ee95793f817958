"""The farm's status as the JSON of docs/reference/json.md."""

from collections import Counter
from datetime import UTC, datetime

from wheelfarm_common.outcomes import State
from wheelfarm_common.records import to_json
from wheelfarm_common.text import without_credentials
from wheelfarm_master.reports.activity import total
from wheelfarm_master.reports.jobs import JobLine
from wheelfarm_master.reports.problems import find_problems
from wheelfarm_master.reports.slaves import SlaveReport
from wheelfarm_master.reports.status import FarmStatus, Poll


def iso_time(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if moment else None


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
