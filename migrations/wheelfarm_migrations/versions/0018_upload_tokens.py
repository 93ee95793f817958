"""Tokens that may upload. Those from before may only read."""

from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.execute("ALTER TABLE tokens ADD can_upload boolean NOT NULL DEFAULT false")
