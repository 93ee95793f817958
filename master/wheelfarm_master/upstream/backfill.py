"""Queueing the recorded projects for a target that has just been added, without asking upstream."""

from sqlalchemy import Connection, select

from wheelfarm_master.database.state import write_state
from wheelfarm_master.database.tables.catalogue import farm_state, listings
from wheelfarm_master.queue.jobs import add_jobs
from wheelfarm_master.settings.model import Settings
from wheelfarm_master.upstream.wishes import jobs_from_record

BACKFILL = "backfill"
"""The key of the last project id that was done, while there are more to do."""

_BATCH = 200


def backfill_some(connection: Connection, settings: Settings) -> int | None:
    """Do the next batch of projects, and count the jobs added. None when there is nothing left to do."""
    # The lock keeps this batch's progress from overwriting a new start.
    after = connection.scalar(
        select(farm_state.c.value).where(farm_state.c.key == BACKFILL).with_for_update()
    )
    if after is None:
        return None
    query = select(listings.c.project_id).where(listings.c.project_id > after).order_by(listings.c.project_id)
    project_ids = connection.scalars(query.limit(_BATCH)).all()
    write_state(connection, BACKFILL, project_ids[-1] if len(project_ids) == _BATCH else None)
    return add_jobs(connection, jobs_from_record(connection, settings, project_ids))
