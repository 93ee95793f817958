"""Whether the static export equals the index, allowing for a master that is still writing it."""

import functools
import time
from collections.abc import Iterator

from sqlalchemy import Engine

from wheelfarm_master.db.leadership import master_is_running
from wheelfarm_master.index.export import Export, Part
from wheelfarm_master.index.stored_wheels import newest_wheel_id
from wheelfarm_master.operations.checking.problem import Kind, Problem

CATCH_UP_SECONDS = 15.0
_LOOK_SECONDS = 0.25

_Suspects = dict[Part, list[str]]


def export_problems(database: Engine, export: Export) -> Iterator[Problem]:
    suspects = {part: found for part in export.parts() if (found := _differences(part))}
    for part, found in _lasting(database, export, suspects).items():
        description = found[0] + (f", with {len(found) - 1} more like it" if found[1:] else "")
        mend = functools.partial(_mend, export, part)
        yield Problem(Kind.EXPORT_DIFFERS, description, "Write that part of the export again.", mend)


def _differences(part: Part) -> list[str]:
    try:
        return [difference.description for difference in part()]
    except FileNotFoundError as error:
        return [f"{error.filename} went away while it was read"]


def _lasting(database: Engine, export: Export, suspects: _Suspects) -> _Suspects:
    """The export trails the database by a moment, so only what is wrong at every look counts."""
    with database.connect() as connection:
        patience = CATCH_UP_SECONDS if master_is_running(connection) else 0
    deadline = time.monotonic() + patience
    newest_wheel = _newest_wheel(database)
    while suspects and time.monotonic() < deadline:
        time.sleep(_LOOK_SECONDS)
        suspects = {part: left for part, found in suspects.items() if (left := _still(part, found))}
    if _newest_wheel(database) != newest_wheel:
        # The root pages are rewritten at a measured pace, and never catch up while wheels keep coming.
        suspects.pop(export.roots, None)
    return suspects


def _still(part: Part, found: list[str]) -> list[str]:
    earlier = set(found)
    return [description for description in _differences(part) if description in earlier]


def _newest_wheel(database: Engine) -> int:
    with database.connect() as connection:
        return newest_wheel_id(connection)


def _mend(export: Export, part: Part) -> None:
    export.claim()
    export.mend(part)
