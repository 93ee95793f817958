"""Cut from the history the passwords with a slash, which earlier releases took for a part of the path."""

from alembic import op
from sqlalchemy import text

from wheelfarm_common.model.text import without_credentials

revision = "0021"
down_revision = "0020"

_SUSPECTS = text("SELECT id, subject, detail FROM actions WHERE concat(subject, detail) LIKE '%:/%@%'")
_CHANGE = text("UPDATE actions SET subject = :subject, detail = :detail WHERE id = :id")


def upgrade() -> None:
    connection = op.get_bind()
    for row in connection.execute(_SUSPECTS).all():
        subject, detail = without_credentials(row.subject), row.detail and without_credentials(row.detail)
        connection.execute(_CHANGE, {"id": row.id, "subject": subject, "detail": detail})
