"""The tokens that admit clients to a private farm."""

from alembic import op

revision = "0009"
down_revision = "0008"

_CHANGES = """
CREATE TABLE tokens (
    name text PRIMARY KEY,
    sha256 text NOT NULL UNIQUE,
    created_at timestamptz NOT NULL DEFAULT now(),
    last_used_at timestamptz
);
"""


def upgrade() -> None:
    op.execute(_CHANGES)
