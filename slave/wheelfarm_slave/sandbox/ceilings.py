"""The limits of one sandboxed command."""

from dataclasses import dataclass
from enum import StrEnum


class Exceeded(StrEnum):
    TIME = "time"
    MEMORY = "memory"
    PROCESSES = "processes"
    DISK = "disk"


@dataclass(frozen=True)
class Ceilings:
    """None is no limit."""

    seconds: float | None = None
    memory_mb: int | None = None
    processes: int | None = None
    """Threads count too, as they do for the kernel."""
    disk_mb: int | None = None
    """For all writable folders together."""
