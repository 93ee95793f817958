"""Keep a learned recipe for each release, instead of one for the whole project."""

from alembic import op

revision = "0006"
down_revision = "0005"

# Each successful build replaced the project's recipe, so the stored one belongs to the last such build.
_CHANGES = """
ALTER TABLE lessons
    ADD version text NOT NULL DEFAULT '', ADD learned_at timestamptz NOT NULL DEFAULT now(),
    DROP CONSTRAINT lessons_pkey, ADD PRIMARY KEY (project_id, target, version);
UPDATE lessons SET version = coalesce((
    SELECT releases.version FROM jobs JOIN releases ON releases.id = jobs.release_id
    WHERE (jobs.project_id, jobs.target) = (lessons.project_id, lessons.target)
      AND EXISTS (SELECT FROM attempts WHERE job_id = jobs.id AND outcome = 'built')
    ORDER BY jobs.finished_at DESC LIMIT 1
), '');
"""


def upgrade() -> None:
    op.execute(_CHANGES)
