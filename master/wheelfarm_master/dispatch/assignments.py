"""Claiming jobs for the slaves that have room, and writing each as a task."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection, Engine

from wheelfarm_common.model.builds import Diagnosis, Sdist
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.protocol.tasks import BuildTask, ExamineTask, Task
from wheelfarm_master.catalogue.choice import pc_wheel
from wheelfarm_master.catalogue.private_names import is_private
from wheelfarm_master.config.recipe_files import operator_recipe
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.queue.attempts import RETURNED, end_attempt, failed
from wheelfarm_master.queue.build_orders import unusable_recipe, write_order
from wheelfarm_master.queue.claims import Capacity, Claim, Job, claim_jobs, next_job
from wheelfarm_master.queue.jobs import NO_SDIST, record_recipe
from wheelfarm_master.queue.root_updates import updated_to


@dataclass(frozen=True)
class FreeSlot:
    slave: str
    instance: str
    capacity: Capacity


@dataclass(frozen=True)
class Assignment:
    claim: Claim
    task: Task

    @property
    def min_memory_mb(self) -> int:
        return max(self.claim.job.min_memory_mb, self.task.order.recipe.memory_mb or 0)


@dataclass(frozen=True)
class _WrittenTask:
    task: Task
    recipe_digest: str


class Assigner:
    def __init__(self, database: Engine, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        self._claims = 0
        self._updated_to = 0

    def fill(self, free_slots: Sequence[FreeSlot]) -> list[Assignment | None]:
        """One job for each free slot, where there is one. A single commit covers them all."""
        exhausted: set[Capacity] = set()
        filled: dict[str, Assignment] = {}
        with self._database.begin() as connection:
            for capacity, alike in itertools.groupby(free_slots, lambda free_slot: free_slot.capacity):
                unfilled = {free_slot.slave: free_slot.instance for free_slot in alike}
                while unfilled and capacity not in exhausted:
                    claims = claim_jobs(connection, unfilled, capacity, self._claims)
                    self._claims += len(claims)
                    if not claims:
                        exhausted.add(capacity)
                    elif not filled:
                        self._updated_to = updated_to(connection, self._settings)
                    for claim in claims:
                        if assignment := self._assign(connection, claim, capacity):
                            filled[claim.slave] = assignment
                            del unfilled[claim.slave]
        return [filled.get(free_slot.slave) for free_slot in free_slots]

    def _assign(self, connection: Connection, claim: Claim, capacity: Capacity) -> Assignment | None:
        """None, with the attempt ended, when its slave can't have the job after all.

        Recipes are files, so only a claim shows what a job demands. That is noted on the job, and later
        claims by such slaves pass it over.
        """
        job = claim.job
        if job.examine and job.examine.imported and is_private(connection, job.project):
            job = replace(job, sdist=None)
        written = self._task(job)
        if isinstance(written, Diagnosis):
            end_attempt(connection, claim, failed(written))
            return None
        assignment = Assignment(claim, written.task)
        if assignment.min_memory_mb > capacity.memory_mb:
            too_large = replace(RETURNED, min_memory_mb=assignment.min_memory_mb)
            end_attempt(connection, claim, too_large, remark="its recipe asks for more memory")
        else:
            if written.recipe_digest != job.recipe_digest:
                record_recipe(connection, job.id, written.recipe_digest)
            return assignment
        # Another slave may be idle, and may have been passed over while this claim held the job.
        announce(connection, Channel.QUEUE)
        return None

    def _task(self, job: Job) -> _WrittenTask | Diagnosis:
        """The task for a job, or why there can be none."""
        if job.sdist is None and job.examine is None:
            return NO_SDIST
        try:
            recipe = operator_recipe(self._settings, job.project, job.version, job.target)
            order = write_order(self._settings, job, job.sdist or Sdist("", ""), recipe)
            if wheel := pc_wheel(job.upstream_wheels, order.target):
                order = replace(order, pc_wheel=Sdist(wheel.filename, wheel.url, wheel.hashes))
            order = replace(order, updated_to=self._updated_to)
            task = ExamineTask(order, job.examine) if job.examine else BuildTask(order)
            return _WrittenTask(task, recipe.digest)
        except UsageError as error:
            return unusable_recipe(job.project, error)

    def peek(self, capacity: Capacity) -> Task | None:
        with self._database.connect() as connection:
            job = next_job(connection, capacity)
        written = job and self._task(job)
        return written.task if isinstance(written, _WrittenTask) else None
