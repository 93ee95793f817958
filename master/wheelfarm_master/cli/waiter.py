"""Waiting for a command's jobs, on the running farm or on one that it starts for them."""

import contextlib
from collections.abc import Callable, Collection, Sequence

from wheelfarm_common.targets import Target
from wheelfarm_master.cli.progress import wait_for_results
from wheelfarm_master.cli.shared import tell
from wheelfarm_master.farm import Farm
from wheelfarm_master.queue.results import JobResult


class Waiter(contextlib.ExitStack):
    """No farm is started until there is something to build. One that is started serves every later wait."""

    def __init__(self, farm: Farm, targets: Collection[Target], *, expects_farm: bool) -> None:
        super().__init__()
        self._farm = farm
        self._targets = targets
        self._expects_farm = expects_farm
        self._check: Callable[[], object] | None = None

    def wait(self, results: Sequence[JobResult]) -> list[JobResult]:
        try:
            if not self._check and not all(each.state.is_final for each in results):
                # Only here is the master's code needed, and loading it takes a while.
                from wheelfarm_master.local.temporary import STARTING_SECONDS, ensure_running

                patience = STARTING_SECONDS if self._expects_farm else 0
                self._check = self.enter_context(ensure_running(self._farm, self._targets, patience)).check
            return wait_for_results(self._farm, results, self._check or (lambda: None))
        except KeyboardInterrupt:
            tell("Interrupted. Unfinished jobs stay queued, unless you run `wheelfarm cancel`.")
            raise
