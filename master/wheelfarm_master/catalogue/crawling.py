"""Fetching projects' pages, given what the catalogue holds: one at a time, or many in bounded batches."""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection, Engine, bindparam, case, func, literal_column, select

from wheelfarm_master.catalogue.due_projects import Due
from wheelfarm_master.catalogue.private_names import IS_CONFIRMED_PRIVATE
from wheelfarm_master.db.batches import array_like
from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.db.tables import projects
from wheelfarm_master.upstream.client import Client
from wheelfarm_master.upstream.errors import UpstreamError
from wheelfarm_master.upstream.fetching import PAGE_TIMEOUT, Fetched, Known, confirm_deletion, fetch_page

_ASKED = (
    func.unnest(array_like(projects.c.name, "names"))
    .table_valued("name", with_ordinality="place")
    .render_derived()
)
_SAME_SOURCE = projects.c.source == bindparam("source")
_KNOWN = (
    select(
        _ASKED.c.name,
        func.clock_timestamp(),
        projects.c.polled_at,
        case((~projects.c.deleted, projects.c.source)),
        case((_SAME_SOURCE, projects.c.serial)),
        func.coalesce(case((_SAME_SOURCE, projects.c.validators)), literal_column("'{}'")),
        func.coalesce(IS_CONFIRMED_PRIVATE, False),
    )
    .outerjoin_from(_ASKED, projects, projects.c.name == _ASKED.c.name)
    .order_by(_ASKED.c.place)
)


def look_up(connection: Connection, client: Client, names: Sequence[str]) -> list[Known]:
    """Serials and validators count only for the upstream that gave them."""
    return [Known(*row) for row in connection.execute(_KNOWN, {"names": list(names), "source": client.url})]


def other_projects(connection: Connection, client: Client, name: str) -> list[str]:
    """A few other projects that this upstream is known to have."""
    query = select(projects.c.name).where(_SAME_SOURCE, ~projects.c.deleted, projects.c.name != name)
    return list(connection.scalars(query.limit(3), {"source": client.url}))


def ask_upstream(
    database: Engine, client: Client, known: Known, timeout: float, announced: int | None = None
) -> Fetched:
    """Fetch a page. That a listed project has gone, or has no files left, takes a second look."""
    if known.is_private:
        return Fetched(known)
    fetched = fetch_page(client, known, timeout, announced)
    if not known.listed_by or not (fetched.is_missing or fetched.is_emptied):
        return fetched
    if fetched.is_missing:
        with database.connect() as connection:
            others = other_projects(connection, client, known.name)
        confirm_deletion(client, known, others, timeout)
    return fetch_page(client, known, timeout, announced)


_log = logging.getLogger(__name__)

_BATCH_PAGES = 100
_BATCH_FILES = 10_000
_BATCH_SECONDS = 0.2


@dataclass
class Batch:
    pages: list[Fetched] = field(default_factory=list)
    failures: dict[str, UpstreamError] = field(default_factory=dict)


class _BatchBuffer:
    """The batch that the fetchers fill while the last is recorded. They wait when it is full."""

    def __init__(self, pages: int) -> None:
        self.expected = pages
        """Those that are yet to be taken."""
        self.is_closed = False
        self._changed = threading.Condition()
        self._results: list[tuple[str, Fetched | Exception]] = []
        self._files = 0

    def _is_full(self) -> bool:
        return len(self._results) >= min(self.expected, _BATCH_PAGES) or self._files > _BATCH_FILES

    def put(self, name: str, result: Fetched | Exception) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.is_closed or not self._is_full())
            self._results.append((name, result))
            if isinstance(result, Fetched) and result.page:
                self._files += len(result.page.listing.files)
            if self._is_full():
                self._changed.notify_all()

    def take(self) -> list[tuple[str, Fetched | Exception]]:
        with self._changed:
            self._changed.wait_for(self._is_full, _BATCH_SECONDS)
            results, self._results, self._files = self._results, [], 0
            self.expected -= len(results)
            self._changed.notify_all()
        return results

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()


def crawl(
    database: Engine, client: Client, due: Sequence[Due], threads: int, deadline: float
) -> Generator[Batch, None, None]:
    """Fetch these pages while the caller records them. Past the deadline, no more are begun."""
    with database.connect() as connection:
        waiting = deque(zip(due, look_up(connection, client, [each.name for each in due]), strict=True))
    buffer = _BatchBuffer(len(due))

    def work() -> None:
        while not buffer.is_closed:
            try:
                wanted, known = waiting.popleft()
            except IndexError:
                return
            buffer.put(wanted.name, _fetch(database, client, wanted, known))

    # Daemon threads, since one that waits for a silent server must not hold up the process's exit.
    for _ in range(min(threads, len(due))):
        threading.Thread(target=work, name="fetcher", daemon=True).start()
    with contextlib.closing(buffer):
        while buffer.expected and not client.stopping.is_set():
            if results := buffer.take():
                yield _as_batch(results)
            if time.monotonic() > deadline:
                buffer.expected -= _abandon(waiting)


def _abandon(waiting: deque[tuple[Due, Known]]) -> int:
    """Empty it and count what it held, one by one, since the fetchers are taking from it too."""
    count = 0
    with contextlib.suppress(IndexError):
        while waiting.pop():
            count += 1
    return count


def _fetch(database: Engine, client: Client, wanted: Due, known: Known) -> Fetched | Exception:
    try:
        fetched = ask_upstream(database, client, known, PAGE_TIMEOUT, wanted.serial)
    except (UpstreamError, *OUTAGES) as error:
        return error
    except Exception as error:
        # Whatever one page does to the parser, the others must still be read.
        _log.exception("Can't read the page of %s", wanted.name)
        return UpstreamError(f"page of {wanted.name}", repr(error), "Please report this.")
    return replace(fetched, is_news=wanted.urgent)


def _as_batch(results: list[tuple[str, Fetched | Exception]]) -> Batch:
    batch = Batch()
    for name, result in results:
        if isinstance(result, UpstreamError):
            batch.failures[name] = result
        elif isinstance(result, Exception):
            raise result
        else:
            batch.pages.append(result)
    return batch
