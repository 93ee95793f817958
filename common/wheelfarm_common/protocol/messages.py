"""The wire protocol: a JSON header frame, and for some messages a binary frame.

docs/reference/protocol.md describes the conversation.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import field
from typing import Any

from wheelfarm_common.model.builds import (
    MAX_MEMORY_MB,
    MAX_SLOTS,
    MAX_WHEEL_BYTES,
    BuildOrder,
    BuildReport,
    WheelFile,
    check_sha256,
)
from wheelfarm_common.model.errors import ProtocolError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.protocol.packs import Pack
from wheelfarm_common.protocol.tasks import Task

PROTOCOL = 2
MAX_FRAME_BYTES = 2**20
CHUNK_BYTES = 256 * 1024
WINDOW_BYTES = 8 * CHUNK_BYTES
"""How much of one log or wheel may be on its way without an acknowledgement."""


class VersionMismatchError(ProtocolError):
    def __init__(self, slave_protocol: int) -> None:
        super().__init__(
            f"The slave speaks protocol {slave_protocol} and the master speaks {PROTOCOL}",
            f"Upgrade wheelfarm on the {'slave' if slave_protocol < PROTOCOL else 'master'}.",
        )


@frozen
class Vitals:
    load: float = 0
    memory_free_mb: int = 0
    disk_free_mb: int = 0
    temperature: float | None = None
    paused: str | None = None
    """Why the slave wants no job now."""
    paused_targets: dict[str, str] = field(default_factory=dict)
    """The targets for which it wants none, each with the reason."""


# From a slave.


@frozen
class Hello:
    instance: str
    """Different each time that the slave's process starts."""
    architectures: tuple[str, ...]
    slots: int
    memory_mb: int
    """For all its slots together."""
    targets: tuple[str, ...] = ()
    """Narrows the offer. Empty means every target of those architectures."""
    attempts: tuple[int, ...] = ()
    """Those that it still holds from an earlier connection."""
    vitals: Vitals = field(default_factory=Vitals)
    protocol: int = PROTOCOL

    def __post_init__(self) -> None:
        if not 1 <= self.slots <= MAX_SLOTS or len(self.attempts) > MAX_SLOTS:
            raise ValueError(f"a slave has from 1 to {MAX_SLOTS} slots")
        if not 1 <= self.memory_mb <= MAX_MEMORY_MB or len(self.instance) > 64:
            raise ValueError("memory_mb or instance is out of range")


@frozen
class Heartbeat:
    vitals: Vitals


@frozen
class Progress:
    attempt: int
    stage: str


@frozen
class LogChunk:
    attempt: int
    offset: int
    data: bytes = b""


@frozen
class Offer:
    attempt: int
    sha256: str
    size: int

    def __post_init__(self) -> None:
        check_sha256(self.sha256)
        if self.size > MAX_WHEEL_BYTES:
            raise ValueError(f"a wheel may have at most {MAX_WHEEL_BYTES} bytes")


@frozen
class WheelChunk:
    attempt: int
    sha256: str
    offset: int
    data: bytes = b""


@frozen
class Finish:
    attempt: int
    report: BuildReport
    log_size: int


@frozen
class HandBack:
    attempt: int
    cause: str
    fault: bool = False
    """Whether the machine failed at this job, as opposed to stopping."""
    target: str | None = None
    """The target that the fault concerns, when it spares the others."""


@frozen
class FindWheels:
    request: int
    target: str
    project: str


@frozen
class FindPacks:
    request: int
    target: str


@frozen
class FetchWheel:
    request: int
    sha256: str
    offset: int

    def __post_init__(self) -> None:
        check_sha256(self.sha256)
        if self.offset > MAX_WHEEL_BYTES:
            raise ValueError("the offset is past the end of any wheel")


@frozen
class Goodbye:
    pass


# From the master.


@frozen
class Welcome:
    name: str
    lease: float


