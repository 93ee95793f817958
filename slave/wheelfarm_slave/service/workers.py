"""The slave's handles on its worker processes, and the socket pair between a worker and the slave."""

import contextlib
import math
import os
import socket
import struct
import subprocess
import time
from pathlib import Path

from wheelfarm_common.model.errors import ProtocolError
from wheelfarm_common.protocol import messages
from wheelfarm_common.protocol.enrolment import SlaveConfig
from wheelfarm_common.system.startup import python_command
from wheelfarm_common.system.systemd import child_environment
from wheelfarm_slave.sandbox.machine import native_architectures
from wheelfarm_slave.service.folders import AttemptFolder

_SIZES = struct.Struct("=ii")


class Pipe:
    def __init__(self, end: socket.socket) -> None:
        self._end = end

    def fileno(self) -> int:
        return self._end.fileno()

    def send(self, message: messages.SlaveMessage | messages.MasterMessage) -> None:
        self.send_frames(*messages.encode(message))

    def send_frames(self, *frames: bytes) -> None:
        sizes = _SIZES.pack(len(frames[0]), len(frames[1]) if len(frames) == 2 else -1)
        self._end.sendall(b"".join([sizes, *frames]))

    def receive(self) -> list[bytes]:
        """A message's frames. Raises EOFError once the other side has gone."""
        return [self._read(size) for size in _SIZES.unpack(self._read(_SIZES.size)) if size >= 0]

    def close(self) -> None:
        self._end.close()

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            try:
                part = self._end.recv(size - len(data))
            except ConnectionError:
                part = b""
            if not part:
                raise EOFError
            data += part
        return data


PREFETCH = 0
"""Stands for the attempt, in an order that is only to be fetched ahead."""

READY = b""
"""What a worker process sends once its task has ended well, and it can take another."""

TAKE_PACKS = "--take-packs"
_GRACE_SECONDS = 2
_SPARE_SECONDS = 10


class WorkerProcess:
    def __init__(self, config: SlaveConfig, cache: Path) -> None:
        takes_packs = config.roots_from_master
        if takes_packs is None:
            takes_packs = "x86_64" not in native_architectures()
        ours, theirs = socket.socketpair()
        with theirs:
            self.handle = subprocess.Popen(
                [
                    *("setpriv", "--pdeathsig", "KILL"),
                    *python_command("wheelfarm_slave.service.worker_process"),
                    *(config.name, str(cache), str(config.cache_limit_mb)),
                    *([TAKE_PACKS] if takes_packs else []),
                ],
                env=child_environment(),
                stdin=theirs.fileno(),
                start_new_session=True,
            )
        self.pipe = Pipe(ours)

    def close(self) -> None:
        self.handle.kill()
        self.handle.wait()
        self.pipe.close()


class Worker:
    """One task, in a worker process."""

    def __init__(self, process: WorkerProcess, folder: AttemptFolder, assign: messages.Assign) -> None:
        self.process = process
        self.pipe = process.pipe
        self.assign = assign
        self.folder = folder
        self.started = time.monotonic()
        self.question: messages.Question | None = None
        """What it waits to hear from the master."""
        self.has_hung_up = False
        self._is_ready = False
        self._kill_at: float | None = None
        with contextlib.suppress(ConnectionError):
            self.pipe.send_frames(os.fsencode(folder.path))
        self.tell(assign)

    @property
    def leaves_a_spare(self) -> bool:
        return self._is_ready and self._kill_at is None

    def tell(self, message: messages.MasterMessage) -> None:
        with contextlib.suppress(ConnectionError):
            self.pipe.send(message)

    def hear(self) -> messages.SlaveMessage | None:
        with contextlib.suppress(EOFError, ProtocolError):
            frames = self.pipe.receive()
            self._is_ready = frames == [READY]
            if not self._is_ready:
                return messages.parse_slave_message(frames)
        self.has_hung_up = True
        return None

    def stop(self) -> None:
        if self._kill_at is None:
            self._kill_at = time.monotonic() + _GRACE_SECONDS
            self.process.handle.terminate()

    def exit_status(self) -> int | None:
        """None while the task runs. A worker that ignores `stop` is killed here."""
        if self._kill_at and time.monotonic() > self._kill_at:
            self.process.handle.kill()
        return 0 if self._is_ready else self.process.handle.poll()


class WorkerPool:
    """Keeps a process for a moment after its task, since its imports take as long as a small build."""

    def __init__(self, config: SlaveConfig, cache: Path) -> None:
        self._config = config
        self._cache = cache
        self._spare_until: dict[WorkerProcess, float] = {}

    def start(self, folder: AttemptFolder, assign: messages.Assign) -> Worker:
        self.close_spares(time.monotonic())
        if self._spare_until:
            return Worker(self._spare_until.popitem()[0], folder, assign)
        return Worker(WorkerProcess(self._config, self._cache), folder, assign)

    def release(self, worker: Worker) -> None:
        """This kills a worker whose task still runs."""
        if worker.leaves_a_spare:
            self._spare_until[worker.process] = time.monotonic() + _SPARE_SECONDS
        else:
            worker.process.close()

    def close_spares(self, due_by: float = math.inf) -> None:
        for process, until in list(self._spare_until.items()):
            if until <= due_by or process.handle.poll() is not None:
                del self._spare_until[process]
                process.close()
