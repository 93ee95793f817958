"""Pools: one key that any number of slaves share, each under a name of its own."""

from alembic import op

revision = "0019"
down_revision = "0018"

_CHANGES = """
ALTER TABLE slaves
    ALTER public_key DROP NOT NULL,
    ADD is_pool boolean NOT NULL DEFAULT false,
    ADD pool text REFERENCES slaves (name),
    ADD CONSTRAINT slaves_key_or_pool CHECK ((public_key IS NULL) = (pool IS NOT NULL));
"""


def upgrade() -> None:
    op.execute(_CHANGES)
