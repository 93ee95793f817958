"""Jobs that examine a wheel which the farm did not build: upstream's, or an imported one.

Such a job has already ended as `upstream` or `built`. It is opened again with the wheel in its `examine`
column, and ends as before if the wheel will do. Otherwise the same attempt builds the sdist.
"""

from typing import NamedTuple

from sqlalchemy import Connection, exists, select, update

from wheelfarm_common.model.builds import GivenWheel
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.states import State
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_master.config.recipe_files import WrittenRecipe
from wheelfarm_master.db.batches import among
from wheelfarm_master.db.tables import attempts, jobs, projects, releases, slaves, wheels
from wheelfarm_master.queue.attempts import apply_event
from wheelfarm_master.queue.job_types import Kind, Priority
from wheelfarm_master.queue.results import NAMED_JOBS
from wheelfarm_master.queue.transitions import ToExamine


@frozen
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


class Accepted(NamedTuple):
    """A release's newest job, which has found that upstream's wheel will do."""

    job_id: int
    filename: str
    recipe_digest: str
    is_pinned: bool


_HAS_OWN_WHEEL = exists().where(wheels.c.release_id == jobs.c.release_id, wheels.c.target == jobs.c.target)
_ACCEPTED = (
    select(projects.c.name, releases.c.version, jobs.c.target)
    .add_columns(jobs.c.id, jobs.c.examine["filename"].astext, jobs.c.recipe_digest, releases.c.pinned)
    .select_from(NAMED_JOBS)
    .where(among(projects.c.name, "names"), ~projects.c.private, jobs.c.newest, ~_HAS_OWN_WHEEL)
    .where(jobs.c.state == State.UPSTREAM.value, jobs.c.kind == Kind.EXAMINE.value)
    .where(jobs.c.examine.is_not(None), jobs.c.diagnosis.is_(None))
)


def accepted_wheels(connection: Connection, names: list[str]) -> dict[tuple[str, str, str], Accepted]:
    """By project, version and target. A request for that wheel, with that recipe, would change nothing."""
    rows = connection.execute(_ACCEPTED, {"names": names})
    return {(name, version, target): Accepted(*rest) for name, version, target, *rest in rows}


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
