"""A child process that is restarted when it dies, and that never outlives its parent."""

import logging
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

from wheelfarm_common.errors import FarmError
from wheelfarm_common.service import child_environment

log = logging.getLogger(__name__)

# One that dies sooner than this after its start will not do better on the next.
_HEALTHY_SECONDS = 60


class Child:
    def __init__(
        self, name: str, module: str, arguments: Sequence[str], variables: Mapping[str, str]
    ) -> None:
        self._name = name
        self._command = ["setpriv", "--pdeathsig", "TERM", sys.executable, "-P", "-m", module, *arguments]
        self._environment = {**child_environment(), **variables}
        self._start()

    def _start(self) -> None:
        # In a session of its own, so that Ctrl-C reaches only the parent, which stops things in order.
        self._process = subprocess.Popen(
            self._command,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            start_new_session=True,
        )
        self._started = time.monotonic()

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def tend(self) -> None:
        status = self._process.poll()
        if status is None:
            return
        if status > 0 and time.monotonic() - self._started < _HEALTHY_SECONDS:
            raise FarmError(f"{self._name} has failed", "Its own message is above.")
        log.warning("%s ended with status %d, and is started again", self._name, status)
        self._start()

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def wait(self) -> None:
        try:
            self._process.wait(15)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def stop_all(children: Sequence[Child]) -> None:
    for child in children:
        child.ask_to_stop()
    for child in children:
        child.wait()
