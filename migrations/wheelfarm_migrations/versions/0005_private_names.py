"""Private names, and which wheels were built from upstream's source."""

from alembic import op

revision = "0005"
down_revision = "0004"

_COLUMNS = """
ALTER TABLE projects ADD private boolean NOT NULL DEFAULT false, ADD unconfirmed_since timestamptz;
ALTER TABLE wheels ADD from_upstream boolean NOT NULL DEFAULT true;
UPDATE wheels SET from_upstream = false WHERE attempt_id IS NULL;
"""

# An imported name stays public if upstream had a release before the first import. Where upstream gives no
# upload times, it must list an imported release. A name that upstream was never asked about waits for that.
_CHOOSE = """
WITH imported AS (
    SELECT wheels.project_id, min(published_at) AS since, bool_or(listed) AS is_listed
    FROM wheels JOIN releases ON releases.id = release_id WHERE attempt_id IS NULL GROUP BY 1
)
UPDATE projects SET private = true, unconfirmed_since = CASE WHEN polled_at IS NULL THEN since END
FROM imported
WHERE id = project_id AND status <> 'quarantined' AND NOT coalesce(
    (SELECT min(released_at) FROM releases WHERE project_id = projects.id AND listed) < since, is_listed)
"""

_FORGET_UPSTREAM = """
UPDATE projects
SET status = 'active', status_reason = NULL, deleted = false, source = NULL, serial = NULL, validators = NULL,
    watched_targets = '{}'
WHERE private;
DELETE FROM listings USING projects WHERE id = project_id AND private;
UPDATE releases SET sdist = NULL, upstream_yank = NULL, deleted = false
FROM projects WHERE projects.id = project_id AND private;
UPDATE attempts SET outcome = 'cancelled', finished_at = now(), stage = NULL
FROM jobs JOIN projects ON projects.id = project_id
WHERE jobs.id = job_id AND private AND outcome = 'running';
UPDATE jobs
SET state = 'skipped', note = 'The name is private.', reason = NULL, diagnosis = NULL,
    finished_at = coalesce(finished_at, now())
FROM projects
WHERE projects.id = project_id AND private AND newest AND NOT (state = 'built' AND EXISTS (
    SELECT FROM wheels
    WHERE release_id = jobs.release_id AND target = jobs.target AND NOT from_upstream AND removed_at IS NULL))
  AND state <> 'skipped';
"""


def upgrade() -> None:
    for statements in (_COLUMNS, _CHOOSE, _FORGET_UPSTREAM):
        op.execute(statements)
