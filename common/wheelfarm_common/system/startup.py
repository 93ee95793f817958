"""Starting one of the farm's own processes, whose imports take longer than much of its work."""

import contextlib
import gc
import importlib
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Imports make many objects and no garbage, so no collection need walk them, not even the one at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def python_command(module: str) -> list[str]:
    """The command line that calls the module's `main` in a new process."""
    return [sys.executable, "-P", "-m", __name__, module]


if __name__ == "__main__":
    del sys.argv[0]
    with uncollected():
        main = importlib.import_module(sys.argv[0]).main
    main()
