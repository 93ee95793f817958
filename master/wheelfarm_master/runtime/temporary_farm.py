"""A farm for the duration of one command, when none is running."""

import contextlib
import logging
import time
from collections.abc import Collection, Iterator

from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.targets import Target
from wheelfarm_common.protocol.messages import Vitals
from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.db.leadership import master_is_running, master_is_temporary
from wheelfarm_master.db.state import read_state
from wheelfarm_master.farm import Farm
from wheelfarm_master.queue.jobs import least_memory_needed
from wheelfarm_master.queue.slaves import read_presence
from wheelfarm_master.runtime.local_slaves import LocalSlaves
from wheelfarm_master.runtime.master import Master

STARTING_SECONDS = 10
"""How long a command that expects a running farm gives one to appear."""

_CHECK_SECONDS = 0.25


class TemporaryFarm:
    """The running farm for as long as there is one, and otherwise one of this command's own."""

    def __init__(
        self, farm: Farm, targets: Collection[str], stack: contextlib.ExitStack, patience: float
    ) -> None:
        self._farm = farm
        self._targets = set(targets)
        self._stack = stack
        self._local_slaves: LocalSlaves | None = None
        self._next_check = 0.0
        self._patience_ends = time.monotonic() + patience
        self._seemed_stuck = False

    def check(self) -> None:
        """Call this while waiting. It raises a FarmError when the farm can't go on."""
        if self._local_slaves:
            self._local_slaves.tend()
        if time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + _CHECK_SECONDS
        with contextlib.suppress(*OUTAGES):
            if self._local_slaves is None:
                if self._is_unattended():
                    self._start_own()
            # Another command's master may have won the lock, and then the slave on record is that one's.
            elif self._local_slaves.has_master:
                self._check_own(self._local_slaves)

    def _is_unattended(self) -> bool:
        with self._farm.database.connect() as connection:
            if not master_is_running(connection):
                return time.monotonic() >= self._patience_ends
            # A lasting master that vanishes is probably restarting, and its slaves expect it back.
            lasting = not master_is_temporary(connection)
        self._patience_ends = time.monotonic() + lasting * self._farm.settings.lease
        return False

    def _start_own(self) -> None:
        # The command's own progress and `check` say all that this master would.
        logging.getLogger("wheelfarm_master").setLevel(logging.ERROR)
        master = self._stack.enter_context(Master(self._farm, Address("127.0.0.1", 0), temporary=True))
        self._local_slaves = self._stack.enter_context(
            LocalSlaves(self._farm, master, 1, targets=tuple(self._targets), quiet=True)
        )
        master.settled.wait()
        self._local_slaves.tend()

    def _check_own(self, local_slaves: LocalSlaves) -> None:
        with self._farm.database.connect() as connection:
            slave = read_presence(connection, local_slaves.names[0])
            paused = read_state(connection, "paused")
            least_mb = least_memory_needed(connection, self._targets) or 0
        needed_mb = least_mb if slave and least_mb > slave.memory_mb else 0
        # Seen once, the job may be another's, and this command's own may just have ended.
        if needed_mb and self._seemed_stuck:
            raise FarmError(
                f"A job needs {needed_mb} MiB of memory, which is more than this machine has",
                "Lower memory_mb in its recipe, or run a farm with a larger slave.",
            )
        self._seemed_stuck = bool(needed_mb)
        if paused:
            raise FarmError(f"The farm is paused: {paused}", "The jobs stay queued.")
        vitals = slave.vitals if slave else Vitals()
        if cause := vitals.paused or next(iter(vitals.paused_targets.values()), None):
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
    with contextlib.ExitStack() as stack:
        borrowed = TemporaryFarm(farm, [target.name for target in targets], stack, patience)
        borrowed.check()
        yield borrowed
