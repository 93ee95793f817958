"""The limits of one sandboxed command. A cgroup holds those that it can, and the rest are measured."""

import os
import resource
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from wheelfarm_common.model.frozen import frozen
from wheelfarm_slave.sandbox.cgroups import CONTROLLERS, SandboxCgroup
from wheelfarm_slave.sandbox.host_programs import disk_usage
from wheelfarm_slave.sandbox.profile import Profile, read_sample


class Exceeded(StrEnum):
    TIME = "time"
    MEMORY = "memory"
    PROCESSES = "processes"
    DISK = "disk"


class LimitError(Exception):
    """A step after the build ran into one of the build's limits."""

    def __init__(self, exceeded: Exceeded) -> None:
        super().__init__(exceeded)
        self.exceeded = exceeded


@frozen
class SandboxLimits:
    """None is no limit."""

    seconds: float | None = None
    memory_mb: int | None = None
    processes: int | None = None
    """Threads count too, as they do for the kernel."""
    disk_mb: int | None = None
    """For all writable folders together."""


INTERVAL = 0.1
_MEGABYTE = 2**20
_DISK_INTERVAL = 2.0
_DISK_REST_FACTOR = 20
"""A large build tree is measured less often, so that measuring takes a twentieth of the time at most."""


class Watchdog:
    """Watches the PID namespace whose first process is `init`."""

    def __init__(
        self, init: int, limits: SandboxLimits, writable: Sequence[Path], proc: str, profile: Profile | None
    ) -> None:
        self._profile = profile
        self._init = init
        self._cgroup = SandboxCgroup()
        self._proc = proc
        self._limits = limits
        self._writable = writable
        self._started = time.monotonic()
        self._next_sample = self._started + INTERVAL
        self._next_disk_check = self._started + _DISK_INTERVAL

    def set_kernel_limits(self) -> None:
        """The cgroup, and backstops for the time between two measurements. Later processes inherit them."""
        memory = self._limits.memory_mb and self._limits.memory_mb * _MEGABYTE
        self._cgroup.confine(self._init, {"memory": memory, "pids": self._limits.processes})
        limits = {resource.RLIMIT_CORE: 0}
        if self._limits.processes is not None:
            limits[resource.RLIMIT_NPROC] = self._limits.processes * 2
        if self._limits.disk_mb is not None:
            limits[resource.RLIMIT_FSIZE] = (self._limits.disk_mb + 1) * _MEGABYTE
        for kind, value in limits.items():
            hard = resource.getrlimit(kind)[1]
            allowed = value if hard == resource.RLIM_INFINITY else min(value, hard)
            resource.prlimit(self._init, kind, (allowed, allowed))
        # When the machine itself runs out of memory, the kernel ends the build and spares the slave.
        with suppress(PermissionError):
            Path(f"/proc/{self._init}/oom_score_adj").write_text("1000")

    def check(self) -> Exceeded | None:
        """The limit that has been passed, if any. Cheap enough to call after every read of output."""
        now, limits = time.monotonic(), self._limits
        if limits.seconds is not None and now - self._started > limits.seconds:
            return Exceeded.TIME
        if now < self._next_sample:
            return None
        processes = self._processes()
        exceeded = self._check_cgroup() or self._check_processes(processes)
        if self._profile and processes:
            self._profile.add(filter(None, map(read_sample, processes)))
        self._next_sample = time.monotonic() + INTERVAL
        if exceeded is None and now >= self._next_disk_check:
            exceeded = self._check_disk(processes)
            self._next_disk_check = now + max(_DISK_INTERVAL, (time.monotonic() - now) * _DISK_REST_FACTOR)
        return exceeded

    def check_ended(self) -> Exceeded | None:
        """The limit that the command passed in its last moments, if any."""
        return self._check_cgroup() or self._check_disk()

    def close(self) -> None:
        self._cgroup.close()

    def _check_cgroup(self) -> Exceeded | None:
        if self._cgroup.has_refused("memory"):
            return Exceeded.MEMORY
        return Exceeded.PROCESSES if self._cgroup.has_refused("pids") else None

    def _check_disk(self, processes: Sequence[Path] = ()) -> Exceeded | None:
        if self._limits.disk_mb is None:
            return None
        used = disk_usage(self._writable) + _unlinked_bytes(processes)
        return Exceeded.DISK if used > self._limits.disk_mb * _MEGABYTE else None

    def _processes(self) -> list[Path]:
        """The sandbox's processes, in its own /proc."""
        proc = Path(f"/proc/{self._init}/root{self._proc}")
        try:
            # Until bubblewrap has changed root, that path leads to the host's /proc.
            if proc.stat().st_dev == Path("/proc").stat().st_dev:
                return []
            return [path for path in proc.iterdir() if path.name.isdigit()]
        except OSError:
            return []

    def _check_processes(self, processes: Sequence[Path]) -> Exceeded | None:
        limits = self._limits
        if self._cgroup.controllers == CONTROLLERS:
            return None
        threads, resident_kb = _sum_fields(processes, "status", (b"Threads", b"VmRSS"))
        if limits.processes is not None and max(threads, len(processes)) > limits.processes:
            return Exceeded.PROCESSES
        if limits.memory_mb is not None and resident_kb > limits.memory_mb * 1024:
            # Resident sizes count shared pages many times. The exact figure is slow, so it comes second.
            exact_kb = sum(_sum_fields(processes, "smaps_rollup", (b"Pss_Anon", b"Pss_Shmem")))
            if exact_kb > limits.memory_mb * 1024:
                return Exceeded.MEMORY
        return None


def _sum_fields(processes: Sequence[Path], filename: str, names: Sequence[bytes]) -> list[int]:
    totals = dict.fromkeys(names, 0)
    for process in processes:
        with suppress(OSError):
            for line in (process / filename).read_bytes().split(b"\n"):
                name, _, value = line.partition(b":")
                if name in totals:
                    totals[name] += int(value.split()[0])
    return list(totals.values())


def _unlinked_bytes(processes: Sequence[Path]) -> int:
    """The space taken by files that are open but in no folder."""
    sizes = {}
    for process in processes:
        with suppress(OSError), os.scandir(process / "fd") as descriptors:
            for descriptor in descriptors:
                status = descriptor.stat()
                if stat.S_ISREG(status.st_mode) and status.st_nlink == 0:
                    sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())
