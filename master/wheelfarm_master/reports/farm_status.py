"""The whole farm and its slaves at one moment. Nothing here scans the jobs, so it is always quick."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from sqlalchemy import (
    BigInteger,
    Connection,
    Row,
    bindparam,
    cast,
    func,
    select,
)

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.system.host import free_disk_mb
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db import tables
from wheelfarm_master.db.leadership import master_is_running
from wheelfarm_master.db.state import read_state
from wheelfarm_master.index.stored_wheels import damaged_filenames
from wheelfarm_master.reports.activity import MINUTE, Period, periods
from wheelfarm_master.reports.job_lists import JobLine, running_jobs

if TYPE_CHECKING:
    from wheelfarm_common.protocol.messages import Vitals


class SlaveState(StrEnum):
    BUILDING = "building"
    IDLE = "idle"
    DRAINING = "draining"
    PAUSED = "paused"
    SET_ASIDE = "set-aside"
    OFFLINE = "offline"

    @property
    def takes_jobs(self) -> bool:
        return self in (SlaveState.BUILDING, SlaveState.IDLE)


@frozen
class SlaveReport:
    name: str
    state: SlaveState
    why: str | None
    """Why it is paused or set aside."""
    connected: bool
    targets: tuple[str, ...]
    slots: int
    memory_mb: int
    seen_at: datetime | None
    vitals: "Vitals | None"
    """None while it is not connected: old readings would mislead."""
    jobs: tuple[JobLine, ...]

    @property
    def paused_targets(self) -> dict[str, str]:
        causes = self.vitals.paused_targets if self.vitals else {}
        return {target: causes[target] for target in self.targets if target in causes}

    def takes_jobs_for(self, target: str) -> bool:
        return self.state.takes_jobs and target in self.targets and target not in self.paused_targets


def _state(row: Row[Any], connected: bool, paused: str | None, busy: bool) -> SlaveState:
    if row.set_aside is not None:
        return SlaveState.SET_ASIDE
    if not connected:
        return SlaveState.OFFLINE
    if paused:
        return SlaveState.PAUSED
    if row.draining:
        return SlaveState.DRAINING
    return SlaveState.BUILDING if busy else SlaveState.IDLE


def _vitals(stored: object) -> "Vitals":
    from wheelfarm_common.protocol.messages import Vitals  # Late, since it brings the whole protocol.

    return from_json(Vitals, stored)


def slave_reports(connection: Connection, master_running: bool) -> tuple[SlaveReport, ...]:
    """Every slave that is not revoked, by name."""
    running: dict[str | None, list[JobLine]] = defaultdict(list)
    for job in running_jobs(connection):
        running[job.slave].append(job)
    reports = []
    columns = tables.slaves.c
    # The members of a pool come and go, and one that has gone is not missed.
    is_shown = columns.pool.is_(None) | (columns.connected & master_running) | columns.name.in_(list(running))
    query = select(tables.slaves).where(~columns.revoked, ~columns.is_pool, is_shown).order_by(columns.name)
    for row in connection.execute(query):
        # A master that was killed leaves its slaves marked as connected.
        connected = row.connected and master_running
        vitals = _vitals(row.vitals) if connected and row.vitals else None
        paused = vitals.paused if vitals else None
        reports.append(
            SlaveReport(
                name=row.name,
                state=_state(row, connected, paused, bool(running[row.name])),
                why=row.set_aside or paused,
                connected=connected,
                targets=tuple(row.targets),
                slots=row.slots,
                memory_mb=row.memory_mb,
                seen_at=row.seen_at,
                vitals=vitals,
                jobs=tuple(running[row.name]),
            )
        )
    return tuple(reports)


@frozen
class JobCounts:
    """The newest job of each release and target."""

    by_target: dict[str, Counter[State]]
    by_reason: Counter[Reason]

    @property
    def by_state(self) -> Counter[State]:
        return sum(self.by_target.values(), Counter())


@frozen
class Poll:
    finished_at: datetime | None
    error: str | None
    done: int
    total: int

    @property
    def is_running(self) -> bool:
        return self.done < self.total


@frozen
class Stranded:
    """Queued jobs that no slave can take."""

    target: str
    jobs: int
    memory_mb: int | None = None
    """What the smallest of them needs, when memory is what the target's slaves lack."""
    features: tuple[str, ...] = ()
    """Always empty. Programs that read `status --json` may expect the key."""


@frozen
class FarmStatus:
    master_running: bool
    paused: str | None
    counts: JobCounts
    slaves: tuple[SlaveReport, ...]
    stranded: tuple[Stranded, ...]
    poll: Poll | None
    poll_interval: float
    last_hour: list[Period]
    """Minute by minute."""
    disk_free_mb: int
    damaged_wheels: tuple[str, ...] = ()


def job_counts(connection: Connection) -> JobCounts:
    columns = tables.job_counts.c
    kind, total = (columns.target, columns.state, columns.reason), func.sum(columns.jobs)
    query = (
        select(*kind, cast(total, BigInteger).label("jobs"))
        .group_by(*kind)
        .having(total > 0)
        .order_by(columns.target)
    )
    counts = JobCounts({}, Counter())
    for row in connection.execute(query):
        counts.by_target.setdefault(row.target, Counter())[State(row.state)] += row.jobs
        if row.reason:
            counts.by_reason[Reason(row.reason)] += row.jobs
    return counts


def _poll(connection: Connection) -> Poll | None:
    state = read_state(connection, "poll")
    if not state:
        return None
    finished = datetime.fromtimestamp(state["finished"], UTC) if state.get("finished") else None
    return Poll(finished, state.get("error"), state.get("done") or 0, state.get("total") or 0)


_LARGE_JOBS = (
    select(func.count().label("jobs"), func.min(tables.jobs.c.min_memory_mb).label("memory_mb"))
    .filter_by(state="queued", target=bindparam("target"))
    # The first condition is that of the index `jobs_large`.
    .where(tables.jobs.c.min_memory_mb > 0, tables.jobs.c.min_memory_mb > bindparam("memory_mb"))
)


def _stranded(
    connection: Connection, settings: Settings, counts: JobCounts, slaves: Sequence[SlaveReport]
) -> Iterator[Stranded]:
    for target, states in counts.by_target.items():
        if not (queued := states[State.QUEUED]):
            continue
        able = [slave for slave in slaves if slave.takes_jobs_for(target)]
        if not able or target not in settings.targets:
            yield Stranded(target, queued)
            continue
        largest = max(slave.memory_mb for slave in able)
        too_large = connection.execute(_LARGE_JOBS, {"target": target, "memory_mb": largest}).one()
        if too_large.jobs:
            yield Stranded(target, too_large.jobs, too_large.memory_mb)


def farm_status(connection: Connection, settings: Settings) -> FarmStatus:
    master_running = master_is_running(connection)
    counts = job_counts(connection)
    slaves = slave_reports(connection, master_running)
    return FarmStatus(
        master_running=master_running,
        paused=read_state(connection, "paused") if master_running else None,
        counts=counts,
        slaves=slaves,
        stranded=tuple(_stranded(connection, settings, counts, slaves)),
        poll=_poll(connection),
        poll_interval=settings.poll_interval,
        last_hour=periods(connection, MINUTE, 60),
        disk_free_mb=free_disk_mb(settings.home),
        damaged_wheels=tuple(damaged_filenames(connection)),
    )