@frozen
class Refusal:
    """Ends the connection. Unless it is final, the slave connects again."""

    cause: str
    final: bool = False


@frozen
class Pulse:
    pass


@frozen
class Assign:
    attempt: int
    task: Task
    memory_mb: int

    @property
    def order(self) -> BuildOrder:
        return self.task.order


@frozen
class Upcoming:
    """A job that the slave is likely to get next. It may fetch what that needs."""

    task: Task


@frozen
class LogStored:
    attempt: int
    offset: int


@frozen
class WheelStored:
    attempt: int
    sha256: str
    offset: int


@frozen
class Accepted:
    attempt: int


@frozen
class Superseded:
    attempt: int


@frozen
class FoundWheels:
    request: int
    wheels: tuple[WheelFile, ...]
    private: bool = False
    """The name is private: these wheels are all that a build may use of it, and upstream is not asked."""


@frozen
class FoundPacks:
    request: int
    packs: tuple[Pack, ...] = ()


@frozen
class WheelData:
    """Empty at the end of the file, and for a file that the farm doesn't have."""

    request: int
    data: bytes = b""


AttemptMessage = Progress | LogChunk | Offer | WheelChunk | Finish | HandBack
WheelRequest = FindWheels | FetchWheel
Question = WheelRequest | FindPacks
Answer = FoundWheels | FoundPacks | WheelData
SlaveMessage = Hello | Heartbeat | Goodbye | AttemptMessage | Question
MasterMessage = (
    Welcome | Refusal | Pulse | Assign | Upcoming | LogStored | WheelStored | Accepted | Superseded | Answer
)


def _by_name(union: Any) -> dict[str, Any]:
    return {re.sub(r"(?<=.)([A-Z])", r"-\1", kind.__name__).lower(): kind for kind in union.__args__}


SLAVE_MESSAGES = _by_name(SlaveMessage)
MASTER_MESSAGES = _by_name(MasterMessage)
_NAMES = {kind: name for name, kind in (SLAVE_MESSAGES | MASTER_MESSAGES).items()}


def encode(message: SlaveMessage | MasterMessage) -> list[bytes]:
    fields = dict(vars(message))
    data = fields.pop("data", None)
    header = json.dumps({"type": _NAMES[type(message)], **to_json(fields)}, separators=(",", ":")).encode()
    return [header] if data is None else [header, data]


def parse_slave_message(frames: Sequence[bytes]) -> SlaveMessage:
    message: SlaveMessage = _parse(frames, SLAVE_MESSAGES)
    return message


def parse_master_message(frames: Sequence[bytes]) -> MasterMessage:
    message: MasterMessage = _parse(frames, MASTER_MESSAGES)
    return message


def _parse(frames: Sequence[bytes], kinds: dict[str, Any]) -> Any:
    if not 1 <= len(frames) <= 2 or any(len(frame) > MAX_FRAME_BYTES for frame in frames):
        raise ProtocolError("A message is one or two frames of at most 1 MiB")
    try:
        header = json.loads(frames[0])
    except (ValueError, RecursionError):
        raise ProtocolError("A message's header is not JSON") from None
    name = header.get("type") if isinstance(header, dict) else None
    if not isinstance(name, str) or name not in kinds:
        raise ProtocolError("A message has no known type")
    kind = kinds[name]
    # Checked first, since another version's hello may have any other shape.
    if kind is Hello and type(spoken := header.get("protocol")) is int and spoken != PROTOCOL:
        raise VersionMismatchError(min(spoken, 10**6))
    if ("data" in kind.__dataclass_fields__) != (len(frames) == 2):
        raise ProtocolError(f"A {name} message has the wrong number of frames")
    header.pop("data", None)
    if len(frames) == 2:
        header["data"] = frames[1]
    try:
        return from_json(kind, header)
    except ValueError as error:
        raise ProtocolError(f"A {name} message is malformed: {str(error)[:300]}") from None
