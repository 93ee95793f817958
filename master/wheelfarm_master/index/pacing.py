"""Keeping work that grows with the farm, such as listing every project, to a small share of the time."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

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


Value = TypeVar("Value")


class Memo:
    """A small farm's answers take no time, so they are always fresh."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._answers: dict[str, Any] = {}
        self._paces: dict[str, Pace] = defaultdict(lambda: Pace(clock))
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def get(self, key: str, compute: Callable[[], Value]) -> Value:
        with self._locks[key]:
            if self._paces[key].is_due:
                with self._paces[key].working():
                    self._answers[key] = compute()
            answer: Value = self._answers[key]
        return answer
