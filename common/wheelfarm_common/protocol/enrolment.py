"""A slave's config file: `wheelfarm enroll` writes it, and `wheelfarm-slave` reads it."""

import dataclasses
import json
import re
from pathlib import Path

from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.builds import MAX_MEMORY_MB, MAX_SLOTS
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.system.user_files import read_toml, refuse_unknown_keys

_Z85_KEY = re.compile(r"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")


@frozen
class SlaveConfig:
    name: str
    masters: tuple[str, ...]
    master_key: str
    public_key: str
    secret_key: str
    targets: tuple[str, ...] = ()
    slots: int | None = None
    memory_mb: int | None = None
    cache: str | None = None
    cache_limit_mb: int = 10240
    min_free_mb: int = 512
    roots_from_master: bool | None = None
    """Whether it asks the master for packs. None means that it does on ARM."""
    pool: bool = False
    """Whether other slaves have the same key."""

    def __post_init__(self) -> None:
        if not [Address.parse(master) for master in self.masters]:
            raise ValueError("masters is empty")
        if not all(_Z85_KEY.fullmatch(key) for key in (self.master_key, self.public_key, self.secret_key)):
            raise ValueError("a key is damaged")
        if self.slots is not None and not 1 <= self.slots <= MAX_SLOTS:
            raise ValueError(f"slots must be from 1 to {MAX_SLOTS}")
        if self.memory_mb is not None and not 32 <= self.memory_mb <= MAX_MEMORY_MB:
            raise ValueError(f"memory_mb must be from 32 to {MAX_MEMORY_MB}")

    @classmethod
    def read(cls, file: Path) -> "SlaveConfig":
        table = read_toml(file)
        refuse_unknown_keys(table, [field.name for field in dataclasses.fields(cls)], str(file))
        try:
            return from_json(cls, table)
        except ValueError as error:
            remedy = "Correct it, or write the file anew with `wheelfarm enroll`."
            raise UsageError(f"In {file}, {error}", remedy) from None

    def as_toml(self) -> str:
        """Only what differs from the defaults, so that an operator can append any other key."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        lines = [
            f"{field.name} = {json.dumps(to_json(values[field.name]), ensure_ascii=False)}\n"
            for field in dataclasses.fields(self)
            if values[field.name] != field.default
        ]
        return "# A wheelfarm slave's config. It holds a secret key: keep it private.\n" + "".join(lines)
