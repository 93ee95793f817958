"""A farm for the commands that wait for builds while none is running.

It is a process of its own, so that it can outlive the command that started it: it ends when the last such
command does. They find each other through file locks, which the kernel releases even after a kill.

It builds with the settings of the command that started it, so commands with other settings take turns.
"""

import contextlib
import fcntl
import hashlib
import os
import subprocess
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from sqlalchemy import Engine

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.targets import Target
from wheelfarm_common.protocol.messages import Vitals
from wheelfarm_common.system.startup import python_command
from wheelfarm_common.system.systemd import child_environment
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.db.leadership import master_is_running, master_is_temporary
from wheelfarm_master.db.state import read_state
from wheelfarm_master.farm import Farm
from wheelfarm_master.queue.jobs import least_memory_needed
from wheelfarm_master.queue.slaves import local_slave_name, read_presence

STARTING_SECONDS = 10
"""How long a command that expects a running farm gives one to appear."""

_CHECK_SECONDS = 0.25
_LOG_LINES = 20
_BUILD_SETTINGS = (
    "upstream",
    "cache",
    "targets",
    "limits",
    "bundle_libraries",
    "always_tag",
    "keep_deleted",
    "min_free_mb",
    "refresh_days",
)


class RunFolder:
    """The files that a temporary farm shares with its commands."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "run"
        self._folder.mkdir(exist_ok=True)
        self._farm_lock = self._folder / "farm.lock"
        self.log = self._folder / "farm.log"
        self.serving = self._folder / "serving"
        """Exists once the farm's master is in charge, so that the slave on record is the farm's own."""

    def want(self, target: str) -> IO[str]:
        """Keep the farm running for this target, until the file is closed."""
        file = (self._folder / f"{target}.wanted").open("a")
        fcntl.flock(file, fcntl.LOCK_SH)
        return file

    def take_turn(self, settings: Settings) -> IO[str] | None:
        """Hold off commands with other settings until the file is closed. None while it is their turn."""
        own = self._folder / f"{_digest(settings)}.turn"
        with self._alone():
            for other in set(self._folder.glob("*.turn")) - {own}:
                # A farm lasts a moment longer than a command that was killed.
                if _has_holder(other) or _has_holder(self._farm_lock):
                    return None
                other.unlink()
            file = own.open("a")
            fcntl.flock(file, fcntl.LOCK_SH)
        return file

    def wanted_targets(self) -> frozenset[str]:
        return frozenset(file.stem for file in self._folder.glob("*.wanted") if self._is_locked(file))

    def has_farm(self) -> bool:
        return self._is_locked(self._farm_lock)

    def start_farm(self) -> subprocess.Popen[bytes] | None:
        """None when one is running already. The process inherits the lock that says so."""
        with self._alone(), self._farm_lock.open("a") as lock:
            if not _try_lock(lock):
                return None
            self.serving.unlink(missing_ok=True)
            # Its output is a file, since whoever reads this command's would wait for the farm to close it.
            with self.log.open("w") as log:
                return subprocess.Popen(
                    python_command("wheelfarm_master.runtime.temporary_master"),
                    env=child_environment() | {"WHEELFARM_HOME": os.fspath(self._folder.parent)},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock.fileno()],
                    start_new_session=True,
                )

    def _is_locked(self, path: Path) -> bool:
        with self._alone():
            return _has_holder(path)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """Testing a lock takes it for a moment, which another tester must not mistake for a holder."""
        with (self._folder / "testing.lock").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


def _digest(settings: Settings) -> str:
    """Of the settings that bear on a build or on its wheel's name."""
    values = [getattr(settings, name) for name in _BUILD_SETTINGS]
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def _has_holder(path: Path) -> bool:
    with path.open("a") as file:
        return not _try_lock(file)


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def has_lasting_master(database: Engine) -> bool:
    """Its own settings hold, whatever a command's are."""
    with database.connect() as connection:
        return master_is_running(connection) and not master_is_temporary(connection)


