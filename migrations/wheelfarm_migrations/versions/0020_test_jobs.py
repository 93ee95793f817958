"""Jobs that run a project's own tests against the wheel of another job."""

from alembic import op

revision = "0020"
down_revision = "0019"

_CHANGES = """
ALTER TABLE jobs ADD tested_job_id bigint REFERENCES jobs (id),
    ADD CONSTRAINT jobs_test_has_subject CHECK ((kind = 'test') = (tested_job_id IS NOT NULL));
CREATE INDEX jobs_tested ON jobs (tested_job_id) WHERE tested_job_id IS NOT NULL;
"""


def upgrade() -> None:
    op.execute(_CHANGES)
