"""Fetching many pages at once, and handing them over in batches of bounded size."""

import contextlib
import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace

from wheelfarm_master.database.connections import OUTAGES
from wheelfarm_master.farm import Farm
from wheelfarm_master.upstream.client import Client
from wheelfarm_master.upstream.due import Due
from wheelfarm_master.upstream.errors import UpstreamError
from wheelfarm_master.upstream.fetching import PAGE_TIMEOUT, Fetched, Known, look_up
from wheelfarm_master.upstream.refresh import ask_upstream

_log = logging.getLogger(__name__)

_BATCH_PAGES = 100
_BATCH_FILES = 10_000
_BATCH_SECONDS = 0.2


@dataclass
class Batch:
    pages: list[Fetched] = field(default_factory=list)
    failures: dict[str, UpstreamError] = field(default_factory=dict)


def crawl(farm: Farm, client: Client, due: Sequence[Due], deadline: float) -> Generator[Batch, None, None]:
    """Fetch these pages while the caller records them. Past the deadline, no more are begun."""
    with farm.database.connect() as connection:
        waiting = deque(zip(due, look_up(connection, client, [each.name for each in due]), strict=True))
    # A short queue makes the fetchers wait for the recorder, which bounds the memory.
    results: queue.Queue[tuple[str, Fetched | Exception]] = queue.Queue(2 * farm.settings.poll_concurrency)
    ended = threading.Event()

    def work() -> None:
        while not ended.is_set():
            try:
                wanted, known = waiting.popleft()
            except IndexError:
                return
            result = (wanted.name, _fetch(farm, client, wanted, known))
            while not ended.is_set():
                try:
                    results.put(result, timeout=_BATCH_SECONDS)
                    break
                except queue.Full:
                    continue

    # Daemon threads, since one that waits for a silent server must not hold up the process's exit.
    for _ in range(min(farm.settings.poll_concurrency, len(due))):
        threading.Thread(target=work, name="fetcher", daemon=True).start()
    try:
        remaining = len(due)
        while remaining and not client.stopping.is_set():
            batch = _gather(results, min(remaining, _BATCH_PAGES))
            if size := len(batch.pages) + len(batch.failures):
                remaining -= size
                yield batch
            if time.monotonic() > deadline:
                remaining -= _abandon(waiting)
    finally:
        ended.set()


def _abandon(waiting: deque[tuple[Due, Known]]) -> int:
    """Empty it and count what it held, one by one, since the fetchers are taking from it too."""
    count = 0
    with contextlib.suppress(IndexError):
        while waiting.pop():
            count += 1
    return count


def _fetch(farm: Farm, client: Client, wanted: Due, known: Known) -> Fetched | Exception:
    try:
        fetched = ask_upstream(farm.database, client, known, PAGE_TIMEOUT, wanted.serial)
    except (UpstreamError, *OUTAGES) as error:
        return error
    except Exception as error:
        # Whatever one page does to the parser, the others must still be read.
        _log.exception("Can't read the page of %s", wanted.name)
        return UpstreamError(f"page of {wanted.name}", repr(error), "Please report this.")
    return replace(fetched, is_news=wanted.urgent)


def _gather(results: queue.Queue[tuple[str, Fetched | Exception]], most: int) -> Batch:
    batch, files = Batch(), 0
    deadline = time.monotonic() + _BATCH_SECONDS
    for _ in range(most):
        try:
            name, result = results.get(timeout=max(0, deadline - time.monotonic()))
        except queue.Empty:
            break
        if isinstance(result, UpstreamError):
            batch.failures[name] = result
        elif isinstance(result, Exception):
            raise result
        else:
            batch.pages.append(result)
            if (files := files + (len(result.page.listing.files) if result.page else 0)) > _BATCH_FILES:
                break
    return batch
