"""Slaves' connections: greeting them, checking each message's sender, and passing the message on."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any

from wheelfarm_common.model.errors import ProtocolError
from wheelfarm_common.protocol import messages
from wheelfarm_common.protocol.messages import Refusal, VersionMismatchError
from wheelfarm_master.dispatch.channel import Channel, Envelope
from wheelfarm_master.dispatch.database_pool import DatabasePool
from wheelfarm_master.dispatch.intake import Lose, Resume
from wheelfarm_master.dispatch.leases import Leases
from wheelfarm_master.dispatch.packs import Packs
from wheelfarm_master.dispatch.sessions import MAX_UNANSWERED, Lease, Session, offered_targets
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.reading import answer_wheel_request
from wheelfarm_master.queue.claims import Capacity, Claim, running_claims
from wheelfarm_master.queue.slaves import Enrolment, Presence, join_pool, master_keys
from wheelfarm_master.storage.s3 import StorageAwayError

log = logging.getLogger(__name__)

_REVOKED = Refusal("This slave's key was revoked. Enroll it again with `wheelfarm enroll`.", final=True)
_REPLACED = Refusal(
    "Another process has connected with this key. Enroll each apart, or use --pool.", final=True
)


class Connections:
    def __init__(
        self,
        farm: Farm,
        database: DatabasePool,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
        on_end: Callable[[Lease], None],
    ) -> None:
        self._farm = farm
        self._database = database
        self._spawn = spawn
        self._packs = Packs(farm.settings, database)
        self._routes: dict[bytes, Session] = {}
        self.roster: dict[str, Enrolment] = {}
        self.sessions: dict[str, Session] = {}
        self.unrecorded: dict[str, Presence] = {}
        """What the database has yet to learn about each slave."""
        self.assign_due = asyncio.Event()
        """Set when a slave may have room for a job."""
        self.sweep_due = asyncio.Event()
        """Set when the database should hear of something, or be asked, without delay."""
        self.channel = Channel(master_keys(farm.settings.home), self.admits, self._open)
        self.leases = Leases(farm, self.send, on_end)

    def admits(self, key: str) -> bool:
        return key in self.roster and not self.roster[key].revoked

    def takes_jobs(self, session: Session) -> bool:
        return self.admits(session.key) and self.roster[session.key].gives_jobs_to(session.name)

    def adopt_roster(self, roster: dict[str, Enrolment]) -> None:
        self.roster = roster
        for session in list(self.sessions.values()):
            if not self.admits(session.key):
                self.send(session, _REVOKED)
                for lease in session.leases.values():
                    self.leases.interrupt(lease, messages.HandBack(lease.attempt, "its slave was revoked"))

    def send(self, session: Session, message: messages.MasterMessage) -> bool:
        """False when the session has ended. A refusal ends it, and so does a message that can't go."""
        if session.closed:
            return False
        sent = self.channel.send(session.route, message)
        if isinstance(message, Refusal):
            self.close(session, message.cause)
        elif not sent:
            self.close(session, "its connection has gone")
        return sent

    def close(self, session: Session, why: str) -> None:
        """Its leases run on, since the slave may come back with them."""
        if not session.closed:
            session.closed = True
            del self._routes[session.route], self.sessions[session.name]
            self.unrecorded[session.name] = session.presence
            self.sweep_due.set()
            log.info("%s disconnected: %s", session.name, why)

    def _open(self, envelope: Envelope) -> None:
        session = self._routes.get(envelope.route)
        if session and session.key != envelope.key:
            self.close(session, "another peer has its route")
            session = None
        try:
            if not self.admits(envelope.key):
                self.channel.send(envelope.route, _REVOKED)
            elif session:
                session.heard = time.monotonic()
                self._pass_on(session, messages.parse_slave_message(envelope.frames))
            else:
                self._greet(envelope, messages.parse_slave_message(envelope.frames))
        except ProtocolError as error:
            refusal = Refusal(str(error), final=isinstance(error, VersionMismatchError))
            if refusal.final:
                log.warning("%s: %s", self.roster[envelope.key].name, error)
                self._spawn(self._take_back_jobs(self.roster[envelope.key].name))
            if session:
                self.send(session, refusal)
            else:
                self.channel.send(envelope.route, refusal)

    async def _take_back_jobs(self, slave: str) -> None:
        """A slave with another protocol can't report on what it was given before an upgrade."""
        claims = await self._database.query(lambda connection: running_claims(connection, slave=slave))
        for attempt, (claim, _) in claims.items():
            lease = self.leases.open(claim, claim.job.min_memory_mb)
            self.leases.interrupt(lease, messages.HandBack(attempt, "its slave speaks another protocol"))

    def _greet(self, envelope: Envelope, hello: messages.SlaveMessage) -> None:
        if not isinstance(hello, messages.Hello):
            raise ProtocolError("A connection starts with a hello")
        name = self.roster[envelope.key].name_of(hello.instance)
        if earlier := self.sessions.get(name):
            same_process = earlier.hello.instance == hello.instance
            self.send(earlier, Refusal("It has connected again") if same_process else _REPLACED)
        capacity = Capacity(offered_targets(hello, self._farm.settings), hello.memory_mb)
        session = Session(envelope.route, envelope.key, name, hello, capacity, hello.vitals)
        self._routes[session.route] = self.sessions[name] = session
        self._spawn(self._welcome(session))

    async def _welcome(self, session: Session) -> None:
        """Settle which attempts the slave still has, since either side may have restarted."""
        claims = await self._database.with_retries(lambda: self._claims_of(session))
        if not self.send(session, messages.Welcome(session.name, self._farm.settings.lease)):
            return
        for attempt, (claim, instance) in claims.items():
            lease = self.leases.open(claim, max(session.share_mb, claim.job.min_memory_mb))
            lease.holder = None
            if attempt in session.hello.attempts:
                lease.hand_to(session)
                self.leases.post(lease, Resume())
            elif instance == session.hello.instance:
                self.leases.post(lease, messages.HandBack(attempt, "it never reached its slave"))
            else:
                self.leases.post(lease, Lose(f"{session.name} restarted"))
        for attempt in set(session.hello.attempts) - claims.keys():
            self.send(session, messages.Superseded(attempt))
        session.welcomed = True
        self.unrecorded[session.name] = session.presence
        self.assign_due.set()
        self.sweep_due.set()
        log.info("%s connected, for %s", session.name, ", ".join(session.capacity.targets) or "no target")

    def _claims_of(self, session: Session) -> dict[int, tuple[Claim, str]]:
        """In an outage a slave keeps calling anew, and its old calls must not pile up."""
        if session.closed:
            return {}
        enrolment = self.roster.get(session.key)
        with self._farm.database.begin() as connection:
            if enrolment and enrolment.is_pool:
                join_pool(connection, enrolment.name, session.name)
            return running_claims(connection, slave=session.name)

    def _pass_on(self, session: Session, message: messages.SlaveMessage) -> None:
        if isinstance(message, messages.Heartbeat):
            self._note_vitals(session, message.vitals)
        elif isinstance(message, messages.Goodbye):
            self.close(session, "it has stopped")
        elif isinstance(message, messages.Hello) or not session.welcomed:
            raise ProtocolError("A connection has one hello, and the rest waits for its welcome")
        elif isinstance(message, messages.Question):
            session.open_requests += 1
            if session.open_requests > MAX_UNANSWERED + session.hello.slots:
                raise ProtocolError("Too many questions came without waiting for an answer")
            self._spawn(self._answer(session, message))
        elif lease := session.leases.get(message.attempt):
            # Progress has no answer to wait for, so it can't be paced. The next one will do as well.
            if isinstance(message, messages.Progress) and len(lease.inbox) > MAX_UNANSWERED // 2:
                return
            lease.check_pace()
            self.leases.post(lease, message, session)
        else:
            self.send(session, messages.Superseded(message.attempt))

    def _note_vitals(self, session: Session, vitals: messages.Vitals) -> None:
        if vitals.paused != session.vitals.paused:
            log.warning("%s %s", session.name, f"is paused: {vitals.paused}" if vitals.paused else "goes on")
        if (vitals.paused, vitals.paused_targets) != (session.vitals.paused, session.vitals.paused_targets):
            self.assign_due.set()
            self.sweep_due.set()
        session.vitals = vitals
        self.unrecorded[session.name] = session.presence
        self.send(session, messages.Pulse())

    async def _look_up(self, session: Session, question: messages.Question) -> messages.Answer:
        """The slave waits while the bucket is away, since an empty answer would fail its build."""
        if isinstance(question, messages.FindPacks):
            return await self._packs.answer(question)
        while not session.closed:
            with contextlib.suppress(StorageAwayError):
                return await self._database.with_retries(
                    lambda: answer_wheel_request(
                        self._farm.database,
                        self._farm.files,
                        self._farm.settings,
                        question,
                        self._packs.files,
                    )
                )
            await asyncio.sleep(1)
        return messages.WheelData(question.request)

    async def _answer(self, session: Session, question: messages.Question) -> None:
        try:
            self.send(session, await self._look_up(session, question))
        except OSError as error:
            log.error("Can't read a stored wheel: %s", error)
            self.send(session, messages.WheelData(question.request))
        session.open_requests -= 1
