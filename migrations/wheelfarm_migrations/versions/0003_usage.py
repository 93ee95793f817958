"""Downloads, demand and activity, and the indexes that reports need."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE downloads (
            day date,
            wheel_id bigint REFERENCES wheels,
            count bigint NOT NULL DEFAULT 0,
            PRIMARY KEY (day, wheel_id)
        );
        CREATE TABLE download_totals (day date PRIMARY KEY, count bigint NOT NULL DEFAULT 0);
        CREATE TABLE lookups (
            day date,
            project_id bigint REFERENCES projects,
            count bigint NOT NULL DEFAULT 0,
            PRIMARY KEY (day, project_id)
        );
        CREATE TABLE demand (
            project_id bigint PRIMARY KEY REFERENCES projects,
            all_downloads bigint NOT NULL DEFAULT 0,
            recent_downloads bigint NOT NULL DEFAULT 0,
            recent_lookups bigint NOT NULL DEFAULT 0
        );
        CREATE TABLE activity (
            minute timestamptz PRIMARY KEY,
            built bigint NOT NULL DEFAULT 0,
            failed bigint NOT NULL DEFAULT 0,
            queued bigint
        );
        CREATE INDEX attempts_results ON attempts (finished_at) WHERE outcome IN ('built', 'failed');
        CREATE INDEX jobs_large ON jobs (target, min_memory_mb) WHERE state = 'queued' AND min_memory_mb > 0;
        CREATE INDEX projects_letters ON projects (replace(name, '-', ''));
    """)
