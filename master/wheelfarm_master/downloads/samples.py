"""Writing the activity table, from which the charts are drawn."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, text

from wheelfarm_master.reports.activity import MINUTE, UNSUMMED_MINUTES

_KEPT = timedelta(days=90)

_SAMPLE = text(f"""
    DELETE FROM activity WHERE minute < :start;
    INSERT INTO activity SELECT * FROM ({UNSUMMED_MINUTES}) AS minutes WHERE minute <= :settled
    ON CONFLICT DO NOTHING;
    INSERT INTO activity (minute, queued)
    SELECT :settled, coalesce(sum(jobs), 0) FROM job_counts WHERE state IN ('queued', 'waiting')
    ON CONFLICT (minute) DO UPDATE SET queued = greatest(activity.queued, excluded.queued)
""")


def sample_activity(connection: Connection) -> None:
    now = datetime.now(UTC).replace(second=0, microsecond=0)
    # A build that ended in the minute before this one may not be committed yet.
    connection.execute(_SAMPLE, {"start": now - _KEPT, "settled": now - 2 * MINUTE})
