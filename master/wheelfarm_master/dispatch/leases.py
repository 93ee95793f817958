"""The running attempts: feeding each one's intake in the pool, and giving up on the silent ones."""

import asyncio
import errno
import logging
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

from wheelfarm_common.model.errors import MachineError, ProtocolError
from wheelfarm_common.protocol.messages import MasterMessage, Refusal, Superseded
from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.dispatch.batching import light_steps, take_batch
from wheelfarm_master.dispatch.intake import Close, Intake, Lose, Step
from wheelfarm_master.dispatch.sessions import Lease, QueuedStep, Session
from wheelfarm_master.farm import Farm
from wheelfarm_master.queue.claims import Claim
from wheelfarm_master.storage.s3 import StorageAwayError

log = logging.getLogger(__name__)

_THREADS = 8
# While one batch is taken in, the slaves of the last can be given their next jobs.
_BATCH_SIZE = 24
_RETRY_SECONDS = 0.5
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.EACCES, errno.EMFILE)


class Leases:
    def __init__(
        self, farm: Farm, reply: Callable[[Session, MasterMessage], object], on_end: Callable[[Lease], None]
    ) -> None:
        self._farm = farm
        self._reply = reply
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._pool = ThreadPoolExecutor(_THREADS, "intake")
        self._closing = False
        self._gathered: list[Lease] = []
        self._batch_is_due = False
        self.running: dict[int, Lease] = {}
        self.disk_fault: tuple[float, str] | None = None
        """When the disk last refused a write, and how."""

    def open(self, claim: Claim, memory_mb: int = 0) -> Lease:
        if claim.attempt not in self.running:
            self.running[claim.attempt] = Lease(Intake(self._farm, claim, memory_mb))
        lease = self.running[claim.attempt]
        lease.intake.memory_mb = max(lease.intake.memory_mb, memory_mb)
        return lease

    def post(self, lease: Lease, step: Step, sender: Session | None = None) -> None:
        """Queue a step. Its answer goes to the sender, or else to whoever holds the lease."""
        lease.inbox.append((sender or lease.holder, step))
        if not lease.draining:
            lease.draining = True
            self._gather(lease)

    def interrupt(self, lease: Lease, step: Step) -> None:
        """Queue a step in place of all that are waiting."""
        lease.inbox.clear()
        self.post(lease, step)

    def expire(self, silent_since: float) -> None:
        for lease in list(self.running.values()):
            if lease.heard < silent_since:
                self.interrupt(lease, Lose(f"{lease.intake.claim.slave} fell silent"))

    def close_ended(self, attempts: Collection[int]) -> None:
        for attempt in attempts:
            if lease := self.running.get(attempt):
                self.interrupt(lease, Close())

    def shut_down(self) -> None:
        """Let the steps in hand finish. The attempts stay running, for the next master."""
        self._closing = True
        self._pool.shutdown(cancel_futures=True)
        for lease in self.running.values():
            lease.intake.close(keep_uploads=True)

    def _gather(self, lease: Lease) -> None:
        """Light steps wait for the next batch, which begins as soon as none is under way."""
        if not light_steps(lease.intake, [lease.inbox[0][1]]):
            self._start_draining(lease)
            return
        self._gathered.append(lease)
        if not self._batch_is_due:
            self._batch_is_due = True
            self._loop.call_soon(self._begin_batch)

    def _begin_batch(self) -> None:
        gathered, self._gathered = self._gathered[:_BATCH_SIZE], self._gathered[_BATCH_SIZE:]
        shares: dict[Lease, list[QueuedStep]] = {}
        for lease in gathered:
            count = light_steps(lease.intake, [step for _, step in lease.inbox])
            if count and len(gathered) > 1:
                shares[lease] = [lease.inbox.popleft() for _ in range(count)]
            else:
                self._start_draining(lease)
        self._batch_is_due = bool(shares or self._gathered) and not self._closing
        if self._batch_is_due:
            self._pool.submit(self._take_batch, shares)

    def _take_batch(self, shares: dict[Lease, list[QueuedStep]]) -> None:
        """In a pool thread."""
        steps = [(lease.intake, step) for lease, queued in shares.items() for _, step in queued]
        try:
            answers = take_batch(self._farm, steps)
        except Exception:
            # The attempt that caused it meets it again alone, where it is dealt with.
            answers = None
        self._loop.call_soon_threadsafe(self._end_batch, shares, answers)

    def _end_batch(self, shares: dict[Lease, list[QueuedStep]], answers: list[MasterMessage] | None) -> None:
        if answers is None:
            for lease, queued in shares.items():
                lease.inbox.extendleft(reversed(queued))
                self._start_draining(lease)
        else:
            senders = [sender for queued in shares.values() for sender, _ in queued]
            for sender, answer in zip(senders, answers, strict=True):
                if sender:
                    self._reply(sender, answer)
            for lease in shares:
                self._drained(lease, 0)
        self._begin_batch()

    def _start_draining(self, lease: Lease) -> None:
        if not self._closing:
            self._pool.submit(self._drain, lease)

    def _drain(self, lease: Lease) -> None:
        """In a pool thread: take steps until the inbox is empty, or one has to wait."""
        pause = 0.0
        while not (lease.intake.ended or self._closing or pause):
            try:
                sender, step = lease.inbox.popleft()
            except IndexError:
                break
            if not self._take(lease, sender, step):
                lease.inbox.appendleft((sender, step))
                pause = _RETRY_SECONDS
        self._loop.call_soon_threadsafe(self._drained, lease, pause)

    def _take(self, lease: Lease, sender: Session | None, step: Step) -> bool:
        """False when the farm itself is in trouble, and the same step must be taken later."""
        answer: MasterMessage | None = None
        try:
            answer = lease.intake.take(step)
        except (*OUTAGES, StorageAwayError):
            return False
        except ProtocolError as error:
            answer = Refusal(str(error))
            lease.inbox.appendleft((None, Lose(f"its slave broke the protocol ({error})")))
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
                self.disk_fault = (time.monotonic(), error.strerror or "")
                return False
            if isinstance(step, Lose) or isinstance(error, MachineError):
                log.error("Can't go on with attempt %d yet: %s", lease.attempt, error)
                return False
            log.exception("Attempt %d failed in the master", lease.attempt)
            lease.inbox.appendleft((sender, Lose(f"the master could not take its result in ({error})")))
        if answer and sender:
            self._loop.call_soon_threadsafe(self._reply, sender, answer)
        return True

    def _drained(self, lease: Lease, pause: float) -> None:
        if lease.intake.ended:
            del self.running[lease.attempt]
            # A slave that connected again meanwhile has missed the answer that ended the attempt.
            for sender in {sender for sender, _ in lease.inbox if sender}:
                self._reply(sender, Superseded(lease.attempt))
            self._on_end(lease)
        elif pause:
            self._loop.call_later(pause, self._start_draining, lease)
        elif lease.inbox:
            self._gather(lease)
        else:
            lease.draining = False
