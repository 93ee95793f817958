"""This machine's own slaves, as child processes. They are enrolled and connected like any other."""

import contextlib
import logging
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.protocol.enrolment import SlaveConfig
from wheelfarm_common.system.durable_files import write_private
from wheelfarm_common.system.host import build_memory_mb, default_slots
from wheelfarm_common.system.systemd import child_environment
from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.farm import Farm
from wheelfarm_master.queue.slaves import KeyPair, enroll, local_slave_name, master_keys, read_roster
from wheelfarm_master.runtime.master import Master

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

    def supervise(self) -> None:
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


class LocalSlaves:
    """Keeps slaves running while the master listens. Whoever takes charge instead may need their keys."""

    def __init__(self, farm: Farm, master: Master, count: int, *, quiet: bool = False) -> None:
        self._farm = farm
        self._master = master
        self._quiet = quiet
        self._address: Address | None = None
        self._children: dict[str, Child] = {}
        self.names = [local_slave_name(number) for number in range(1, count + 1)]

    def __enter__(self) -> "LocalSlaves":
        return self

    def __exit__(self, *_: object) -> None:
        stop_all(list(self._children.values()))

    @property
    def has_master(self) -> bool:
        return self._address is not None and self._address == self._master.address

    def supervise(self) -> None:
        self._master.check()
        address = self._master.address
        if address != self._address:
            stop_all(list(self._children.values()))
            self._address, self._children = address, {}
            if address:
                for name in self.names:
                    self._children[name] = self._start(name, address)
        for name, child in list(self._children.items()):
            if child.has_ended and self._is_revoked(name):
                del self._children[name]
            else:
                child.supervise()

    def _is_revoked(self, name: str) -> bool:
        with contextlib.suppress(*OUTAGES), self._farm.database.connect() as connection:
            return any(each.revoked for each in read_roster(connection).values() if each.name == name)
        return False

    def _start(self, name: str, address: Address) -> Child:
        settings = self._farm.settings
        master_key = master_keys(settings.home).public
        file = settings.home / "keys" / f"{name}.toml"
        try:
            # The same key finds the results that the slave kept through a crash.
            keys = KeyPair.of_secret(SlaveConfig.read(file).secret_key)
        except UsageError:
            keys = KeyPair.generate()
        memory_mb = max(build_memory_mb() // len(self.names), 256)
        slots = max(default_slots(build_memory_mb()) // len(self.names), 1)
        masters = (str(address.from_this_machine),)
        config = SlaveConfig(
            name, masters, master_key, keys.public, keys.secret, (), slots, memory_mb, roots_from_master=False
        )
        write_private(file, config.as_toml().encode())
        with self._farm.database.begin() as connection:
            enroll(connection, name, keys.public, replace=True)
        arguments = ["--config", str(file), *(["--quiet"] if self._quiet else [])]
        return Child(
            f"The slave {name}", "wheelfarm_slave", arguments, {"WHEELFARM_CACHE": str(settings.cache)}
        )
