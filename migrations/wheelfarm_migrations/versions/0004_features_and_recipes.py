"""What slaves understand, what jobs need of them, and the recipe that each job was built with."""

from alembic import op

revision = "0004"
down_revision = "0003"

# The digest gets its default afterwards, so that the existing jobs keep NULL: their recipe is not known.
_CHANGES = """
ALTER TABLE slaves ADD features text[] NOT NULL DEFAULT '{}';
ALTER TABLE jobs ADD features text[] NOT NULL DEFAULT '{}', ADD recipe_digest text;
ALTER TABLE jobs ALTER recipe_digest SET DEFAULT '';
CREATE INDEX jobs_with_features ON jobs (target) WHERE state = 'queued' AND features <> '{}';
"""


def upgrade() -> None:
    op.execute(_CHANGES)
