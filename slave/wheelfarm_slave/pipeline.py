"""One attempt at a task of any kind, from its order to its report."""

import os
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from wheelfarm_common.model.builds import BuildReport
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.text import one_line
from wheelfarm_common.protocol.tasks import BuildTask, ExamineTask, MetadataTask, SuiteTask, Task
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.downloads import Downloads
from wheelfarm_slave.building.slot import Slot
from wheelfarm_slave.building.source import keep_sdist
from wheelfarm_slave.repair.changes import whole_recipe
from wheelfarm_slave.repair.given_wheels import examine_first
from wheelfarm_slave.repair.next_try import first_step
from wheelfarm_slave.repair.planning import Plan
from wheelfarm_slave.sandbox.host_programs import writing_to
from wheelfarm_slave.tasks.build import build_source
from wheelfarm_slave.tasks.metadata import read_metadata
from wheelfarm_slave.tasks.suite import run_project_tests


def run_task(task: Task, slot: Slot) -> BuildReport:
    """Run one attempt. Raises only MachineError, for which no package is to blame."""
    metadata_only = isinstance(task, MetadataTask)
    with writing_to(slot.workspace), Attempt(task.order, slot, metadata_only=metadata_only) as attempt:
        repairs: list[str] = []

        def announce(sentence: str) -> None:
            repairs.append(one_line(sentence))
            attempt.log.note(repairs[-1])
            slot.farm.progress("repairing")

        report = _run_steps(task, attempt, announce)
        return replace(report, repairs=tuple(repairs), timings=dict(attempt.timings))


def _run_steps(task: Task, attempt: Attempt, announce: Callable[[str], None]) -> BuildReport:
    match task:
        case BuildTask():
            return build_source(attempt, announce)
        case ExamineTask():
            return examine_first(task.wheel, attempt, announce, lambda: build_source(attempt, announce))
        case MetadataTask():
            return read_metadata(attempt, announce)
        case SuiteTask():
            return run_project_tests(task.wheel, attempt)


def prefetch(task: Task, slot: Slot) -> None:
    """Put a build's sdist, root, layers and environment in the cache. No code of the package runs.

    It writes in the slot's workspace but not in its log. A failure is left for the attempt to report.
    """
    if not isinstance(task, BuildTask):
        return
    order = task.order
    with (
        suppress(FarmError),
        Attempt(order, replace(slot, log=Path(os.devnull))) as attempt,
        closing(Downloads(order.upstream)) as downloads,
    ):
        keep_sdist(order, downloads, attempt.roots.cache)
        attempt.prepare(whole_recipe(attempt.order, first_step(Plan(attempt, attempt.sdist()).start).change))
