"""Keeping costly answers for a while, so that visitors can't keep the database busy."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

Value = TypeVar("Value")

_FREE_SECONDS = 0.05
_LONGEST_SECONDS = 300
_KEPT_FOR = 100
"""Times as long as an answer took. A small farm's answers take no time, so they are always fresh."""


class Memo:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._kept: dict[str, tuple[float, Any]] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def get(self, key: str, compute: Callable[[], Value]) -> Value:
        with self._locks[key]:
            started = self._clock()
            if key not in self._kept or started >= self._kept[key][0]:
                answer = compute()
                ended = self._clock()
                seconds = max(0, ended - started - _FREE_SECONDS) * _KEPT_FOR
                self._kept[key] = ended + min(seconds, _LONGEST_SECONDS), answer
            value: Value = self._kept[key][1]
        return value
