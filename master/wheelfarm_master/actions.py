"""The history of what operators have done."""

import getpass
import os

from sqlalchemy import Connection, insert

from wheelfarm_common.text import one_line, without_credentials
from wheelfarm_master.database.tables.queue import actions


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
