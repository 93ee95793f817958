"""Deciding whether a wheel that the farm did not build must go to a slave to be examined.

Most wheels are plain Python, which the command can see from their files. It runs none of their code.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sqlalchemy import Engine

from wheelfarm_common.index_pages.listing import ListedFile
from wheelfarm_common.model.builds import GivenWheel
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.wheels.survey import survey_wheel
from wheelfarm_master.config.recipe_files import operator_recipe, shipped_recipe
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.leadership import master_is_running
from wheelfarm_master.queue.examinations import has_slave_for, read_examined, record_wheel, unexamined_warning
from wheelfarm_master.queue.job_types import Kind, Priority
from wheelfarm_master.queue.results import JobResult, results_of
from wheelfarm_master.storage.blobs import BlobStore
from wheelfarm_master.upstream.errors import UpstreamError

MAX_SURVEYED_BYTES = 64 * 2**20
"""A larger wheel is left to a slave, so that it is not downloaded twice."""


@frozen
class Examiner:
    """Each method gives the result if its wheel is plain or has been examined, and else the open job."""

    database: Engine
    files: BlobStore
    settings: Settings
    priority: Priority = Priority.OPERATOR

    def examine(
        self, result: JobResult, upstream_wheel: ListedFile | None, download: Callable[[ListedFile], Path]
    ) -> JobResult:
        if result.wheels or upstream_wheel is None:
            return self.examine_imported(result)
        given = GivenWheel(upstream_wheel.filename, upstream_wheel.url, upstream_wheel.hashes)
        try:
            return self._examine(result, given, upstream_wheel.size, lambda _: download(upstream_wheel))
        except UpstreamError as error:
            return replace(result, warnings=(unexamined_warning(f"{error.cause}."),))

    def examine_imported(self, result: JobResult) -> JobResult:
        if not result.wheels:
            return result
        wheel = result.wheels[0]

        def copy_into(folder: Path) -> Path:
            self.files.copy_to(wheel.sha256, folder / "wheel")
            return folder / "wheel"

        return self._examine(result, GivenWheel(wheel.filename, imported=wheel), wheel.size, copy_into)

    def _examine(
        self, result: JobResult, wheel: GivenWheel, size: int | None, fetch: Callable[[Path], Path]
    ) -> JobResult:
        if result.job_id is None or result.kind is not Kind.EXAMINE or not result.state.is_installable:
            return result
        with self.database.connect() as connection:
            seen = read_examined(connection, result.job_id)
        if seen.wheel and seen.wheel.filename == wheel.filename and seen.state is result.state:
            return result
        place = (self.settings, result.name, str(result.version), result.target)
        recipe = shipped_recipe(*place).recipe | (seen.recipe or operator_recipe(*place)).recipe
        # After an attempt, a result shows that attempt's findings until another one replaces them.
        needs_slave = recipe.check or recipe.runtime_packages or seen.has_attempts
        may_be_plain = wheel.filename.endswith("-any.whl") and (size or 0) <= MAX_SURVEYED_BYTES
        is_plain = may_be_plain and not needs_slave and self._is_plain(fetch)
        with self.database.begin() as connection:
            # The wheel will do as it is, so nobody should wait for a slave that may never come.
            # With no master running, the command starts a farm of its own.
            if (
                not is_plain
                and master_is_running(connection)
                and not has_slave_for(connection, result.target)
            ):
                warning = unexamined_warning(f"No slave for {result.target} is connected.")
                return replace(result, warnings=(*result.warnings, warning))
            if seen.state.is_installable:
                record_wheel(connection, seen, wheel, None if is_plain else self.priority)
            return results_of(connection, [result.job_id])[0]

    def _is_plain(self, fetch: Callable[[Path], Path]) -> bool:
        with self.files.scratch("survey") as folder:
            try:
                return survey_wheel(fetch(folder)).is_plain
            except InvalidWheelError:
                return False
