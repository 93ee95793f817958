"""Running one of the master's background loops inside a test."""

import contextlib
import dataclasses
import threading


@contextlib.contextmanager
def in_background(loop, farm, **settings):
    """Run `loop(farm, stopping)` on a thread, as the master does, with these settings changed."""
    farm = dataclasses.replace(farm, settings=dataclasses.replace(farm.settings, **settings))
    stopping = threading.Event()
    thread = threading.Thread(target=loop, args=(farm, stopping))
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
