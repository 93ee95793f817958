"""Claiming jobs for the slaves that have room, and writing each as an order."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from wheelfarm_common.model.builds import BuildOrder, Diagnosis
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.config.recipe_files import operator_recipe
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.farm import Farm
from wheelfarm_master.queue.attempts import Transition, end_attempt, failed
from wheelfarm_master.queue.claims import Capacity, Claim, Job, claim_jobs, next_job
from wheelfarm_master.queue.jobs import NO_SDIST


@dataclass(frozen=True)
class FreeSlot:
    slave: str
    instance: str
    capacity: Capacity


@dataclass(frozen=True)
class Assignment:
    claim: Claim
    order: BuildOrder

    @property
    def min_memory_mb(self) -> int:
        return max(self.claim.job.min_memory_mb, self.order.recipe.memory_mb or 0)


def write_order(settings: Settings, job: Job) -> BuildOrder | Diagnosis:
    """The order for a job, or why there can be none."""
    if job.sdist is None:
        return NO_SDIST
    try:
        recipe = operator_recipe(settings, job.project, job.version, job.target)
    except UsageError as error:
        summary = f"The project's recipe can't be used. {error.cause}."
        return Diagnosis(Reason.UNKNOWN, summary, f"{error.remedy} Then requeue.", subject="recipe")
    limits = settings.limits
    return BuildOrder(
        project=job.project,
        version=job.version,
        target=settings.target(job.target),
        sdist=job.sdist,
        upstream=settings.upstream,
        released=job.released,
        recipe=recipe,
        learned=job.learned,
        limits=replace(limits, timeout=recipe.timeout or limits.timeout),
        refused_requirements=job.refused_requirements,
    )


class Assigner:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._claims = 0

    def fill(self, free_slots: Sequence[FreeSlot]) -> list[Assignment | None]:
        """One job for each free_slot, where there is one. A single commit covers them all."""
        exhausted: set[Capacity] = set()
        filled: dict[str, Assignment] = {}
        with self._farm.database.begin() as connection:
            for capacity, alike in itertools.groupby(free_slots, lambda free_slot: free_slot.capacity):
                unfilled = {free_slot.slave: free_slot.instance for free_slot in alike}
                while unfilled and capacity not in exhausted:
                    claims = claim_jobs(connection, unfilled, capacity, self._claims)
                    self._claims += len(claims)
                    if not claims:
                        exhausted.add(capacity)
                    for claim in claims:
                        if assignment := self._assign(connection, claim, capacity):
                            filled[claim.slave] = assignment
                            del unfilled[claim.slave]
        return [filled.get(free_slot.slave) for free_slot in free_slots]

    def _assign(self, connection: Connection, claim: Claim, capacity: Capacity) -> Assignment | None:
        """None, with the attempt ended, when its slave can't have the job after all."""
        order = write_order(self._farm.settings, claim.job)
        if isinstance(order, Diagnosis):
            end_attempt(connection, claim, failed(order))
            return None
        assignment = Assignment(claim, order)
        if assignment.min_memory_mb <= capacity.memory_mb:
            return assignment
        too_large = Transition("returned", State.QUEUED, min_memory_mb=assignment.min_memory_mb)
        end_attempt(connection, claim, too_large, remark="its recipe asks for more memory")
        return None

    def peek(self, capacity: Capacity) -> BuildOrder | None:
        with self._farm.database.connect() as connection:
            job = next_job(connection, capacity)
        order = job and write_order(self._farm.settings, job)
        return order if isinstance(order, BuildOrder) else None
