"""The attempts that a slave holds until the master has answered their result, and pauses after a fault."""

import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from wheelfarm_common.model.builds import BuildReport, Diagnosis
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.protocol import messages
from wheelfarm_common.protocol.enrolment import SlaveConfig
from wheelfarm_slave.service.delivery import Delivery
from wheelfarm_slave.service.folders import AttemptFolder, WorkFolder
from wheelfarm_slave.service.workers import PREFETCH, Worker, WorkerPool

_SLAVE_SECONDS = 15
# Finding out that an archive is still away takes a slot from the other targets, and can take long.
_TARGET_SECONDS = 60


class Pauses:
    def __init__(self) -> None:
        self._faults: dict[str | None, tuple[float, str]] = {}

    def begin(self, cause: str, target: str | None) -> None:
        self._faults[target] = (time.monotonic() + (_TARGET_SECONDS if target else _SLAVE_SECONDS), cause)

    @property
    def of_slave(self) -> str | None:
        """The cause, while the pause lasts."""
        return self._current().get(None)

    @property
    def of_targets(self) -> dict[str, str]:
        return {target: cause for target, cause in self._current().items() if target}

    def _current(self) -> dict[str | None, str]:
        now = time.monotonic()
        return {target: cause for target, (until, cause) in self._faults.items() if now < until}


log = logging.getLogger(__name__)

# A build enforces its own timeout, which leaves out the making of roots. This ends a worker that hangs.
_OVERTIME_SECONDS = 4 * 3600


@dataclass
class Held:
    attempt: int
    folder: AttemptFolder
    unstarted: messages.Assign | None = None
    ending: messages.Finish | messages.HandBack | None = None
    delivery: Delivery = field(init=False)

    def __post_init__(self) -> None:
        self.restart_delivery()

    def restart_delivery(self) -> None:
        self.delivery = Delivery(self.attempt, self.folder.log, self.folder.output)


