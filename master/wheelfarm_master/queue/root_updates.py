"""When slaves take their archives' updates into their roots: on a schedule, and when the operator says."""

import time

from sqlalchemy import Connection

from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.state import read_state, write_state

_REQUESTED = "root_updates_requested"
_DAY = 86400


def request_updates(connection: Connection) -> None:
    # Each request must be a new one to the slaves, even within a second or after the clock was set back.
    write_state(connection, _REQUESTED, max(int(time.time()), (read_state(connection, _REQUESTED) or 0) + 1))


def updated_to(connection: Connection, settings: Settings) -> int:
    """The Unix time for an order."""
    return max(scheduled_update(settings), int(read_state(connection, _REQUESTED) or 0))


def scheduled_update(settings: Settings) -> int:
    """It stays the same all through a period, so that roots are checked once."""
    now, period = int(time.time()), settings.refresh_days * _DAY
    return now - now % period
