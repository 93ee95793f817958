"""Mark damaged wheels, and hold the logs that are on their way to a bucket."""

from alembic import op

revision = "0007"
down_revision = "0006"

_CHANGES = """
ALTER TABLE wheels ADD damaged boolean NOT NULL DEFAULT false, ADD checked_mtime double precision;
CREATE INDEX wheels_damaged ON wheels (id) WHERE damaged;
CREATE TABLE log_chunks (
    attempt_id bigint NOT NULL,
    start bigint NOT NULL,
    content bytea NOT NULL,
    PRIMARY KEY (attempt_id, start)
);
"""


def upgrade() -> None:
    op.execute(_CHANGES)
