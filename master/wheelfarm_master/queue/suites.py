"""Jobs that run a project's own tests against the wheel that another job has ended with.

Such a job publishes nothing, and is never its release's newest. It ends as `upstream`, like any job that
leaves a wheel as it was, or as `skipped` if the farm could not run it. It never fails.
"""

from dataclasses import replace

from sqlalchemy import Connection, exists, func, insert, select, update

from wheelfarm_common.model.builds import GivenWheel
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.states import State
from wheelfarm_master.config.recipe_files import NO_RECIPE, WrittenRecipe
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.db.tables import jobs
from wheelfarm_master.queue.job_types import Audience, Kind, Origin, Priority
from wheelfarm_master.queue.results import JobResult, results_of

_SHARED = ("project_id", "release_id", "own_name", "own_version", "origin", "source", "target", "companions")
_TESTS = jobs.alias("tests")


def request_tests(connection: Connection, tested: JobResult, priority: Priority) -> JobResult | None:
    """The job that tests a result's wheel, found or added. None if the farm knows of no such wheel."""
    if tested.job_id is None or not tested.state.is_installable or tested.is_damaged:
        return None
    # The lock keeps two commands from adding one each.
    job = connection.execute(select(jobs).filter_by(id=tested.job_id).with_for_update(key_share=True)).one()
    if tested.wheels:
        wheel = GivenWheel(tested.wheels[0].filename, imported=tested.wheels[0])
    elif job.examine:
        wheel = from_json(GivenWheel, job.examine)
    else:
        return None
    earlier = select(jobs.c.id).filter_by(tested_job_id=job.id).where(jobs.c.state != State.SKIPPED.value)
    job_id = connection.scalar(earlier.where(jobs.c.examine["filename"].astext == wheel.filename))
    if job_id is None:
        written = from_json(WrittenRecipe, job.recipe) if job.recipe else NO_RECIPE
        recipe = written.recipe | Recipe(runtime_packages=tested.runtime_packages)
        new = insert(jobs).values(
            **{name: getattr(job, name) for name in _SHARED},
            kind=Kind.TEST.value,
            tested_job_id=job.id,
            examine=to_json(wheel),
            recipe=to_json(replace(written, recipe=recipe)),
            audience=Audience.COMMAND,
            newest=False,
            state=State.QUEUED.value,
            priority=priority,
        )
        job_id = connection.execute(new.returning(jobs.c.id)).scalar_one()
    else:
        waiting = update(jobs).filter_by(id=job_id, finished_at=None)
        connection.execute(waiting.values(priority=func.least(jobs.c.priority, priority)))
    announce(connection, Channel.QUEUE)
    return results_of(connection, [job_id])[0]


def request_idle_tests(connection: Connection, target: str) -> bool:
    """If nothing is queued for the target, test the latest published build that has not been."""
    if connection.scalar(select(jobs.c.id).filter_by(state=State.QUEUED.value, target=target).limit(1)):
        return False
    untested = select(jobs.c.id).filter_by(state=State.BUILT.value, target=target, newest=True)
    untested = untested.where(jobs.c.origin != Origin.IMPORT.value)
    untested = untested.where(~exists().where(_TESTS.c.tested_job_id == jobs.c.id))
    # Some may have lost their wheels, and must not hold up the others.
    job_ids = connection.scalars(untested.order_by(jobs.c.finished_at.desc()).limit(100)).all()
    return any(request_tests(connection, each, Priority.BACKLOG) for each in results_of(connection, job_ids))
