"""HOST:PORT, as operators type it."""

import re

from wheelfarm_common.model.frozen import frozen

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+)):([0-9]{1,5})")


@frozen
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = _ADDRESS.fullmatch(text.strip())
        if not match or int(match[3]) > 65535:
            raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8080")
        return cls(match[1] or match[2], int(match[3]))

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.host

    @property
    def from_this_machine(self) -> "Address":
        """Where a local client reaches a listener that is bound to this address."""
        return Address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host), self.port)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if self.is_ipv6 else f"{self.host}:{self.port}"
