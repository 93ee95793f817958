"""Having the kernel hold a sandbox to its limits, where systemd has delegated a cgroup to the slave.

A cgroup with limited children may hold no process itself. So the slave moves into a child, `slave`, and each
sandbox gets one beside that. Workers inherit the place, and so need not be told.
"""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

HIERARCHY = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
CONTROLLERS = frozenset({"memory", "pids"})
_SLAVE = "slave"
# oom_kill also counts a process that was ended because the whole machine ran out of memory.
_LIMIT_EVENTS = {"memory": ("oom", "oom_kill"), "pids": ("max",)}


def _own_folder() -> Path | None:
    """None on a machine without the unified hierarchy."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            if line.startswith("0::/") and (HIERARCHY / "cgroup.controllers").exists():
                return HIERARCHY / line.removeprefix("0::/")
    return None


def _listed(file: Path) -> frozenset[str]:
    try:
        return frozenset(file.read_text().split())
    except OSError:
        return frozenset()


def kernel_controllers() -> frozenset[str]:
    """Those that systemd could delegate on this machine."""
    return CONTROLLERS & _listed(HIERARCHY / "cgroup.controllers")


def take_delegated() -> frozenset[str]:
    """Prepare this process's cgroup, if it was delegated to it alone. Returns the controllers in use."""
    if folder := _own_folder():
        with suppress(OSError):
            is_alone = _listed(folder / "cgroup.procs") == {str(os.getpid())}
            offered = CONTROLLERS & _listed(folder / "cgroup.controllers")
            # Root may write to any cgroup, so only systemd's mark shows that this one is ours.
            if offered and is_alone and os.getxattr(folder, "user.delegate") == b"1":
                (folder / _SLAVE).mkdir(exist_ok=True)
                (folder / _SLAVE / "cgroup.procs").write_text(str(os.getpid()))
                (folder / "cgroup.subtree_control").write_text(
                    " ".join(f"+{name}" for name in sorted(offered))
                )
                return offered
    return frozenset()


class SandboxCgroup:
    """The cgroup of one sandbox. It limits nothing where `take_delegated` found none."""

    def __init__(self) -> None:
        self.controllers: frozenset[str] = frozenset()
        self._folder: Path | None = None

    def confine(self, process: int, maxima: dict[str, int | None]) -> None:
        """Limit a process that has yet to start others. `maxima` are by controller, and None is no limit."""
        own = _own_folder()
        if own is None or own.name != _SLAVE:
            return
        enabled = _listed(own.parent / "cgroup.subtree_control")
        wanted = {name: most for name, most in maxima.items() if most is not None and name in enabled}
        if wanted:
            with suppress(OSError):
                _remove_abandoned(own.parent)
                self._folder = Path(tempfile.mkdtemp(prefix=f"sandbox-{os.getpid()}-", dir=own.parent))
                for name, most in wanted.items():
                    (self._folder / f"{name}.max").write_text(str(most))
                (self._folder / "cgroup.procs").write_text(str(process))
                self.controllers = frozenset(wanted)

    def has_refused(self, controller: str) -> bool:
        """Whether the kernel has denied the sandbox what that controller counts."""
        if self._folder is None or controller not in self.controllers:
            return False
        lines = (self._folder / f"{controller}.events").read_text().splitlines()
        counts = dict(line.split() for line in lines)
        return any(counts[event] != "0" for event in _LIMIT_EVENTS[controller])

    def close(self) -> None:
        if self._folder:
            with suppress(OSError):
                self._folder.rmdir()


def _remove_abandoned(parent: Path) -> None:
    """A worker that is killed leaves its cgroup behind."""
    for folder in parent.glob("sandbox-*-*"):
        if not Path("/proc", folder.name.split("-")[1]).exists():
            with suppress(OSError):
                folder.rmdir()
