"""Asking the database from the event loop, and waiting for it while it restarts."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from wheelfarm_common.errors import MachineError
from wheelfarm_master.database.connections import OUTAGES

AWAY = (*OUTAGES, MachineError)
"""The database is away. The private cluster raises MachineError when it can't be started again."""

PATIENCE = 10.0
"""Seconds that a request waits for the database, which is less than installers wait for an answer."""

_Result = TypeVar("_Result")


async def patiently(ask: Callable[[], Awaitable[_Result]], patience: float = PATIENCE) -> _Result:
    """Ask until the database answers or patience ends, and at least twice.

    The first failure may come from a connection that was opened before a restart.
    """
    deadline = time.monotonic() + patience
    retried = False
    while True:
        try:
            return await ask()
        except AWAY:
            if retried and time.monotonic() >= deadline:
                raise
        await asyncio.sleep(0.2 if retried else 0)
        retried = True
