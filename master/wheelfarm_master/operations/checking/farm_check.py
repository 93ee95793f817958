"""A whole check of a farm, which may be running meanwhile."""

import contextlib
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from sqlalchemy import Engine

from wheelfarm_common.model.errors import FarmError
from wheelfarm_master.db.history import record_action
from wheelfarm_master.farm import Farm
from wheelfarm_master.operations.checking.export_check import export_problems
from wheelfarm_master.operations.checking.problem import Problem
from wheelfarm_master.operations.checking.queue_check import queue_problems
from wheelfarm_master.operations.checking.storage_check import log_problems, source_problems, wheel_problems


@dataclass(frozen=True)
class Finding:
    problem: Problem
    repaired: bool


def check_farm(farm: Farm, *, repair: bool = False, thorough: bool = True) -> Iterator[Finding]:
    """Each problem as it is found. Without `thorough`, wheels are measured and not hashed."""
    with contextlib.ExitStack() as at_the_end:
        # Withdrawing a wheel outdates the export's pages, which would be reported as problems of their own.
        for problem in _problems(farm, operator.call if repair else at_the_end.callback, thorough):
            yield _repair(farm.database, problem) if repair else Finding(problem, repaired=False)


def _repair(database: Engine, problem: Problem) -> Finding:
    """A repair that fails must not keep the others from being tried."""
    if problem.mend is None:
        return Finding(problem, repaired=False)
    try:
        problem.mend()
    except (FarmError, OSError) as error:
        return Finding(replace(problem, remedy=f"The repair failed. {error}", mend=None), repaired=False)
    with database.begin() as connection:
        record_action(connection, "check --repair", problem.description, problem.remedy)
    if problem.remaining:
        return Finding(replace(problem, remedy=problem.remaining, mend=None), repaired=False)
    return Finding(problem, repaired=True)


def _problems(
    farm: Farm, schedule: Callable[[Callable[[], None]], object], thorough: bool
) -> Iterator[Problem]:
    # The store comes before the export, which is mended from it and may hold the only good copy.
    yield from wheel_problems(
        farm.database, farm.files, farm.settings.export_dir, schedule, thorough=thorough
    )
    yield from source_problems(farm.database, farm.files, thorough=thorough)
    yield from log_problems(farm.database, farm.logs)
    yield from queue_problems(farm.database)
    yield from export_problems(farm, thorough=thorough)
