"""The slave's one loop, which waits on the link and on its workers, and reports on its machine."""

import os
import secrets
import signal
import time
from pathlib import Path

import zmq

from wheelfarm_common.protocol import messages
from wheelfarm_common.protocol.enrolment import SlaveConfig
from wheelfarm_common.protocol.messages import Vitals
from wheelfarm_common.system import host
from wheelfarm_common.system.host import free_disk_mb, memory_figure_mb
from wheelfarm_common.system.systemd import notify
from wheelfarm_slave.sandbox.machine import runnable_architectures
from wheelfarm_slave.service.held_attempts import Attempts
from wheelfarm_slave.service.link import Link

_THERMOMETER = Path("/sys/class/thermal/thermal_zone0/temp")


def _temperature() -> float | None:
    try:
        return int(_THERMOMETER.read_text()) / 1000
    except (OSError, ValueError):
        return None


def read_vitals(cache: Path, min_free_mb: int, paused: str | None, paused_targets: dict[str, str]) -> Vitals:
    free_mb = free_disk_mb(cache)
    if free_mb < min_free_mb:
        paused = f"The disk of {cache} has under {min_free_mb} MiB free. Make room."
    load, memory_mb = round(os.getloadavg()[0], 2), memory_figure_mb("MemAvailable")
    return Vitals(load, memory_mb, free_mb, _temperature(), paused, paused_targets)


_TICK_MILLISECONDS = 100
_PARTING_SECONDS = 3


class Slave:
    def __init__(self, config: SlaveConfig, cache: Path) -> None:
        self._config = config
        self._cache = cache
        self._instance = f"{os.uname().nodename[:40]}-{secrets.token_hex(4)}"
        """In a pool this ends the slave's name, so it says which machine that is."""
        self._architectures = runnable_architectures()
        self._memory_mb = config.memory_mb or host.build_memory_mb()
        self._link = Link(config, self._hello)
        self._attempts = Attempts(config, cache, self._memory_mb, self._link.send)
        self._stopping = False
        self._next_heartbeat = 0.0
        self._told_pauses = self._pauses

    def run(self) -> None:
        """Work until SIGINT or SIGTERM, then hand running jobs back at once."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._stop)
        notify("READY=1")
        try:
            while not self._stopping:
                self._turn()
            notify("STOPPING=1")
            deadline = time.monotonic() + _PARTING_SECONDS
            while time.monotonic() < deadline and self._has_loose_ends():
                self._turn()
            self._link.send(messages.Goodbye())
        finally:
            self._attempts.close()
            self._link.close()

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def _has_loose_ends(self) -> bool:
        return bool(self._attempts.workers or (self._attempts.held and self._link.is_up))

    def _turn(self) -> None:
        for message in self._link.receive():
            self._attempts.obey(message)
            if isinstance(message, messages.Welcome):
                self._next_heartbeat = 0
        if self._stopping:
            self._attempts.hand_back("its slave stopped")
        self._attempts.advance()
        # A pause is told before the job goes back, or the master would hand it straight over again.
        self._beat()
        if self._link.is_up:
            self._attempts.deliver()
        self._wait()

    def _wait(self) -> None:
        poller = zmq.Poller()
        talking = [worker for worker in self._attempts.workers if not worker.has_hung_up]
        for source in (*self._link.sockets, *(worker.pipe.fileno() for worker in talking)):
            poller.register(source, zmq.POLLIN)
        if not poller.sockets:
            time.sleep(_TICK_MILLISECONDS / 1000)
            return
        ready = dict(poller.poll(_TICK_MILLISECONDS))
        for worker in talking:
            if worker.pipe.fileno() in ready:
                self._attempts.hear(worker)

    @property
    def _pauses(self) -> tuple[str | None, dict[str, str]]:
        pauses = self._attempts.pauses
        return "It is stopping." if self._stopping else pauses.of_slave, pauses.of_targets

    def _beat(self) -> None:
        if time.monotonic() >= self._next_heartbeat or self._pauses != self._told_pauses:
            self._next_heartbeat = time.monotonic() + min(self._link.lease / 6, 5)
            self._told_pauses = self._pauses
            self._link.send(messages.Heartbeat(self._vitals()))
            notify("WATCHDOG=1")

    def _vitals(self) -> messages.Vitals:
        return read_vitals(self._cache / "work", self._config.min_free_mb, *self._pauses)

    def _hello(self) -> messages.Hello:
        return messages.Hello(
            instance=self._instance,
            architectures=self._architectures,
            slots=self._config.slots or host.default_slots(self._memory_mb),
            memory_mb=self._memory_mb,
            targets=self._config.targets,
            attempts=tuple(self._attempts.held),
            vitals=self._vitals(),
        )
