"""What operators have done."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, or_, select

from wheelfarm_master.database.tables.queue import actions


@dataclass(frozen=True)
class Action:
    taken_at: datetime
    operator: str
    command: str
    subject: str
    detail: str | None


def recent_actions(connection: Connection, limit: int, word: str = "") -> list[Action]:
    """The last `limit` actions that hold the word, oldest first."""
    described = (actions.c.operator, actions.c.command, actions.c.subject, actions.c.detail)
    query = select(actions.c.taken_at, *described).order_by(actions.c.id.desc()).limit(limit)
    if word:
        query = query.where(or_(*(column.icontains(word, autoescape=True) for column in described)))
    return [Action(*row) for row in reversed(connection.execute(query).all())]
