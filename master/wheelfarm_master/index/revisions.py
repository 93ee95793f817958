"""Learning, for every request, whether a project has changed, at the cost of one query for many requests.

A notification arrives a moment after its commit, too late for a client that has just seen a job end. So
each request asks the database itself, and all that arrive during one query share the next.
"""

import asyncio
from typing import NamedTuple

from sqlalchemy import Engine

from wheelfarm_master.db.async_connection import AsyncConnection

# Postgres stamps each version of a row with the transaction that wrote it, in xmin. A digest of those
# stamps changes with any write, whoever makes it, and no writer has to keep a counter.
# It is raw SQL because it runs for every request, and benchmarks/pages.py needs it prepared.
_PREPARE = """
    SET jit = off;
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
        self._connection = AsyncConnection(database, _PREPARE)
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
