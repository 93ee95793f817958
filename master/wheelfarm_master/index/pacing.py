"""Keeping work that grows with the farm, such as listing every project, to a small share of the time."""

import contextlib
import time
from collections.abc import Callable, Iterator

_NEGLIGIBLE_SECONDS = 0.25
_REST_FACTOR = 20


class Pace:
    """Quick work is always due. Slow work is due again after a rest in proportion to what it took."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._rest_until = 0.0

    @property
    def is_due(self) -> bool:
        return self._clock() >= self._rest_until

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        start = self._clock()
        yield
        end = self._clock()
        self._rest_until = end + max(0, end - start - _NEGLIGIBLE_SECONDS) * _REST_FACTOR
