"""Folders in the spool for a command's work. A lock says that one is in use, and a kill releases it."""

import contextlib
import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path

_LOCK = "in-use.lock"


class Use(Enum):
    HELD = auto()
    ABANDONED = auto()
    UNKNOWN = auto()
    """It is no scratch folder, so only its age can tell."""


@contextlib.contextmanager
def scratch_folder(spool: Path, purpose: str) -> Iterator[Path]:
    """An empty folder that is deleted after the block or, if this process is killed, by the farm."""
    top = Path(tempfile.mkdtemp(dir=spool, prefix=f"{purpose}-"))
    with (top / "new.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # It gets its name only once it is locked, so that nobody takes a new folder for abandoned.
            Path(lock.name).rename(top / _LOCK)
            (top / "work").mkdir()
            yield top / "work"
        finally:
            shutil.rmtree(top, ignore_errors=True)


def use_of(entry: Path) -> Use:
    try:
        with (entry / _LOCK).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return Use.HELD
    except OSError:
        return Use.UNKNOWN
    return Use.ABANDONED


def clear_abandoned(spool: Path) -> None:
    for lock in list(spool.glob(f"*/{_LOCK}")):
        if use_of(lock.parent) is Use.ABANDONED:
            shutil.rmtree(lock.parent, ignore_errors=True)