class Attempts:
    def __init__(
        self, config: SlaveConfig, cache: Path, memory_mb: int, send: Callable[[messages.SlaveMessage], None]
    ) -> None:
        self._config = config
        self._cache = cache
        self._memory_mb = memory_mb
        self._send = send
        self._work = WorkFolder(cache, config.public_key, is_shared=config.pool)
        self._pool = WorkerPool(config, cache)
        self.pauses = Pauses()
        self.workers: list[Worker] = []
        self.held = {
            end.attempt: Held(end.attempt, folder, ending=end) for folder, end in self._work.recover()
        }

    def obey(self, message: messages.MasterMessage) -> None:
        held = self.held.get(getattr(message, "attempt", PREFETCH))
        match message:
            case messages.Welcome():
                self._resume()
            case messages.Assign() if not held:
                self._take(message)
            case messages.Upcoming():
                self._fetch_ahead(messages.Assign(PREFETCH, message.task, self._memory_mb))
            case messages.LogStored() if held:
                held.delivery.log.acknowledge(message.offset)
            case messages.WheelStored() if held and message.sha256 in held.delivery.wheels:
                held.delivery.wheels[message.sha256].acknowledge(message.offset)
            case messages.Accepted() | messages.Superseded() if held:
                if isinstance(message, messages.Superseded):
                    log.info("The master no longer wants attempt %d", held.attempt)
                self._forget(held)
            case messages.FoundWheels() | messages.FoundPacks() | messages.WheelData():
                for worker in self.workers:
                    if worker.question and worker.question.request == message.request:
                        worker.question = None
                        worker.tell(message)

    def hear(self, worker: Worker) -> None:
        message = worker.hear()
        held = self.held.get(worker.assign.attempt)
        if isinstance(message, messages.Question):
            worker.question = message
            self._send(message)
        elif held is None or held.ending:
            return
        elif isinstance(message, messages.Progress):
            log.info("Attempt %d: %s", held.attempt, message.stage)
            self._send(message)
        elif isinstance(message, messages.Finish):
            log.info("Attempt %d: %s", held.attempt, message.report.state)
            held.ending = message
        elif isinstance(message, messages.HandBack):
            held.ending = self._blame_machine(held.attempt, message.cause, message.target)

    def advance(self) -> None:
        """Reap workers, and start those that there is memory for."""
        self._pool.close_spares(time.monotonic())
        for worker in list(self.workers):
            if time.monotonic() - worker.started > worker.assign.order.limits.timeout + _OVERTIME_SECONDS:
                worker.stop()
            if (status := worker.exit_status()) is not None and worker.has_hung_up:
                self._reap(worker, status)
        for held in self.held.values():
            if held.unstarted and not held.ending:
                busy = sum(each.assign.memory_mb for each in self.workers if self._is_building(each))
                if busy and busy + held.unstarted.memory_mb > self._memory_mb:
                    break
                self._start(held, held.unstarted)

    def deliver(self) -> None:
        for held in self.held.values():
            try:
                for message in held.delivery.due(held.ending):
                    self._send(message)
            except OSError as error:
                self._stop_worker(held)
                held.ending = messages.HandBack(held.attempt, f"its files have gone ({error.strerror})")
                held.restart_delivery()

    def hand_back(self, cause: str) -> None:
        """Stop all builds. Results that are ready are still delivered."""
        for worker in self.workers:
            worker.stop()
        for held in self.held.values():
            held.ending = held.ending or messages.HandBack(held.attempt, cause)

    def close(self) -> None:
        """Only undelivered results stay on disk."""
        for worker in self.workers:
            self._pool.release(worker)
            if worker.assign.attempt not in self.held:
                self._work.discard(worker.folder)
        self._pool.close_spares()
        for held in self.held.values():
            if not isinstance(held.ending, messages.Finish):
                self._work.discard(held.folder)
        self._work.close()

    def _resume(self) -> None:
        for held in self.held.values():
            held.restart_delivery()
        for worker in self.workers:
            if worker.question:
                self._send(worker.question)

    def _take(self, assign: messages.Assign) -> None:
        order = assign.order
        log.info("Attempt %d: %s %s for %s", assign.attempt, order.project, order.version, order.target.name)
        try:
            held = self.held[assign.attempt] = Held(assign.attempt, self._work.new(), assign)
        except OSError as error:
            self._send(
                self._blame_machine(assign.attempt, f"Can't write to {self._cache}: {error.strerror}.")
            )
        else:
            held.delivery.log.acknowledge(0)

    def _start(self, held: Held, assign: messages.Assign) -> None:
        held.unstarted = None
        try:
            self.workers.append(self._pool.start(held.folder, assign))
        except OSError as error:
            held.ending = self._blame_machine(held.attempt, f"Can't start a build: {error}.")

    def _fetch_ahead(self, assign: messages.Assign) -> None:
        if all(worker.assign.attempt != PREFETCH for worker in self.workers):
            with contextlib.suppress(OSError):
                self.workers.append(self._pool.start(self._work.new(), assign))

    def _blame_machine(self, attempt: int, cause: str, target: str | None = None) -> messages.HandBack:
        log.error("Paused%s: %s", f" for {target}" if target else "", cause)
        self.pauses.begin(cause, target)
        return messages.HandBack(attempt, cause, fault=True, target=target)

    def _is_building(self, worker: Worker) -> bool:
        held = self.held.get(worker.assign.attempt)
        return held is not None and held.ending is None

    def _reap(self, worker: Worker, status: int) -> None:
        self.workers.remove(worker)
        self._pool.release(worker)
        held = self.held.get(worker.assign.attempt)
        if held is None:
            self._work.discard(worker.folder)
        elif held.ending is None:
            summary = f"The build's process on {self._config.name} ended with status {status} and no result."
            log.error("Attempt %d: %s", held.attempt, summary)
            diagnosis = Diagnosis(Reason.LOST, summary, "Read that slave's journal, then requeue.")
            size = held.folder.log.stat().st_size if held.folder.log.exists() else 0
            held.ending = messages.Finish(held.attempt, BuildReport(State.FAILED, diagnosis=diagnosis), size)

    def _stop_worker(self, held: Held) -> bool:
        """False when the attempt has no worker."""
        workers = [worker for worker in self.workers if worker.assign.attempt == held.attempt]
        # One that has sent its result ends by itself, and its process can then take the next task.
        if not isinstance(held.ending, messages.Finish):
            for worker in workers:
                worker.stop()
        return bool(workers)

    def _forget(self, held: Held) -> None:
        del self.held[held.attempt]
        if not self._stop_worker(held):
            self._work.discard(held.folder)
