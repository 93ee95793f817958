"""A whole check of a farm, which may be running meanwhile."""

from collections.abc import Iterator
from dataclasses import dataclass

from wheelfarm_master.actions import record_action
from wheelfarm_master.farm import Farm
from wheelfarm_master.maintenance.export_check import export_problems
from wheelfarm_master.maintenance.log_check import log_problems
from wheelfarm_master.maintenance.problems import Problem
from wheelfarm_master.maintenance.queue_check import queue_problems
from wheelfarm_master.maintenance.wheel_check import wheel_problems


@dataclass(frozen=True)
class Finding:
    problem: Problem
    repaired: bool


def check_farm(farm: Farm, *, repair: bool = False, thorough: bool = True) -> Iterator[Finding]:
    """Each problem as it is found. Without `thorough`, wheels are measured and not hashed."""
    for problem in _problems(farm, thorough):
        mend = problem.mend if repair else None
        if mend:
            mend()
            with farm.database.begin() as connection:
                record_action(connection, "check --repair", problem.description, problem.remedy)
        yield Finding(problem, repaired=mend is not None)


def _problems(farm: Farm, thorough: bool) -> Iterator[Problem]:
    # The store comes before the export, which is mended from it and may hold the only good copy.
    yield from wheel_problems(farm, thorough=thorough)
    yield from log_problems(farm)
    yield from queue_problems(farm)
    yield from export_problems(farm, thorough=thorough)
