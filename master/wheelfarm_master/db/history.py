"""The history of what operators have done."""

import getpass
import os
from datetime import datetime

from sqlalchemy import Connection, insert, or_, select

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.text import one_line, without_credentials
from wheelfarm_master.db.tables import actions


def _operator() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def record_action(connection: Connection, command: str, subject: str, detail: str | None = None) -> None:
    connection.execute(
        insert(actions).values(
            operator=one_line(_operator()),
            command=command,
            subject=one_line(without_credentials(subject), 2000),
            detail=detail and one_line(without_credentials(detail), 2000),
        )
    )


@frozen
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
