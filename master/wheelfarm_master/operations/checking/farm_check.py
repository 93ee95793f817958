"""A whole check of a farm, which may be running meanwhile."""

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace

from sqlalchemy import Engine

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_master.db.history import record_action
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.export import Export
from wheelfarm_master.operations.checking.export_check import export_problems
from wheelfarm_master.operations.checking.problem import Problem
from wheelfarm_master.operations.checking.queue_check import queue_problems
from wheelfarm_master.operations.checking.storage_check import log_problems, source_problems, wheel_problems


@frozen
class Finding:
    problem: Problem
    repaired: bool


def check_farm(farm: Farm, *, repair: bool = False, thorough: bool = True) -> Iterator[Finding]:
    """Each problem as it is found. Without `thorough`, wheels are measured and not hashed."""
    database, files, settings = farm.database, farm.files, farm.settings
    with contextlib.ExitStack() as at_the_end:
        # Withdrawing a wheel outdates the export's pages, which would be reported as problems of their own.
        schedule: Callable[[Callable[[], None]], object] = operator.call if repair else at_the_end.callback
        # The store comes before the export, which is mended from it and may hold the only good copy.
        checks = [
            wheel_problems(database, files, settings.export_dir, schedule, thorough=thorough),
            source_problems(database, files, thorough=thorough),
            log_problems(database, farm.logs),
            queue_problems(database),
        ]
        if settings.export_dir:
            export = Export(settings.export_dir, database, files, settings, thorough=thorough)
            checks.append(export_problems(database, export))
        for problem in itertools.chain(*checks):
            yield _repair(database, problem) if repair else Finding(problem, repaired=False)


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
