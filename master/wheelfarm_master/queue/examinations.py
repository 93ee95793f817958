"""Jobs that examine a wheel which the farm did not build: upstream's, or an imported one.

Such a job has already ended as `upstream` or `built`. It is opened again with the wheel in its `examine`
column, and ends as before if the wheel will do. Otherwise the same attempt builds the sdist.
"""

from dataclasses import dataclass

from sqlalchemy import Connection, exists, select, update

from wheelfarm_common.model.builds import GivenWheel
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.states import State
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_master.config.recipe_files import WrittenRecipe
from wheelfarm_master.db.tables import attempts, jobs, slaves
from wheelfarm_master.queue.attempts import apply_event
from wheelfarm_master.queue.job_types import Priority
from wheelfarm_master.queue.transitions import ToExamine


@dataclass(frozen=True)
class Examined:
    """What a job's row says about its examination."""

    job_id: int
    state: State
    wheel: GivenWheel | None
    recipe: WrittenRecipe | None
    has_attempts: bool


def read_examined(connection: Connection, job_id: int) -> Examined:
    has_attempts = exists().where(attempts.c.job_id == jobs.c.id).label("has_attempts")
    row = connection.execute(select(jobs, has_attempts).where(jobs.c.id == job_id)).one()
    wheel = row.examine and from_json(GivenWheel, row.examine)
    recipe = row.recipe and from_json(WrittenRecipe, row.recipe)
    return Examined(row.id, State(row.state), wheel, recipe, row.has_attempts)


def record_wheel(
    connection: Connection, seen: Examined, wheel: GivenWheel, priority: Priority | None
) -> None:
    """With a priority, queue the job for a slave. Without, a slave would learn nothing from the wheel."""
    connection.execute(select(jobs.c.id).filter_by(id=seen.job_id).with_for_update(key_share=True))
    # The wheel was read outside any transaction, and another command may have been quicker.
    if read_examined(connection, seen.job_id) != seen:
        return
    change = update(jobs).filter_by(id=seen.job_id)
    connection.execute(change.values(examine=to_json(wheel)))
    if priority is not None:
        connection.execute(change.values(priority=priority, retries=0, source=None))
        apply_event(connection, [seen.job_id], ToExamine())


def unexamined_warning(why: str) -> WheelWarning:
    sentence = f"The wheel was not examined ({why.rstrip('.')}), so it may need Debian packages"
    return WheelWarning(WarningCode.NOT_CHECKED, f"{sentence}: run `wheelfarm build` for it again later.")


def has_slave_for(connection: Connection, target: str) -> bool:
    """Whether a slave for the target is connected."""
    able = select(slaves.c.name).where(slaves.c.connected, ~slaves.c.revoked, ~slaves.c.draining)
    able = able.where(slaves.c.targets.contains([target]))
    return connection.scalar(able.limit(1)) is not None
