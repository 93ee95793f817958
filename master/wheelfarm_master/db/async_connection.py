"""The database as the web process asks it: a health check, and queries too frequent to hand to a thread."""

import asyncio
from typing import Any

import psycopg2
from psycopg2.extensions import POLL_OK, POLL_READ
from sqlalchemy import Engine, select


class AsyncConnection:
    """It runs one query at a time. It connects, and runs `set_up`, on first use and after any failure."""

    def __init__(self, database: Engine, set_up: str) -> None:
        self._database = database
        self._set_up = set_up
        self._link: Any = None

    def close(self) -> None:
        if self._link is not None:
            self._link.close()
            self._link = None

    async def rows(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        try:
            if self._link is None:
                self._link = await asyncio.to_thread(self._start_connecting)
                await self._completion()
                await self._execute(self._set_up, ())
            return list(await self._execute(query, values))
        except BaseException as error:
            is_lost = self._link is not None and self._link.closed
            self.close()
            if is_lost and isinstance(error, psycopg2.Error):
                # The driver has several kinds of error for a connection that has gone.
                raise psycopg2.OperationalError(str(error)) from error
            raise

    def _start_connecting(self) -> Any:
        # Only the engine knows where the database is, and how to start a private one that has stopped.
        with self._database.connect() as connection:
            connection.execute(select(1))
            model: Any = connection.connection.driver_connection
            return psycopg2.connect(**model.info.dsn_parameters, password=model.info.password, async_=True)

    async def _execute(self, query: str, values: tuple[object, ...]) -> Any:
        cursor = self._link.cursor()
        cursor.execute(query, values)
        await self._completion()
        return cursor

    async def _completion(self) -> None:
        loop = asyncio.get_running_loop()
        while (state := self._link.poll()) != POLL_OK:
            reading, descriptor, ready = state == POLL_READ, self._link.fileno(), asyncio.Event()
            (loop.add_reader if reading else loop.add_writer)(descriptor, ready.set)
            try:
                await ready.wait()
            finally:
                (loop.remove_reader if reading else loop.remove_writer)(descriptor)


def ping(database: Engine) -> None:
    """Raises one of OUTAGES unless the database answers."""
    with database.connect() as connection:
        connection.execute(select(1))
