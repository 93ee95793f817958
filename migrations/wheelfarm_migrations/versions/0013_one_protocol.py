"""Every connected slave speaks the master's protocol, so neither jobs nor slaves list features."""

from alembic import op

revision = "0013"
down_revision = "0012"

_CHANGES = """
DROP INDEX jobs_with_features;
ALTER TABLE jobs DROP features;
ALTER TABLE slaves DROP features;
"""


def upgrade() -> None:
    op.execute(_CHANGES)
