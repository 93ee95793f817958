"""The libraries that were read from a wheel of which no slave recorded any."""

from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.execute("ALTER TABLE wheels ADD scanned_libraries jsonb")
