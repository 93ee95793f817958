"""Each built wheel's signed provenance. The master signs that of earlier wheels when it starts."""

from alembic import op

revision = "0015"
down_revision = "0014"

_CHANGES = """
ALTER TABLE wheels ADD provenance bytea;
CREATE INDEX wheels_unsigned ON wheels (id) WHERE provenance IS NULL AND attempt_id IS NOT NULL;
"""


def upgrade() -> None:
    op.execute(_CHANGES)
