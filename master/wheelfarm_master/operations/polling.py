"""One poll: find the projects that may have changed, and fetch and record them until none is due.

A long poll goes in rounds of one poll interval. Each round looks for news first, so that new releases
are built while a first sync runs.
"""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import Connection

from wheelfarm_master.catalogue.crawling import Batch, crawl
from wheelfarm_master.catalogue.due_projects import (
    Scope,
    count_untried,
    database_time,
    mark_due,
    mark_synced,
    polling_lock,
    read_root_page,
    root_state,
    settle,
    take_due,
    take_hints,
)
from wheelfarm_master.catalogue.recording import record_pages
from wheelfarm_master.catalogue.watching import read_watch_all
from wheelfarm_master.db.state import write_state
from wheelfarm_master.farm import Farm
from wheelfarm_master.queue.following import backfill_some, queue_changes
from wheelfarm_master.upstream.client import Client
from wheelfarm_master.upstream.errors import UpstreamError
from wheelfarm_master.upstream.fetching import read_feed

POLL = "poll"
OUTAGE_FAILURES = 24
"""So many failures in a row are an outage, and end the poll."""

_PAGES_PER_TAKE = 2000
_SHORTEST_ROUND = 1
_MAX_ERRORS = 5


@dataclass
class PollReport:
    checked: int = 0
    changed: int = 0
    jobs: int = 0
    failed: int = 0
    errors: list[UpstreamError] = field(default_factory=list)
    """The first few."""
    done: int = 0
    total: int = 0
    """The projects of a first sync, or 0 outside one."""

    def fail(self, error: UpstreamError) -> None:
        self.failed += 1
        if len(self.errors) < _MAX_ERRORS:
            self.errors.append(error)


def poll(
    farm: Farm,
    client: Client,
    scope: Scope = Scope.LISTED,
    on_progress: Callable[[PollReport], object] = lambda report: None,
) -> PollReport:
    """Refresh the watched projects and those of `scope`, or under `watch --all` the changed ones."""
    return _Poll(farm, client, on_progress).run(scope)


class _Poll:
    def __init__(self, farm: Farm, client: Client, on_progress: Callable[[PollReport], object]) -> None:
        self._farm = farm
        self._client = client
        self._on_progress = on_progress
        self._report = PollReport()
        self._failures_in_a_row = 0
        self._start = datetime.min

    @property
    def _must_end(self) -> bool:
        return self._client.stopping.is_set() or self._failures_in_a_row >= OUTAGE_FAILURES

    def run(self, scope: Scope) -> PollReport:
        sweep: Scope | None = scope
        finished = False
        while not finished and not self._must_end:
            with polling_lock(self._farm.database, self._client.stopping):
                if not self._must_end:
                    self._find_due(sweep)
                    finished = self._work()
            sweep = None
        if not self._client.stopping.is_set():
            with self._farm.database.begin() as connection:
                if finished:
                    mark_synced(connection, self._client.url)
                    self._report.total = 0
                self._publish(connection)
        return self._report

    def _find_due(self, sweep: Scope | None) -> None:
        """Begin a round. Only a poll's first round sweeps the projects that show no sign of a change."""
        database, hints = self._farm.database, []
        with database.connect() as connection:
            everything = read_watch_all(connection)
            if sweep:
                self._start = database_time(connection)
        if everything:
            hints = read_feed(self._client)
            try:
                read_root_page(database, self._client)
            except UpstreamError as error:
                self._report.fail(error)
        with database.begin() as connection:
            root = root_state(connection, self._client.url)
            take_hints(connection, hints)
            mark_due(connection, Scope.WATCHED, self._start)
            if sweep and not (everything and root.has_serials):
                mark_due(connection, Scope.LISTED if everything else sweep, self._start)
            if everything and not root.is_synced:
                self._report.total = root.projects
                self._report.done = max(0, root.projects - count_untried(connection))

    def _work(self) -> bool:
        """Do all that is urgent, then the rest for one poll interval. True when nothing is left."""
        while self._fetch_some(urgent=True, deadline=float("inf")):
            pass
        deadline = time.monotonic() + max(self._farm.settings.poll_interval, _SHORTEST_ROUND)
        while self._backfill_some() or self._fetch_some(urgent=False, deadline=deadline):
            if self._must_end or time.monotonic() > deadline:
                return False
        return not self._must_end

    def _backfill_some(self) -> bool:
        with self._farm.database.begin() as connection:
            added = backfill_some(connection, self._farm.settings)
        self._report.jobs += added or 0
        return added is not None

    def _fetch_some(self, urgent: bool, deadline: float) -> bool:
        if self._must_end:
            return False
        with self._farm.database.connect() as connection:
            due = take_due(connection, urgent, self._start, _PAGES_PER_TAKE)
        threads = self._farm.settings.poll_concurrency
        with contextlib.closing(crawl(self._farm.database, self._client, due, threads, deadline)) as batches:
            for batch in batches:
                self._record(batch)
                self._on_progress(self._report)
                if self._must_end:
                    break
        return bool(due)

    def _record(self, batch: Batch) -> None:
        report = self._report
        if self._client.stopping.is_set():
            # These may have failed only because they were told to stop.
            batch.failures.clear()
        for error in batch.failures.values():
            report.fail(error)
        self._failures_in_a_row = 0 if batch.pages else self._failures_in_a_row + len(batch.failures)
        with self._farm.database.begin() as connection:
            changes = record_pages(connection, self._client.url, batch.pages)
            added = queue_changes(connection, self._farm.settings, changes)
            settle(connection, [fetched.known.name for fetched in batch.pages], list(batch.failures))
            report.checked += len(batch.pages)
            report.changed += len(changes)
            report.jobs += added
            if report.total:
                report.done = min(report.total, report.done + len(batch.pages) + len(batch.failures))
                self._publish(connection)

    def _publish(self, connection: Connection) -> None:
        """Leave the outcome where `status`, the web pages and the metrics read it."""
        report = self._report
        state = {"finished": time.time(), "error": str(report.errors[0]) if report.errors else None}
        progress = {"done": report.done, "total": report.total} if report.total else {}
        write_state(connection, POLL, state | progress)
