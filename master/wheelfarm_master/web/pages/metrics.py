"""/metrics, for Prometheus. Every figure is read from the database, so any web process gives the same."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from prometheus_client.exposition import generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import Response

from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.protocol.messages import Vitals
from wheelfarm_master.audits.records import LastAudit, last_audit
from wheelfarm_master.reports.activity import all_downloads, last_build_at, total
from wheelfarm_master.reports.farm_status import FarmStatus, SlaveReport, SlaveState, farm_status
from wheelfarm_master.web.pages.request_context import RequestContext

_MEBIBYTE = 2**20


@dataclass
class _Snapshot(Collector):
    metrics: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    return GaugeMetricFamily(f"wheelfarm_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float | None]) -> Metric:
    family = GaugeMetricFamily(f"wheelfarm_{name}", meaning, labels=[label])
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], value)
    return family


def _of_queue(status: FarmStatus) -> Iterable[Metric]:
    jobs = GaugeMetricFamily("wheelfarm_jobs", "Newest jobs of each release.", labels=["target", "state"])
    for target, counts in status.counts.by_target.items():
        for state in State:
            jobs.add_metric([target, state], counts[state])
    yield jobs
    failed = {reason.value: status.counts.by_reason[reason] for reason in Reason}
    yield _gauges("failed_jobs", "Newest jobs that have failed.", "reason", failed)
    stranded = {
        target: sum(each.jobs for each in status.stranded if each.target == target)
        for target in status.counts.by_target
    }
    yield _gauges("stranded_jobs", "Queued jobs that no slave can take.", "target", stranded)
    hour = total(status.last_hour)
    outcomes = {"built": hour.built, "failed": hour.failed}
    yield _gauges("builds_last_hour", "Builds that ended in the last hour.", "outcome", outcomes)


def _of_slaves(slaves: tuple[SlaveReport, ...]) -> Iterable[Metric]:
    states = {state.value: sum(slave.state is state for slave in slaves) for state in SlaveState}
    yield _gauges("slaves", "Enrolled slaves.", "state", states)
    vitals = {slave.name: slave.vitals for slave in slaves if slave.vitals}
    readings: tuple[tuple[str, str, Callable[[Vitals], float | None]], ...] = (
        ("load", "load average", lambda each: each.load),
        ("memory_free_bytes", "available memory", lambda each: each.memory_free_mb * _MEBIBYTE),
        ("disk_free_bytes", "free disk space", lambda each: each.disk_free_mb * _MEBIBYTE),
        ("temperature_celsius", "temperature", lambda each: each.temperature),
    )
    for name, meaning, read in readings:
        values = {slave: read(each) for slave, each in vitals.items()}
        yield _gauges(f"slave_{name}", f"A connected slave's {meaning}.", "slave", values)


def _of_master(status: FarmStatus) -> Iterable[Metric]:
    poll = status.poll
    polled = poll.finished_at.timestamp() if poll and poll.finished_at else None
    yield _gauge("master_up", "1 while a master is in charge.", status.master_running)
    yield _gauge("paused", "1 while the farm is paused.", bool(status.paused))
    yield _gauge("disk_free_bytes", "Free space in the farm's home.", status.disk_free_mb * _MEBIBYTE)
    yield _gauge("poll_timestamp_seconds", "When the last poll ended.", polled)
    yield _gauge("poll_failed", "1 when the last poll failed.", bool(poll and poll.error))
    yield _gauge("poll_interval_seconds", "The time between polls.", status.poll_interval)


def _of_audit(audit: LastAudit | None) -> Iterable[Metric]:
    """Before the first audit there are no samples, since a zero would be an all-clear."""
    counts = audit.advisories if audit else {}
    yield _gauges("advisories", "Advisories that applied at the last audit.", "action", counts)
    yield _gauge("audit_timestamp_seconds", "When the last audit ended.", audit.finished if audit else None)


def metrics(context: RequestContext) -> Response:
    with context.farm.database.connect() as connection:
        status = farm_status(connection, context.farm.settings)
        last_build, downloads = last_build_at(connection), all_downloads(connection)
        audit = last_audit(connection)
    families = [
        *_of_master(status),
        *_of_queue(status),
        *_of_slaves(status.slaves),
        *_of_audit(audit),
        _gauge(
            "build_timeout_seconds", "The time that a build may take.", context.farm.settings.build_timeout
        ),
        _gauge(
            "build_timestamp_seconds", "When a build last ended.", last_build.timestamp() if last_build else 0
        ),
        CounterMetricFamily("wheelfarm_downloads", "Downloads of the farm's wheels.", downloads),
    ]
    return Response(generate_latest(_Snapshot(families)), media_type="text/plain; version=0.0.4")
