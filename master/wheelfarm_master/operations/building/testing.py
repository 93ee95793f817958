"""For `--test`: running each release's own tests, once the command has its wheels."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Engine

from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_master.operations.building.plan import Plan
from wheelfarm_master.operations.building.planned_build import PlannedBuild, Results
from wheelfarm_master.operations.building.wait import Waiting
from wheelfarm_master.queue.job_types import Priority
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.queue.suites import request_tests


def run_tests(database: Engine, plan: Plan, results: Results, waiting: Waiting) -> Plan:
    """The plan with a result in each of its builds, which has what the tests showed."""
    builds = [line for line in plan.lines if isinstance(line, PlannedBuild)]
    tested = [build.result or results[build.key] for build in builds]
    waiting.take_turn(
        lambda: any(not job.state.is_final for job in _request(database, tested, keep=False).values())
    )
    asked = _request(database, tested, keep=True)
    ended = dict(zip(asked, waiting.wait(list(asked.values())), strict=True))
    finished = iter(
        replace(build, result=_with_tests(result, ended.get(result.job_id)))
        for build, result in zip(builds, tested, strict=True)
    )
    return replace(
        plan, lines=tuple(next(finished) if isinstance(x, PlannedBuild) else x for x in plan.lines)
    )


def _request(database: Engine, tested: Sequence[JobResult], *, keep: bool) -> dict[int | None, JobResult]:
    """By the id of each tested job. Without `keep`, this only shows what would be queued."""
    asked: dict[int | None, JobResult] = {}
    for result in tested:
        with database.connect() as connection:
            if job := request_tests(connection, result, Priority.OPERATOR):
                asked[result.job_id] = job
            if keep:
                connection.commit()
    return asked


def _with_tests(result: JobResult, job: JobResult | None) -> JobResult:
    if not result.state.is_installable:
        return result
    if job is None or job.tests is None:
        why = job.note if job else "The farm has not examined this wheel."
        sentence = f"Its tests were not run ({str(why).rstrip('.')}): run this command again later."
        return replace(result, warnings=(*result.warnings, WheelWarning(WarningCode.NOT_CHECKED, sentence)))
    # A result that was tested before has some of these already.
    warnings = tuple(dict.fromkeys([*result.warnings, *job.warnings]))
    return replace(result, tests=job.tests, test_job_id=job.job_id, warnings=warnings)
