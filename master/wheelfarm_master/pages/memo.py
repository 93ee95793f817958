"""Keeping costly answers for a while, so that visitors can't keep the database busy."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from wheelfarm_master.index.pacing import Pace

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
