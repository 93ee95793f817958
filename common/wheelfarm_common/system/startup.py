"""Starting and ending one of the farm's own processes, whose imports take longer than much of its work."""

import atexit
import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import NoReturn


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Imports make many objects and no garbage, so no collection need walk them, not even the one at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def run_and_exit(work: Callable[[], int | None]) -> NoReturn:
    """Exit with the status that `work` returns, sparing Python the 40 ms in which it takes its modules apart.

    Threads are joined, and the exit handlers that `work` or its imports register are run, as always.
    """
    statuses: list[int] = []

    def leave() -> None:
        # After an exception there is no status, and Python ends in its own way.
        for status in statuses:
            with contextlib.suppress(OSError):
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(status)

    atexit.register(leave)
    statuses.append(work() or 0)
    sys.exit(statuses[0])


def python_command(module: str) -> list[str]:
    """The command line that calls the module's `main` in a new process."""
    return [sys.executable, "-P", "-m", __name__, module]


if __name__ == "__main__":
    del sys.argv[0]
    with uncollected():
        main = importlib.import_module(sys.argv[0]).main
    main()
