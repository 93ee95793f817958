"""Deciding whether a wheel that the farm did not build must go to a slave to be examined.

Most wheels are plain Python, which the command can see from their files. It runs none of their code.
"""

import contextlib
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sqlalchemy import Connection

from wheelfarm_common.model.builds import GivenWheel
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.states import State
from wheelfarm_common.wheels.survey import survey_wheel
from wheelfarm_master.config.recipe_files import operator_recipe, shipped_recipe
from wheelfarm_master.db.leadership import master_is_running
from wheelfarm_master.farm import Farm
from wheelfarm_master.queue import examinations
from wheelfarm_master.queue.examinations import IMPORTED, Examined, read_examined
from wheelfarm_master.queue.jobs import Priority
from wheelfarm_master.queue.results import JobResult, results_of
from wheelfarm_master.upstream.client import UpstreamError
from wheelfarm_master.upstream.listing import ListedFile

MAX_SURVEYED_BYTES = 64 * 2**20
"""A larger wheel is left to a slave, so that it is not downloaded twice."""


class _NoSlaveError(Exception):
    """The wheel will do as it is, so the command must not wait for a slave that may never come."""


def examine_result(
    farm: Farm,
    result: JobResult,
    upstream_wheel: ListedFile | None,
    download: Callable[[ListedFile], Path],
    *,
    forced: bool = False,
) -> JobResult:
    """The result once its wheel is known to be plain or has been examined, or else the job that does so."""
    if result.job_id is None or result.diagnosis:
        return result
    with farm.database.connect() as connection:
        seen = read_examined(connection, result.job_id)
    if seen.wheel and not seen.state.is_final:
        with farm.database.begin() as connection:
            if forced and not seen.wheel.imported:
                examinations.build_instead(connection, seen)
            else:
                examinations.hurry_examination(connection, seen)
    elif _is_imported(result, seen):
        try:
            _examine_imported(farm, result, seen, Priority.OPERATOR)
        except _NoSlaveError as error:
            return replace(result, warnings=(*result.warnings, examinations.unexamined_warning(str(error))))
    elif result.state is State.UPSTREAM and not result.wheels and upstream_wheel:
        given = GivenWheel(upstream_wheel.filename, upstream_wheel.url, upstream_wheel.hashes)
        try:
            if not _examine(farm, result, seen, given, upstream_wheel.size, lambda: download(upstream_wheel)):
                return result
        except UpstreamError as error:
            return replace(result, warnings=(examinations.unexamined_warning(f"{error.cause}."),))
        except _NoSlaveError as error:
            return replace(result, warnings=(*result.warnings, examinations.unexamined_warning(str(error))))
    else:
        return result
    with farm.database.connect() as connection:
        return results_of(connection, [result.job_id])[0]


def examine_import(farm: Farm, job_id: int) -> None:
    """For a wheel that has just been imported. With no slave at hand, it waits until someone asks for it."""
    with farm.database.connect() as connection:
        [result], seen = results_of(connection, [job_id]), read_examined(connection, job_id)
        has_slave = examinations.has_slave_for(connection, result.target)
    if has_slave and _is_imported(result, seen):
        with contextlib.suppress(_NoSlaveError):
            _examine_imported(farm, result, seen, Priority.FRESH)


def _is_imported(result: JobResult, seen: Examined) -> bool:
    was_cancelled = result.state is State.SKIPPED and seen.wheel and seen.wheel.imported
    return bool(result.wheels and (result.note == IMPORTED or was_cancelled))


def _examine_imported(farm: Farm, result: JobResult, seen: Examined, priority: Priority) -> None:
    wheel = result.wheels[0]
    with tempfile.TemporaryDirectory(dir=farm.files.spool, prefix="survey-") as folder:

        def fetch() -> Path:
            farm.files.copy_to(wheel.sha256, Path(folder, "wheel"))
            return Path(folder, "wheel")

        _examine(farm, result, seen, GivenWheel(wheel.filename, imported=wheel), wheel.size, fetch, priority)


def _examine(
    farm: Farm,
    result: JobResult,
    seen: Examined,
    wheel: GivenWheel,
    size: int | None,
    fetch: Callable[[], Path],
    priority: Priority = Priority.OPERATOR,
) -> bool:
    """Whether the job was opened again."""
    place = (farm.settings, result.name, str(result.version), result.target)
    operators = operator_recipe(*place)
    is_same = seen.wheel and seen.wheel.filename == wheel.filename and seen.recipe_digest == operators.digest
    if is_same and result.state.is_installable:
        return False
    recipe = shipped_recipe(*place).recipe | operators.recipe
    # After an attempt, a result shows that attempt's findings until another one replaces them.
    needs_slave = (
        recipe.check or recipe.runtime_packages or seen.has_attempts or not result.state.is_installable
    )
    may_be_plain = wheel.filename.endswith("-any.whl") and (size or 0) <= MAX_SURVEYED_BYTES
    is_plain = may_be_plain and not needs_slave and _is_plain(fetch())
    with farm.database.begin() as connection:
        if is_plain:
            examinations.mark_plain(connection, seen, wheel, operators.digest)
        elif result.state.is_installable and _lacks_slave(connection, result.target):
            raise _NoSlaveError(f"No slave for {result.target} is connected.")
        else:
            examinations.queue_examination(connection, seen, wheel, priority)
    return not is_plain


def _lacks_slave(connection: Connection, target: str) -> bool:
    """With no master running, the command starts a farm of its own."""
    return master_is_running(connection) and not examinations.has_slave_for(connection, target)


def _is_plain(wheel: Path) -> bool:
    try:
        return survey_wheel(wheel).is_plain
    except InvalidWheelError:
        return False
