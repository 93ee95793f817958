"""Jobs that examine a wheel which the farm did not build: upstream's, or an imported one.

Such a job has already ended as `upstream` or `built`. It is opened again with the wheel in its `examine`
column, and ends as before if the wheel will do. Otherwise the same attempt builds the sdist.
"""

from dataclasses import dataclass

from sqlalchemy import Connection, exists, select, update

from wheelfarm_common.model.builds import BuildReport, GivenWheel
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.states import State
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_master.catalogue.releases import lock_projects
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.db.tables import attempts, jobs, slaves
from wheelfarm_master.queue.attempts import Transition, cancel_attempts, end_attempt
from wheelfarm_master.queue.claims import Claim
from wheelfarm_master.queue.jobs import Priority

IMPORTED = "imported"
"""The note of a job whose result is an imported wheel."""
EXAMINED = "examined"
"""The outcome of an attempt that left the wheel as it was."""


@dataclass(frozen=True)
class Examined:
    """What a job's row says about its examination."""

    job_id: int
    project_id: int
    state: State
    wheel: GivenWheel | None
    recipe_digest: str
    has_attempts: bool


def read_examined(connection: Connection, job_id: int) -> Examined:
    has_attempts = exists().where(attempts.c.job_id == jobs.c.id).label("has_attempts")
    row = connection.execute(select(jobs, has_attempts).where(jobs.c.id == job_id)).one()
    wheel = row.examine and from_json(GivenWheel, row.examine)
    return Examined(
        row.id, row.project_id, State(row.state), wheel, row.recipe_digest or "", row.has_attempts
    )


def _lock_unchanged(connection: Connection, seen: Examined) -> bool:
    """Its wheel was read outside any transaction, and another command may have been quicker."""
    lock_projects(connection, [seen.project_id])
    newest = select(jobs.c.newest).filter_by(id=seen.job_id).with_for_update(key_share=True)
    return bool(connection.scalar(newest)) and read_examined(connection, seen.job_id) == seen


def mark_plain(connection: Connection, seen: Examined, wheel: GivenWheel, recipe_digest: str) -> None:
    """Note that the wheel was read, and that a slave would learn nothing from loading it."""
    if _lock_unchanged(connection, seen):
        change = update(jobs).filter_by(id=seen.job_id)
        connection.execute(change.values(examine=to_json(wheel), recipe_digest=recipe_digest))


def queue_examination(connection: Connection, seen: Examined, wheel: GivenWheel, priority: Priority) -> None:
    if _lock_unchanged(connection, seen):
        change = update(jobs).filter_by(id=seen.job_id).values(examine=to_json(wheel), retries=0)
        connection.execute(
            change.values(state=State.QUEUED.value, priority=priority, note=None, finished_at=None)
        )
        announce(connection, Channel.QUEUE)


def hurry_examination(connection: Connection, seen: Examined) -> None:
    if _lock_unchanged(connection, seen):
        change = update(jobs).filter_by(id=seen.job_id)
        connection.execute(change.values(priority=Priority.OPERATOR, not_before=None))
        announce(connection, Channel.QUEUE)


def build_instead(connection: Connection, seen: Examined) -> None:
    """Turn an open examination into a forced build."""
    if _lock_unchanged(connection, seen):
        cancel_attempts(connection, [seen.job_id])
        change = update(jobs).filter_by(id=seen.job_id)
        connection.execute(change.values(state=State.QUEUED.value, examine=None, forced=True))
        announce(connection, Channel.QUEUE)


def end_examination(
    connection: Connection, claim: Claim, report: BuildReport, log_size: int | None = None
) -> Transition | None:
    """End an attempt whose wheel will do. None when it had already ended."""
    is_imported = bool(claim.job.examine and claim.job.examine.imported)
    transition = Transition(EXAMINED, State.BUILT if is_imported else State.UPSTREAM)
    if not end_attempt(connection, claim, transition, report, log_size):
        return None
    if is_imported:
        connection.execute(update(jobs).filter_by(id=claim.job.id).values(note=IMPORTED))
    return transition


def end_unexamined(
    connection: Connection, claim: Claim, why: str, log_size: int | None = None
) -> Transition | None:
    """The farm's own trouble is no fault of the wheel. The next request for it tries again."""
    report = BuildReport(State.UPSTREAM, warnings=(unexamined_warning(why),))
    if transition := end_examination(connection, claim, report, log_size):
        connection.execute(update(jobs).filter_by(id=claim.job.id).values(examine=None))
    return transition


def unexamined_warning(why: str) -> WheelWarning:
    sentence = f"The wheel was not examined, so it may need Debian packages that are not named here. {why}"
    return WheelWarning(WarningCode.NOT_CHECKED, sentence)


def has_slave_for(connection: Connection, target: str) -> bool:
    """Whether a slave for the target is connected."""
    able = select(slaves.c.name).where(slaves.c.connected, ~slaves.c.revoked, ~slaves.c.draining)
    able = able.where(slaves.c.targets.contains([target]))
    return connection.scalar(able.limit(1)) is not None
