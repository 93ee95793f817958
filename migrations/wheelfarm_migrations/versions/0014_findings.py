"""The findings of the last audit of the whole farm."""

from alembic import op

revision = "0014"
down_revision = "0013"

_CHANGES = """
CREATE TABLE findings (id integer PRIMARY KEY, finding jsonb NOT NULL);
CREATE TABLE affected_releases (
    project text,
    version text,
    finding_id integer,
    PRIMARY KEY (project, version, finding_id)
);
"""


def upgrade() -> None:
    op.execute(_CHANGES)
