"""This machine: its default folders, its cores, memory and disk, and how many builds they allow."""

import os
import pwd
import shutil
from pathlib import Path

from wheelfarm_common.model.builds import MAX_SLOTS
from wheelfarm_common.model.errors import UsageError


def _xdg(variable: str, fallback: str) -> Path:
    folder = Path(os.environ.get(variable, ""))
    return (folder if folder.is_absolute() else Path.home() / fallback) / "wheelfarm"


def default_home() -> Path:
    return _xdg("XDG_DATA_HOME", ".local/share")


def default_cache() -> Path:
    return _xdg("XDG_CACHE_HOME", ".cache")


def user_path(typed: str | Path) -> Path:
    """A path with its ~ expanded. As in a shell, an unknown ~user stays as it is."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111


def refuse_root_in_a_users_home(home: Path) -> None:
    """Whatever root made there, the home's owner could neither change nor delete."""
    if os.geteuid() != 0:
        return
    # The farm's own folders say who runs it, since the home may be a volume that a container was given.
    nearest = next(path for path in (home / "postgres", home / "spool", home, *home.parents) if path.exists())
    owner = nearest.stat().st_uid
    is_made = nearest.is_relative_to(home)
    if owner == 0 or not (is_made or os.environ.get("SUDO_UID") == str(owner)):
        return
    try:
        name = pwd.getpwuid(owner).pw_name
    except KeyError:
        name = f"'#{owner}'"
    raise UsageError(
        f"{nearest} belongs to the user {name}, who could not use the files that root would make there",
        f"Run the command as that user, with `sudo -u {name}`, or set WHEELFARM_HOME to a folder of root's.",
    )


_SLOT_MEMORY_MB = 1536
_SYSTEM_MEMORY_MB = 256
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def cores() -> int:
    return len(os.sched_getaffinity(0))


def memory_figure_mb(name: str) -> int:
    """A line of /proc/meminfo, such as MemAvailable."""
    figures = dict(line.split(":", 1) for line in Path("/proc/meminfo").read_text().splitlines())
    return int(figures[name].split()[0]) // 1024


def free_disk_mb(folder: Path) -> int:
    """On the disk where the folder is, or would be made."""
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    return shutil.disk_usage(existing).free // 2**20


def build_memory_mb() -> int:
    """What builds may use together.

    The system and the slave keep a tenth. That is too little on a small Pi, which would run out of memory
    before a build reached its limit.
    """
    total = memory_figure_mb("MemTotal")
    for file in map(Path, _CONTAINER_LIMITS):
        if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdecimal():
            total = min(total, int(limit) // 2**20)
    return total - max(total // 10, min(_SYSTEM_MEMORY_MB, total // 3))


def default_slots(memory_mb: int) -> int:
    return max(1, min(cores(), memory_mb // _SLOT_MEMORY_MB, MAX_SLOTS))
