"""Running as a service: log lines that suit journald, and systemd's readiness and watchdog messages."""

import contextlib
import logging
import os
import socket
import sys

from wheelfarm_common.model.text import printable, without_credentials

_SYSLOG_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}


class _Formatter(logging.Formatter):
    def __init__(self, part: str, journal: bool) -> None:
        super().__init__("%(message)s" if journal else f"%(asctime)s {part}: %(message)s", "%H:%M:%S")
        self._journal = journal

    def format(self, record: logging.LogRecord) -> str:
        text = without_credentials(printable(super().format(record)))
        if not self._journal:
            return text
        priority = _SYSLOG_PRIORITIES.get(record.levelno, 3)
        return "\n".join(f"<{priority}>{line}" for line in text.splitlines())


def start_logging(part: str, level: int = logging.INFO) -> None:
    """Log to standard error. The journal adds its own times, and reads a priority from each line."""
    status = os.fstat(sys.stderr.fileno())
    journal = os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(part, journal))
    logging.basicConfig(level=level, handlers=[handler], force=True)
    logging.getLogger("alembic").setLevel(logging.WARNING)
    logging.getLogger("urllib3").setLevel(logging.ERROR)


def child_environment() -> dict[str, str]:
    """This process's variables for a child. Only the parent speaks to systemd."""
    return {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"}


def notify(state: str) -> None:
    """Tell systemd READY=1, WATCHDOG=1, STOPPING=1 or STATUS=…. Elsewhere this does nothing."""
    address = os.environ.get("NOTIFY_SOCKET")
    if address:
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            target = "\0" + address[1:] if address.startswith("@") else address
            channel.sendto(state.encode(), socket.MSG_DONTWAIT, target)