class TemporaryFarm:
    """One command's use of the running farm, or of a temporary one when there is none."""

    def __init__(self, farm: Farm, folder: RunFolder, targets: Collection[str], patience: float) -> None:
        self._database = farm.database
        self._lease = farm.settings.lease
        self._folder = folder
        self._targets = set(targets)
        self._process: subprocess.Popen[bytes] | None = None
        self._next_check = 0.0
        self._patience_ends = time.monotonic() + patience
        self._seemed_stuck = False
        self.is_starting = False
        """Whether a temporary farm is on its way, so that a missing master or slave is no fault."""
        # A bucket may be back in a moment, which a full disk will not.
        self._longest_pause = 0 if farm.files.is_local else farm.settings.lease
        self._pause_ends = time.monotonic() + self._longest_pause

    def check(self) -> None:
        """Call this while waiting. It raises a FarmError when the farm can't go on."""
        if time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + _CHECK_SECONDS
        has_farm = self._folder.has_farm()
        if self._process and not has_farm and self._process.wait() > 0:
            lines = self._folder.log.read_text(errors="replace").strip().splitlines()
            raise FarmError(
                "\n".join(["The farm that this command started has failed:", *lines[-_LOG_LINES:]])
            )
        with contextlib.suppress(*OUTAGES):
            if not has_farm:
                self._process = self._folder.start_farm() if self._is_unattended() else None
                self.is_starting = self._folder.has_farm()
            elif self._folder.serving.exists():
                self._check_local_slave()
            else:
                with self._database.connect() as connection:
                    self.is_starting = master_is_temporary(connection)

    def wait_for_its_end(self) -> None:
        """The last command to leave stays until the farm has stopped, so that it leaves no process behind."""
        while self._folder.has_farm():
            if self._folder.wanted_targets():
                return
            time.sleep(0.02)
        if self._process:
            self._process.wait()

    def _is_unattended(self) -> bool:
        with self._database.connect() as connection:
            if not master_is_running(connection):
                return time.monotonic() >= self._patience_ends
            # A lasting master that vanishes is probably restarting, and its slaves expect it back.
            lasting = not master_is_temporary(connection)
        self._patience_ends = time.monotonic() + lasting * self._lease
        return False

    def _check_local_slave(self) -> None:
        """No other slave will come to a temporary farm, so what this one can't do is an error."""
        with self._database.connect() as connection:
            slave = read_presence(connection, local_slave_name(1))
            paused = read_state(connection, "paused")
            least_mb = least_memory_needed(connection, self._targets) or 0
        self.is_starting = slave is None
        is_stuck = slave is not None and least_mb > slave.memory_mb
        # Seen once, the job may be another's, and this command's own may just have ended.
        if is_stuck and self._seemed_stuck:
            raise FarmError(
                f"A job needs {least_mb} MiB of memory, which is more than this machine has",
                "Lower memory_mb in its recipe, or run a farm with a larger slave.",
            )
        self._seemed_stuck = is_stuck
        if not paused:
            self._pause_ends = time.monotonic() + self._longest_pause
        elif time.monotonic() >= self._pause_ends:
            raise FarmError(f"The farm is paused: {paused}", "The jobs stay queued.")
        vitals = slave.vitals if slave else Vitals()
        if cause := vitals.paused or next(filter(None, map(vitals.paused_targets.get, self._targets)), None):
            raise FarmError(f"This machine can't build: {cause}", "The jobs stay queued.")
        if slave and (missing := self._targets - set(slave.targets)):
            raise FarmError(
                f"This machine can't run {', '.join(sorted(missing))}",
                "Install the emulator with `sudo apt install qemu-user-static`, or run a farm with a slave "
                "that can. `wheelfarm doctor` checks the set-up.",
            )


@contextlib.contextmanager
def ensure_running(farm: Farm, targets: Collection[Target], patience: float = 0) -> Iterator[TemporaryFarm]:
    """Use the running farm, or start one once there has been none for `patience` seconds."""
    folder, names = RunFolder(farm.settings.home), [target.name for target in targets]
    used = TemporaryFarm(farm, folder, names, patience)
    with contextlib.ExitStack() as stack:
        stack.callback(used.wait_for_its_end)
        for name in names:
            stack.enter_context(folder.want(name))
        used.check()
        yield used
