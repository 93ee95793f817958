"""What the operator has asked the farm to follow, and the jobs that this calls for."""

from collections.abc import Sequence

from sqlalchemy import Connection, text

from wheelfarm_common.records import from_json
from wheelfarm_master.database.state import read_state
from wheelfarm_master.queue.jobs import NewJob
from wheelfarm_master.settings.model import Settings
from wheelfarm_master.upstream.following import RecordedProject, WatchAll, interest_in, wanted_jobs
from wheelfarm_master.upstream.releases import read_releases
from wheelfarm_master.upstream.stored import unpack

WATCH_ALL = "watch_all"

_LOCK = text("SELECT FROM projects WHERE id = ANY(:ids) ORDER BY name FOR NO KEY UPDATE")
_RECORDED = text("""
    SELECT id, watched_targets, content FROM projects JOIN listings ON project_id = id
    WHERE id = ANY(:ids) ORDER BY id
""")


def read_watch_all(connection: Connection) -> WatchAll | None:
    value = read_state(connection, WATCH_ALL)
    return None if value is None else from_json(WatchAll, value)


def jobs_from_record(connection: Connection, settings: Settings, project_ids: Sequence[int]) -> list[NewJob]:
    """Every job that watching wants of these projects, by their stored listings. Most may exist already."""
    values = {"ids": list(project_ids)}
    connection.execute(_LOCK, values)
    everything, rows = read_watch_all(connection), read_releases(connection, project_ids)
    jobs: list[NewJob] = []
    for project_id, watched_targets, content in connection.execute(_RECORDED, values):
        own = rows[project_id]
        project = RecordedProject(project_id, unpack(content), {version: own[version].id for version in own})
        followed = {version for version in own if own[version].followed}
        jobs += wanted_jobs(
            project, interest_in(project, watched_targets, everything, settings.targets, followed)
        )
    return jobs
