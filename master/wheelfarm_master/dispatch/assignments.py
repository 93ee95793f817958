"""Claiming jobs for the slaves that have room, and writing each as a task."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection, Engine

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.protocol.tasks import Task
from wheelfarm_master.config.recipe_files import WrittenRecipe, operator_recipe
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.queue.attempts import after_attempt, end_attempt
from wheelfarm_master.queue.build_orders import unusable_recipe, write_task
from wheelfarm_master.queue.claims import Capacity, Claim, Job, claim_jobs, next_job
from wheelfarm_master.queue.jobs import NO_SDIST, record_recipe
from wheelfarm_master.queue.results import results_of
from wheelfarm_master.queue.root_updates import updated_to
from wheelfarm_master.queue.transitions import Failed, Returned


@frozen
class FreeSlot:
    slave: str
    instance: str
    capacity: Capacity


@frozen
class Assignment:
    claim: Claim
    task: Task

    @property
    def min_memory_mb(self) -> int:
        return max(self.claim.job.min_memory_mb, self.task.order.recipe.memory_mb or 0)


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

        Only its recipe shows how much memory a job demands. That is noted on the job, and later claims by
        smaller slaves pass it over.
        """
        job = claim.job
        try:
            recipe = self._recipe(job)
            assignment = Assignment(claim, self._task(connection, job, recipe))
        except UsageError as error:
            unusable = Failed(unusable_recipe(job.project, error))
            end_attempt(connection, claim, after_attempt(job.standing, unusable))
            return None
        if job.sdist is None and job.examine is None:
            end_attempt(connection, claim, after_attempt(job.standing, Failed(NO_SDIST)))
            return None
        if assignment.min_memory_mb > capacity.memory_mb:
            too_large = after_attempt(job.standing, Returned(min_memory_mb=assignment.min_memory_mb))
            end_attempt(connection, claim, too_large, remark="its recipe asks for more memory")
            # Another slave may be idle, and may have been passed over while this claim held the job.
            announce(connection, Channel.QUEUE)
            return None
        if job.recipe is None and recipe.digest:
            record_recipe(connection, job.id, recipe)
        return assignment

    def _recipe(self, job: Job) -> WrittenRecipe:
        return job.recipe or operator_recipe(self._settings, job.project, job.version, job.target)

    def _task(self, connection: Connection, job: Job, recipe: WrittenRecipe) -> Task:
        task = write_task(self._settings, job, recipe, self._updated_to)
        if not job.companions:
            return task
        own_wheels = {each.name: each.wheels for each in results_of(connection, job.companions)}
        return replace(task, order=replace(task.order, own_wheels=own_wheels))

    def peek(self, capacity: Capacity) -> Task | None:
        with self._database.connect() as connection, contextlib.suppress(UsageError):
            job = next_job(connection, capacity)
            if job and job.sdist:
                return self._task(connection, job, self._recipe(job))
        return None
