"""Ending and reviving jobs whose releases have changed upstream."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from packaging.version import Version
from sqlalchemy import Connection, text

from wheelfarm_common.outcomes import State
from wheelfarm_common.targets import Target
from wheelfarm_master.queue.decisions import end_open_jobs
from wheelfarm_master.queue.jobs import NewJob, Priority, renew_jobs
from wheelfarm_master.upstream.following import DELETED, QUARANTINED, YANKED, StandingJob, Verdict, review
from wheelfarm_master.upstream.listing import Listing

_STANDING = text("""
    SELECT jobs.id, jobs.project_id, release_id, version, target, state, note, forced, pinned, priority, turn
    FROM jobs JOIN releases ON releases.id = release_id
    WHERE release_id = ANY(:releases) AND newest
      AND (finished_at IS NULL OR state = 'upstream' OR reason = 'no-sdist' OR note = ANY(:notes))
    ORDER BY jobs.id
""")


def review_jobs(
    connection: Connection,
    release_ids: Sequence[int],
    listings: Mapping[int, Listing],
    targets: Mapping[str, Target],
) -> None:
    """Bring these releases' jobs in line with their projects' listings."""
    if not release_ids:
        return
    renewed = []
    ended: dict[Verdict, list[int]] = defaultdict(list)
    values = {"releases": list(release_ids), "notes": [YANKED, DELETED, QUARANTINED]}
    for row in connection.execute(_STANDING, values).all():
        job = StandingJob(Version(row.version), row.target, State(row.state), row.forced, row.pinned)
        verdict = review(job, listings[row.project_id], targets)
        if verdict is None:
            continue
        if job.state.is_final:
            place = (row.project_id, row.release_id, row.target, Priority(row.priority))
            renewed.append(NewJob(*place, verdict.state, row.turn, row.forced))
        else:
            ended[verdict].append(row.id)
    for verdict, job_ids in ended.items():
        end_open_jobs(connection, job_ids, verdict.state, verdict.note)
    renew_jobs(connection, renewed)
