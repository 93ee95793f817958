"""The snapshots that the farm has stored, so that `prune` knows a replaced one for the farm's own."""

from alembic import op

revision = "0011"
down_revision = "0010"

_CHANGES = """
CREATE TABLE known_snapshots (sha256 text PRIMARY KEY);
"""


def upgrade() -> None:
    op.execute(_CHANGES)
