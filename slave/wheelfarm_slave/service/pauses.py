"""The pauses that follow a fault of the machine: of the whole slave, or of one of its targets."""

import time

_SLAVE_SECONDS = 15
# Finding out that an archive is still away takes a slot from the other targets, and can take long.
_TARGET_SECONDS = 60


class Pauses:
    def __init__(self) -> None:
        self._faults: dict[str | None, tuple[float, str]] = {}

    def begin(self, cause: str, target: str | None) -> None:
        self._faults[target] = (time.monotonic() + (_TARGET_SECONDS if target else _SLAVE_SECONDS), cause)

    @property
    def of_slave(self) -> str | None:
        """The cause, while the pause lasts."""
        return self._current().get(None)

    @property
    def of_targets(self) -> dict[str, str]:
        return {target: cause for target, cause in self._current().items() if target}

    def _current(self) -> dict[str | None, str]:
        now = time.monotonic()
        return {target: cause for target, (until, cause) in self._faults.items() if now < until}
