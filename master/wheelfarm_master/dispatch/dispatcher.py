"""The master's loop: pushing jobs to slaves with room, and keeping memory and database in step."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable, Collection, Coroutine, Sequence
from typing import Any

from sqlalchemy import Connection

from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import State
from wheelfarm_common.protocol import messages
from wheelfarm_common.system.host import free_disk_mb
from wheelfarm_master.db.notifications import Channel, Listener
from wheelfarm_master.db.state import write_state
from wheelfarm_master.dispatch.assignments import Assigner, Assignment, FreeSlot
from wheelfarm_master.dispatch.connections import Connections
from wheelfarm_master.dispatch.database_pool import DatabasePool
from wheelfarm_master.dispatch.needs import NeedResolver
from wheelfarm_master.dispatch.sessions import Lease, Session
from wheelfarm_master.dispatch.spool import clear_spool
from wheelfarm_master.farm import Farm
from wheelfarm_master.queue.claims import Claim, Job, running_attempts, running_claims
from wheelfarm_master.queue.job_types import Priority
from wheelfarm_master.queue.jobs import fold_counts
from wheelfarm_master.queue.requests import stop_replaced_jobs
from wheelfarm_master.queue.slave_health import FailureRuns, readmit_slaves, set_aside
from wheelfarm_master.queue.slaves import Enrolment, Presence, mark_all_absent, read_roster, record_presence
from wheelfarm_master.queue.waiting import WaitingJob, jobs_with_pending_needs, wake_waiting_jobs

log = logging.getLogger(__name__)


@frozen
class DatabaseState:
    """What the database says, where the loop's memory may be behind it."""

    roster: dict[str, Enrolment]
    ended: set[int]
    unknown: list[Claim]
    waiting: list[WaitingJob]
    """The jobs whose build requirements have yet to be queued."""


def sync_with_database(
    connection: Connection, known: set[int], seen: Sequence[Presence], suspects: dict[str, list[Job]]
) -> DatabaseState:
    record_presence(connection, seen)
    for name, failures in suspects.items():
        if set_aside(connection, name, failures):
            log.warning("%s is set aside: it has failed %d projects in a row", name, len(failures))
    stop_replaced_jobs(connection)
    wake_waiting_jobs(connection)
    fold_counts(connection)
    for name in readmit_slaves(connection):
        log.info("%s takes jobs again: what it failed fails elsewhere too", name)
    running = running_attempts(connection)
    unknown = running_claims(connection, attempt_ids=list(running - known)) if running - known else {}
    claims = [claim for claim, _ in unknown.values()]
    return DatabaseState(
        read_roster(connection), known - running, claims, jobs_with_pending_needs(connection)
    )


