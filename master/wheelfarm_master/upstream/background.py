"""Doing slow look-ups side by side, each once, in threads that Ctrl-C need not wait for."""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

_THREADS = 6


class Background(Generic[Key, Value]):
    """A function's results by argument. The standard pools join their threads when the process ends."""

    def __init__(self, function: Callable[[Key], Value]) -> None:
        self._function = function
        self._futures: dict[Key, Future[Value]] = {}
        self._pending: SimpleQueue[Key] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0

    def start(self, key: Key) -> None:
        with self._lock:
            if key not in self._futures:
                self._futures[key] = Future()
                self._pending.put(key)
                if self._threads < _THREADS:
                    self._threads += 1
                    threading.Thread(target=self._work, daemon=True).start()

    def result(self, key: Key) -> Value:
        """What the function returns for it, or raises."""
        self.start(key)
        return self._futures[key].result()

    def map(self, keys: Sequence[Key]) -> list[Value]:
        for key in keys:
            self.start(key)
        return [self.result(key) for key in keys]

    def _work(self) -> None:
        while True:
            with self._lock:
                if self._pending.empty():
                    self._threads -= 1
                    return
                key = self._pending.get()
            try:
                self._futures[key].set_result(self._function(key))
            except Exception as error:
                self._futures[key].set_exception(error)
