"""Running database work for the master's loop, in a bounded pool, and waiting out outages."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sqlalchemy import Connection, Engine

from wheelfarm_common.model.errors import MachineError
from wheelfarm_master.db.connections import OUTAGES, DatabaseUnreachableError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_THREADS = 4


class DatabasePool:
    def __init__(self, database: Engine) -> None:
        self._database = database
        self._pool = ThreadPoolExecutor(_THREADS, "database")
        self._away = False
        self.last_outage = 0.0

    async def with_retries(self, work: Callable[[], Result]) -> Result:
        """Run `work` in the pool, again and again for as long as the database is away."""
        while True:
            try:
                result = await asyncio.get_running_loop().run_in_executor(self._pool, work)
            except (*OUTAGES, MachineError) as error:
                if not self._away:
                    log.warning("%s. Waiting for it.", DatabaseUnreachableError(error).cause.rstrip("."))
                self._away, self.last_outage = True, time.monotonic()
                await asyncio.sleep(0.5)
            else:
                if self._away:
                    log.info("The database is back.")
                self._away = False
                return result

    async def query(self, work: Callable[[Connection], Result]) -> Result:
        """Run `work` in one transaction."""

        def transact() -> Result:
            with self._database.begin() as connection:
                return work(connection)

        return await self.with_retries(transact)

    def shut_down(self) -> None:
        self._pool.shutdown(cancel_futures=True)
