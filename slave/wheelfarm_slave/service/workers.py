"""The slave's handle on a worker process."""

import contextlib
import socket
import subprocess
import sys
import time
from pathlib import Path

from wheelfarm_common import messages
from wheelfarm_common.enrolment import SlaveConfig
from wheelfarm_common.errors import ProtocolError
from wheelfarm_common.service import child_environment
from wheelfarm_slave.service.folders import AttemptFolder
from wheelfarm_slave.service.pipe import Pipe

PREFETCH = 0
"""Stands for the attempt, in an order that is only to be fetched ahead."""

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
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [
                    *("setpriv", "--pdeathsig", "KILL"),
                    *(sys.executable, "-P", "-m", "wheelfarm_slave.service.building"),
                    *(config.name, str(cache), str(config.cache_limit_mb), str(folder.path)),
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
