"""The slaves: what each offers, what it is building, and how its machine is."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, Row, text

from wheelfarm_common.messages import Vitals
from wheelfarm_common.records import from_json
from wheelfarm_master.reports.jobs import JobLine, running_jobs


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


@dataclass(frozen=True)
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
    vitals: Vitals | None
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


def slave_reports(connection: Connection, master_running: bool) -> tuple[SlaveReport, ...]:
    """Every slave that is not revoked, by name."""
    running: dict[str | None, list[JobLine]] = defaultdict(list)
    for job in running_jobs(connection):
        running[job.slave].append(job)
    reports = []
    for row in connection.execute(text("SELECT * FROM slaves WHERE NOT revoked ORDER BY name")):
        # A master that was killed leaves its slaves marked as connected.
        connected = row.connected and master_running
        vitals = from_json(Vitals, row.vitals) if connected and row.vitals else None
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