class Dispatcher:
    def __init__(
        self,
        farm: Farm,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
        only_targets: Callable[[], Collection[str]] | None = None,
    ) -> None:
        self._only_targets = only_targets
        self._farm = farm
        self._spawn = spawn
        self._database = DatabasePool(farm.database)
        self._connections = Connections(farm, self._database, self._spawn, self._attempt_ended)
        self._assigner = Assigner(farm.database, farm.settings)
        self._needs = NeedResolver(farm.database, farm.files, farm.settings, self._connections.sweep_due.set)
        self._failures = FailureRuns()
        self._suspects: dict[str, list[Job]] = {}
        self._paused: str | None = None
        self._awake_since = time.monotonic()

    async def start(self, listen: Address) -> Address:
        await self._database.query(self._reset_presence)
        await self._reconcile()
        clear_spool(self._farm.files.spool, self._connections.leases.running)
        bound = self._connections.channel.bind(listen)
        for work in (self._assign, self._sweep, self._watch):
            self._spawn(work())
        return bound

    def shut_down(self) -> None:
        self._connections.leases.shut_down()
        self._database.shut_down()
        self._connections.channel.close()

    @staticmethod
    def _reset_presence(connection: Connection) -> None:
        mark_all_absent(connection)
        write_state(connection, "paused", None)

    async def _watch(self) -> None:
        loop = asyncio.get_running_loop()
        events = {Channel.QUEUE: self._connections.assign_due, Channel.CONTROL: self._connections.sweep_due}
        with Listener(
            self._farm.database,
            list(events),
            lambda channel, _: loop.call_soon_threadsafe(events[channel].set),
        ):
            await asyncio.Future()

    async def _assign(self) -> None:
        connections = self._connections
        while True:
            await connections.assign_due.wait()
            connections.assign_due.clear()
            reserved = self._needs.reserved_slaves
            idle = [
                each
                for each in connections.sessions.values()
                if each.has_room and self._takes_jobs(each) and each.name not in reserved
            ]
            if self._paused or not idle:
                continue
            idle.sort(key=lambda session: (len(session.leases), -session.hello.memory_mb))
            filled = await self._database.with_retries(
                functools.partial(self._assigner.fill, list(map(self._free_slot, idle)))
            )
            for session, assignment in zip(idle, filled, strict=True):
                if assignment:
                    self._hand_over(session, assignment)
                    connections.assign_due.set()

    def _free_slot(self, session: Session) -> FreeSlot:
        return session.free_slot(self._only_targets() if self._only_targets else self._farm.settings.targets)

    def _hand_over(self, session: Session, assignment: Assignment) -> None:
        claim, memory_mb = assignment.claim, max(session.share_mb, assignment.min_memory_mb)
        lease = self._connections.leases.open(claim, memory_mb)
        lease.hand_to(session)
        session.has_hint = False
        if self._connections.send(session, messages.Assign(claim.attempt, assignment.task, memory_mb)):
            log.info("%s takes %s (%s)", session.name, _title(claim.job), assignment.task.kind)
        else:
            self._connections.leases.post(
                lease, messages.HandBack(claim.attempt, "it never reached its slave")
            )

    def _attempt_ended(self, lease: Lease) -> None:
        claim, transition = lease.intake.claim, lease.intake.transition
        if session := self._connections.sessions.get(claim.slave):
            session.leases.pop(claim.attempt, None)
        self._connections.assign_due.set()
        if transition is None:
            return
        reason = f" ({transition.diagnosis.reason})" if transition.diagnosis else ""
        log.info("%s: %s%s on %s", _title(claim.job), transition.outcome, reason, claim.slave)
        if transition.state is State.WAITING:
            self._needs.reserve_slave(claim)
        may_be_needed = claim.job.standing.priority is Priority.REQUIREMENT or claim.job.companions
        if transition.state is State.WAITING or may_be_needed:
            self._connections.sweep_due.set()
        self._failures.note(claim, transition)

    def _takes_jobs(self, session: Session) -> bool:
        return self._connections.takes_jobs(session) and session.name not in self._suspects

    def _others_can_build(self, slave: str, jobs: Sequence[Job]) -> bool:
        others = [each for each in self._connections.sessions.values() if each.name != slave]
        offered = {name for each in others if self._takes_jobs(each) for name in each.capacity.targets}
        return all(job.target in offered for job in jobs)

    async def _sweep(self) -> None:
        lease = self._farm.settings.lease
        period = min(1, lease / 10)
        while True:
            began = time.monotonic()
            # Not wait_for, which in Python 3.11 can swallow the cancel that stops the master.
            alarm = asyncio.get_running_loop().call_later(period, self._connections.sweep_due.set)
            await self._connections.sweep_due.wait()
            alarm.cancel()
            self._connections.sweep_due.clear()
            await self._reconcile()
            await self._check_storage()
            await self._hint_next_job()
            # After an outage of its own, the master gives every slave one full lease to be heard.
            now = time.monotonic()
            if now - began > period + lease / 2:
                self._awake_since = now
            if now - lease > max(self._awake_since, self._database.last_outage):
                self._expire(now - lease)
            self._connections.assign_due.set()
            await asyncio.sleep(0.05)

    async def _reconcile(self) -> None:
        connections = self._connections
        known, seen = set(connections.leases.running), list(connections.unrecorded.values())
        connections.unrecorded.clear()
        runs = self._failures.suspicious().items()
        suspects = self._suspects = {name: run for name, run in runs if self._others_can_build(name, run)}
        began = time.monotonic()
        found = await self._database.query(
            lambda connection: sync_with_database(connection, known, seen, suspects)
        )
        for name in suspects:
            self._failures.forget(name)
        self._suspects = {}
        connections.adopt_roster(found.roster)
        connections.leases.close_ended(found.ended)
        self._needs.start(found.waiting, began)
        for claim in found.unknown:
            connections.leases.open(claim)

    def _expire(self, silent_since: float) -> None:
        self._connections.leases.expire(silent_since)
        for session in list(self._connections.sessions.values()):
            if session.heard < silent_since:
                self._connections.send(session, messages.Refusal("It was silent for a whole lease"))

    async def _check_storage(self) -> None:
        settings, fault = self._farm.settings, self._connections.leases.disk_fault
        paused = None
        if free_disk_mb(self._farm.files.spool) < settings.min_free_mb:
            paused = (
                f"the master's disk has under {settings.min_free_mb} MiB free; make room in {settings.home}"
            )
        elif fault and fault[0] > time.monotonic() - 2:
            paused = f"the master can't write to its disk ({fault[1]}); make room in {settings.home}"
        elif outage := self._farm.files.outage:
            paused = f"the master {outage}"
        if paused != self._paused:
            self._paused = paused
            log.warning("The farm %s", f"is paused: {paused}" if paused else "goes on")
            await self._database.query(lambda connection: write_state(connection, "paused", paused))

    async def _hint_next_job(self) -> None:
        """Tell the slave that has been busy the longest what it is likely to build next."""
        connections, a_while_ago = self._connections, time.monotonic() - 0.5
        busy = [each for each in connections.sessions.values() if each.leases and not each.has_room]
        started = {each: min(lease.since for lease in each.leases.values()) for each in busy}
        session = min(filter(connections.takes_jobs, busy), key=started.__getitem__, default=None)
        if session and not session.has_hint and started[session] < a_while_ago:
            task = await self._database.with_retries(
                lambda: self._assigner.peek(self._free_slot(session).capacity)
            )
            session.has_hint = task is not None and connections.send(session, messages.Upcoming(task))


def _title(job: Job) -> str:
    return f"{job.project or 'an own source'} {job.version or '(metadata)'} for {job.target}"
