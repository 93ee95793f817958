"""Learning, for every request, whether a project has changed, at the cost of one query for many requests.

A notification arrives a moment after its commit, too late for a client that has just seen a job end. So
each request asks the database itself, and all that arrive during one query share the next.
"""

import asyncio
from typing import Any, NamedTuple

import psycopg2
from psycopg2.extensions import POLL_OK, POLL_READ
from sqlalchemy import Engine


class LoopConnection:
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
            connection.exec_driver_sql("SELECT 1")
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


# Postgres stamps each version of a row with the transaction that wrote it, in xmin. A digest of those
# stamps changes with any write, whoever makes it, and no writer has to keep a counter.
_PREPARE = """
    SET enable_seqscan = off;
    SET plan_cache_mode = force_generic_plan;
    PREPARE revisions(text[]) AS
    SELECT name,
           concat_ws(' ', projects.xmin,
               (SELECT xmin FROM listings WHERE project_id = projects.id),
               (SELECT sum(hashtextextended(xmin::text, id)) FROM releases WHERE project_id = projects.id),
               (SELECT sum(hashtextextended(xmin::text, id)) FROM wheels WHERE project_id = projects.id)),
           coalesce(date_part('epoch', now() - polled_at), 'infinity'),
           watched_targets
    FROM projects WHERE name = ANY($1)
"""


class Revision(NamedTuple):
    digest: str
    """Differs whenever anything that the project's pages are made from differs."""
    upstream_age: float
    """Seconds since upstream was last asked about the project."""
    watched_targets: list[str]


class Revisions:
    def __init__(self, database: Engine) -> None:
        self._connection = LoopConnection(database, _PREPARE)
        self._waiting: list[tuple[str, asyncio.Future[Revision | None]]] = []
        self._asking: asyncio.Task[None] | None = None

    def close(self) -> None:
        self._connection.close()

    async def of(self, name: str) -> Revision | None:
        """The project's revision as of some moment after this call, or None for an unknown project."""
        answer: asyncio.Future[Revision | None] = asyncio.get_running_loop().create_future()
        self._waiting.append((name, answer))
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._answer_all())
        return await answer

    async def _answer_all(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            try:
                rows = await self._connection.rows("EXECUTE revisions(%s)", list({name for name, _ in batch}))
            except Exception as error:
                for _, answer in batch:
                    if not answer.cancelled():
                        answer.set_exception(error)
                continue
            found = {name: Revision(*facts) for name, *facts in rows}
            for name, answer in batch:
                if not answer.cancelled():
                    answer.set_result(found.get(name))
