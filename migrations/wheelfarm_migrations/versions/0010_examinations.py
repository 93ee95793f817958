"""Examine upstream's and imported wheels, and hide those of upstream's that will not do."""

from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.execute("ALTER TABLE jobs ADD examine jsonb")
    op.execute("ALTER TABLE wheels ADD hides text[] NOT NULL DEFAULT '{}'")
