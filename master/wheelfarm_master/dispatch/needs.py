"""Asking upstream about the build requirements of waiting jobs, in threads that no upload depends on."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from sqlalchemy import Engine

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.targets import Target
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.operations.refresh import request_release
from wheelfarm_master.queue.build_orders import unusable_recipe
from wheelfarm_master.queue.claims import Claim
from wheelfarm_master.queue.job_types import Priority
from wheelfarm_master.queue.results import results_of
from wheelfarm_master.queue.waiting import WaitingJob, fail_to_settle, settle_need
from wheelfarm_master.storage.blobs import BlobStore

log = logging.getLogger(__name__)

_THREADS = 8
_RESERVED_SECONDS = 3
"""How long a slave is kept free for a requirement, so that it does not start a long backlog job instead."""


class NeedResolver:
    """Only the master's loop calls this. `on_settled` is called there too."""

    def __init__(
        self, database: Engine, files: BlobStore, settings: Settings, on_settled: Callable[[], object]
    ) -> None:
        self._database, self._files, self._settings = database, files, settings
        self._on_settled = on_settled
        self._loop = asyncio.get_running_loop()
        self._running: set[int] = set()
        self._reservations: dict[int, tuple[str, float]] = {}
        """By job: its slave, and when the job began to wait."""

    def reserve_slave(self, claim: Claim) -> None:
        self._reservations[claim.job.id] = (claim.slave, time.monotonic())

    @property
    def reserved_slaves(self) -> set[str]:
        recently = time.monotonic() - _RESERVED_SECONDS
        return {slave for slave, since in self._reservations.values() if since > recently}

    def start(self, jobs: Sequence[WaitingJob], listed_at: float) -> None:
        """Work on the jobs with pending needs. Any other job that waited by `listed_at` frees its slave."""
        # A thread that works from a stale list still locks the requirement's job, which a claim would skip.
        pending = {job.id for job in jobs} | self._running
        self._reservations = {
            job_id: (slave, since)
            for job_id, (slave, since) in self._reservations.items()
            if job_id in pending or since > listed_at
        }
        for job in jobs:
            if job.id not in self._running and len(self._running) < _THREADS:
                self._running.add(job.id)
                # Not a pool, which would make the master's exit wait for upstream.
                threading.Thread(target=self._resolve, args=(job,), name="needs", daemon=True).start()

    def _resolve(self, job: WaitingJob) -> None:
        try:
            self._queue_needs(job)
        except OUTAGES:
            time.sleep(0.5)
        except Exception:
            log.exception("Can't queue the build requirements of %s %s yet", job.project, job.version)
            time.sleep(10)
        with contextlib.suppress(RuntimeError):  # The loop is closed once the master has stopped.
            self._loop.call_soon_threadsafe(self._finish, job.id)

    def _queue_needs(self, job: WaitingJob) -> None:
        target = self._settings.target(job.target)
        with self._database.connect() as connection:
            companions = {each.name: each.job_id for each in results_of(connection, job.companions)}
        for requirement in job.pending:
            needed = self._request(requirement, target, companions)
            with self._database.begin() as connection:
                if isinstance(needed, Diagnosis):
                    fail_to_settle(connection, job, needed)
                    return
                settle_need(connection, job, requirement, needed)

    def _request(
        self, requirement: str, target: Target, companions: Mapping[str, int | None]
    ) -> int | Diagnosis | None:
        """The id of the job that builds it, or None when there is no such release."""
        try:
            spec = Spec.parse(requirement)
        except UsageError:
            return None
        if spec.name in companions:
            return companions[spec.name]
        try:
            return request_release(
                self._database, self._files, self._settings, spec, target, priority=Priority.REQUIREMENT
            ).job_id
        except UsageError as error:
            return unusable_recipe(f"the build requirement {spec.name}", error)
        except FarmError as error:
            return Diagnosis(Reason.DOWNLOAD_FAILED, error.cause, error.remedy)

    def _finish(self, job_id: int) -> None:
        self._running.remove(job_id)
        self._on_settled()
