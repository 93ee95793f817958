"""This machine's own slaves. They are enrolled and connected like any other."""

import contextlib

from wheelfarm_common.addresses import Address
from wheelfarm_common.durable import write_private
from wheelfarm_common.enrolment import SlaveConfig
from wheelfarm_common.errors import UsageError
from wheelfarm_common.hardware import build_memory_mb, default_slots
from wheelfarm_master.database.connections import OUTAGES
from wheelfarm_master.farm import Farm
from wheelfarm_master.local.children import Child, stop_all
from wheelfarm_master.master import Master
from wheelfarm_master.slaves import KeyPair, enroll, master_keys, read_roster


class Crew:
    """Keeps slaves running while the master listens. Whoever takes charge instead may need their keys."""

    def __init__(
        self, farm: Farm, master: Master, count: int, *, targets: tuple[str, ...] = (), quiet: bool = False
    ) -> None:
        self._farm = farm
        self._master = master
        self._targets = targets
        self._quiet = quiet
        self._address: Address | None = None
        self._children: dict[str, Child] = {}
        self.names = [f"local-{number}" for number in range(1, count + 1)]

    def __enter__(self) -> "Crew":
        return self

    def __exit__(self, *_: object) -> None:
        stop_all(list(self._children.values()))

    @property
    def has_master(self) -> bool:
        return self._address is not None and self._address == self._master.address

    def tend(self) -> None:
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
                child.tend()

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
            name, masters, master_key, keys.public, keys.secret, self._targets, slots, memory_mb
        )
        write_private(file, config.as_toml().encode())
        with self._farm.database.begin() as connection:
            enroll(connection, name, keys.public, replace=True)
        arguments = ["--config", str(file), *(["--quiet"] if self._quiet else [])]
        return Child(
            f"The slave {name}", "wheelfarm_slave", arguments, {"WHEELFARM_CACHE": str(settings.cache)}
        )
