"""A job stores what it is, its inputs and its wheels. A release keeps an own source beside upstream's."""

import contextlib

from alembic import context, op
from sqlalchemy import text

from wheelfarm_common.model.errors import UsageError
from wheelfarm_master.config.recipe_files import operator_recipe, project_files, recipe_files
from wheelfarm_master.config.settings import Settings

revision = "0017"
down_revision = "0016"

_COLUMNS = """
ALTER TABLE known_snapshots RENAME TO known_blobs;
ALTER INDEX known_snapshots_pkey RENAME TO known_blobs_pkey;
ALTER TABLE releases ADD snapshot jsonb;
ALTER TABLE wheels DROP hides, ADD locks_only boolean NOT NULL DEFAULT false;
ALTER TABLE jobs
    ALTER project_id DROP NOT NULL,
    ALTER release_id DROP NOT NULL,
    ADD kind text NOT NULL DEFAULT 'build',
    ADD origin text NOT NULL DEFAULT 'upstream',
    ADD audience smallint NOT NULL DEFAULT 2,
    ADD own_name text,
    ADD own_version text,
    ADD source jsonb,
    ADD recipe jsonb,
    ADD companions bigint[] NOT NULL DEFAULT '{}',
    ADD skip_cause text,
    ADD replaced_at timestamptz,
    ADD filenames text[] NOT NULL DEFAULT '{}',
    ADD unpublished jsonb,
    DROP CONSTRAINT jobs_only_newest_open,
    ADD CONSTRAINT jobs_newest_is_for_everyone CHECK (NOT newest OR audience = 2),
    ADD CONSTRAINT jobs_published_has_release CHECK (audience = 0 OR release_id IS NOT NULL),
    ADD CONSTRAINT jobs_own_has_name CHECK ((origin = 'own') = (own_name IS NOT NULL));
CREATE INDEX jobs_own ON jobs (own_name) WHERE own_name IS NOT NULL;
CREATE INDEX jobs_replaced ON jobs (replaced_at) WHERE replaced_at IS NOT NULL AND finished_at IS NULL;
"""

# An open job counts even when it is not its release's newest.
_COUNTING = """
CREATE OR REPLACE FUNCTION count_jobs() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP <> 'INSERT' THEN
        INSERT INTO job_counts
        SELECT target, state, coalesce(reason, ''), -count(*) FROM old_jobs
        WHERE newest OR finished_at IS NULL GROUP BY 1, 2, 3;
    END IF;
    IF TG_OP <> 'DELETE' THEN
        INSERT INTO job_counts
        SELECT target, state, coalesce(reason, ''), count(*) FROM new_jobs
        WHERE newest OR finished_at IS NULL GROUP BY 1, 2, 3;
    END IF;
    RETURN NULL;
END $$;
"""

_MEANINGS = """
UPDATE releases SET snapshot = sdist -> 'snapshot', sdist = NULL
WHERE jsonb_typeof(sdist -> 'snapshot') = 'object';
UPDATE jobs
SET skip_cause = CASE
    WHEN note = 'cancelled' THEN 'cancelled'
    WHEN note = 'removed' THEN 'removed'
    WHEN note = 'The name is private.' THEN 'private'
    WHEN note IN ('Upstream has yanked this release.', 'Upstream has deleted this release''s source.',
                  'Upstream has quarantined this project.') THEN 'upstream'
    ELSE 'rule' END
WHERE state = 'skipped';
UPDATE jobs SET kind = 'examine', origin = 'import', note = nullif(note, 'imported')
WHERE (state = 'built' AND note = 'imported') OR (state <> 'built' AND examine -> 'imported' <> 'null');
UPDATE jobs SET kind = 'examine'
WHERE (state = 'upstream' AND diagnosis IS NULL) OR (state <> 'built' AND examine IS NOT NULL);
"""

# Only the newest job's source is known, and only if the snapshot has not changed since it was claimed.
_OWN_SOURCES = """
UPDATE jobs
SET origin = 'own', own_name = projects.name, own_version = releases.version,
    source = CASE WHEN newest AND snapshot IS NOT NULL AND (finished_at IS NULL OR released_at <= (
        SELECT max(started_at) FROM attempts WHERE job_id = jobs.id
    )) THEN jsonb_build_object(
        'filename', snapshot -> 'filename', 'url', '', 'snapshot', snapshot,
        'hashes', jsonb_build_object('sha256', snapshot -> 'sha256')
    ) END
FROM releases JOIN projects ON projects.id = releases.project_id
WHERE releases.id = release_id AND kind = 'build' AND (
    (snapshot IS NOT NULL AND newest AND skip_cause IS DISTINCT FROM 'private')
    OR jobs.id IN (SELECT job_id FROM attempts JOIN wheels ON attempt_id = attempts.id
                   WHERE NOT from_upstream)
);
"""

# A newest job's result was the highest build on the index. An earlier job has what its attempt published.
_WHEELS = """
UPDATE jobs SET filenames = made.filenames
FROM (SELECT job_id, array_agg(filename) AS filenames FROM wheels JOIN attempts ON attempts.id = attempt_id
      GROUP BY job_id) AS made
WHERE jobs.id = made.job_id AND NOT newest;
UPDATE jobs
SET filenames = ARRAY(
    SELECT filename FROM wheels
    WHERE project_id = jobs.project_id AND release_id = jobs.release_id AND target = jobs.target
      AND removed_at IS NULL
      AND CASE WHEN skip_cause = 'private' THEN from_upstream
               ELSE NOT (from_upstream AND (SELECT private FROM projects WHERE id = jobs.project_id)) END
    ORDER BY build_number DESC FETCH FIRST 1 ROW WITH TIES
)
WHERE newest AND (state = 'built' OR origin = 'import' OR skip_cause = 'private');
"""


_UNDIGESTED = text("""
    SELECT jobs.id, name, version, target, extract(epoch FROM max(started_at)) AS claimed_at
    FROM jobs JOIN projects ON projects.id = project_id JOIN releases ON releases.id = release_id
    JOIN attempts ON job_id = jobs.id
    WHERE recipe_digest IS NULL AND newest GROUP BY 1, 2, 3, 4
""")


def _digest_recipes(settings: Settings) -> None:
    """The first format kept no digest. A recipe that is older than a job's last attempt is what that had."""
    for job in op.get_bind().execute(_UNDIGESTED).all():
        with contextlib.suppress(UsageError):
            files = project_files(settings, job.name)
            if files and all(file.stat().st_mtime <= job.claimed_at for file in files):
                digest = operator_recipe(settings, job.name, job.version, job.target).digest
                change = text("UPDATE jobs SET recipe_digest = :digest WHERE id = :id")
                op.get_bind().execute(change, {"digest": digest, "id": job.id})


def upgrade() -> None:
    if (settings := context.config.attributes.get("settings")) and recipe_files(settings):
        _digest_recipes(settings)
    op.execute("UPDATE jobs SET recipe_digest = '' WHERE recipe_digest IS NULL")
    for statements in (_COLUMNS, _COUNTING, _MEANINGS, _OWN_SOURCES, _WHEELS):
        op.execute(statements)
    op.execute("ALTER TABLE jobs ALTER recipe_digest SET NOT NULL")
