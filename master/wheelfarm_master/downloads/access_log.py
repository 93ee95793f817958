"""Counting what nginx serves, from its access log."""

from pathlib import Path

from sqlalchemy import Connection

from wheelfarm_common.records import from_json, to_json
from wheelfarm_master.database.state import read_state, write_state
from wheelfarm_master.downloads.access_lines import tally_lines
from wheelfarm_master.downloads.rotation import Mark, read_new_lines
from wheelfarm_master.downloads.tally import lock_usage, record

_STATE_KEY = "access_log"


def count_access_log(connection: Connection, path: Path) -> bool:
    """Count a batch of new lines, and say whether there were any.

    The counts and the place in the log are committed together, so a crash neither loses nor repeats a line.
    """
    lock_usage(connection)
    marks = [from_json(Mark, mark) for mark in read_state(connection, _STATE_KEY) or ()]
    lines, moved = read_new_lines(path, marks)
    if moved != marks:
        record(connection, tally_lines(lines))
        write_state(connection, _STATE_KEY, to_json(moved))
    return bool(lines)
