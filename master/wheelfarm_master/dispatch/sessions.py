"""The master's memory of who is connected, and of who holds which attempt. Only its loop changes these."""

import time
from collections import deque
from collections.abc import Container
from dataclasses import dataclass, field, replace

from wheelfarm_common.model.errors import ProtocolError
from wheelfarm_common.protocol.messages import Hello, Vitals
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.dispatch.assignments import FreeSlot
from wheelfarm_master.dispatch.intake import Intake, Step
from wheelfarm_master.queue.claims import Capacity
from wheelfarm_master.queue.slaves import Presence

MAX_UNANSWERED = 64
"""Messages about one attempt that a slave may have on their way."""


def offered_targets(hello: Hello, settings: Settings) -> tuple[str, ...]:
    return tuple(
        target.name
        for target in settings.targets.values()
        if target.architecture in hello.architectures and (not hello.targets or target.name in hello.targets)
    )


@dataclass(eq=False)
class Session:
    """One connection of one slave."""

    route: bytes
    key: str
    name: str
    hello: Hello
    capacity: Capacity
    vitals: Vitals
    heard: float = field(default_factory=time.monotonic)
    welcomed: bool = False
    closed: bool = False
    leases: dict[int, "Lease"] = field(default_factory=dict)
    open_requests: int = 0
    has_hint: bool = False
    """Whether it has had a hint of its next job, since it was given the last one."""

    @property
    def share_mb(self) -> int:
        """The memory of one slot. A job that is known to be large takes more."""
        return self.hello.memory_mb // self.hello.slots

    @property
    def has_room(self) -> bool:
        if not self.welcomed or self.vitals.paused or len(self.leases) >= self.hello.slots:
            return False
        reserved = sum(lease.intake.memory_mb for lease in self.leases.values())
        return reserved + self.share_mb <= self.hello.memory_mb

    def free_slot(self, wanted: Container[str]) -> FreeSlot:
        paused = self.vitals.paused_targets
        targets = tuple(name for name in self.capacity.targets if name in wanted and name not in paused)
        return FreeSlot(self.name, self.hello.instance, replace(self.capacity, targets=targets))

    @property
    def presence(self) -> Presence:
        hello, targets = self.hello, self.capacity.targets
        return Presence(self.name, not self.closed, targets, hello.slots, hello.memory_mb, self.vitals)


QueuedStep = tuple[Session | None, Step]
"""A step, and who is to have its answer."""


@dataclass(eq=False)
class Lease:
    """A running attempt, and the steps that its intake has yet to take."""

    intake: Intake
    holder: Session | None = None
    """None for an attempt from before this master's start, until its slave comes back."""
    since: float = field(default_factory=time.monotonic)
    inbox: deque[QueuedStep] = field(default_factory=deque)
    draining: bool = False

    @property
    def attempt(self) -> int:
        return self.intake.claim.attempt

    @property
    def heard(self) -> float:
        return max(self.since, self.holder.heard if self.holder else 0)

    def hand_to(self, session: Session) -> None:
        self.holder = session
        session.leases[self.attempt] = self

    def check_pace(self) -> None:
        if len(self.inbox) >= MAX_UNANSWERED:
            raise ProtocolError(f"More than {MAX_UNANSWERED} messages came without waiting for an answer")
