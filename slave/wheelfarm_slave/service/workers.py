"""The slave's handle on a worker process, and the socket pair between the two."""

import contextlib
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

from wheelfarm_common.model.errors import ProtocolError
from wheelfarm_common.protocol import messages
from wheelfarm_common.protocol.enrolment import SlaveConfig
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
        frames = messages.encode(message)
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

TAKE_PACKS = "--take-packs"
_GRACE_SECONDS = 2


class Worker:
    def __init__(
        self, config: SlaveConfig, cache: Path, folder: AttemptFolder, assign: messages.Assign
    ) -> None:
        self.assign = assign
        self.folder = folder
        self.started = time.monotonic()
        self.question: messages.Question | None = None
        """What it waits to hear from the master."""
        self._kill_at: float | None = None
        takes_packs = config.roots_from_master
        if takes_packs is None:
            takes_packs = "x86_64" not in native_architectures()
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [
                    *("setpriv", "--pdeathsig", "KILL"),
                    *(sys.executable, "-P", "-m", "wheelfarm_slave.service.worker_process"),
                    *(config.name, str(cache), str(config.cache_limit_mb), str(folder.path)),
                    *([TAKE_PACKS] if takes_packs else []),
                ],
                env=child_environment(),
                stdin=theirs.fileno(),
                start_new_session=True,
            )
        self.pipe = Pipe(ours)
        self.has_hung_up = False
        self.tell(assign)

    def tell(self, message: messages.MasterMessage) -> None:
        with contextlib.suppress(ConnectionError):
            self.pipe.send(message)

    def hear(self) -> messages.SlaveMessage | None:
        try:
            return messages.parse_slave_message(self.pipe.receive())
        except (EOFError, ProtocolError):
            self.has_hung_up = True
            return None

    def stop(self) -> None:
        if self._kill_at is None:
            self._kill_at = time.monotonic() + _GRACE_SECONDS
            self._process.terminate()

    def exit_status(self) -> int | None:
        """None while it runs. A worker that ignores `stop` is killed here."""
        if self._kill_at and time.monotonic() > self._kill_at:
            self._process.kill()
        return self._process.poll()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
