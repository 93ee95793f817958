"""Giving slaves the farm's own wheels, to use as build requirements."""

from typing import Any

from sqlalchemy import Row, text

from wheelfarm_common.builds import WheelFile
from wheelfarm_common.messages import CHUNK_BYTES, Answer, FindWheels, FoundWheels, Question, WheelData
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.offers import yank_reason

# So many always fit into one message.
_MOST_WHEELS = 1000

_WHEELS = text(f"""
    SELECT filename, sha256, size, runtime_packages, wheels.requires_python,
           operator_yank, upstream_yank, releases.deleted OR projects.deleted AS deleted, outranks_rebuild
    FROM wheels
    JOIN projects ON projects.id = wheels.project_id
    JOIN releases ON releases.id = wheels.release_id
    WHERE projects.name = :project AND target = :target
      AND removed_at IS NULL AND NOT armv6_copy AND projects.status <> 'quarantined'
    ORDER BY released_at DESC NULLS LAST LIMIT {_MOST_WHEELS}
""")


def _wheel_file(row: Row[Any]) -> WheelFile:
    yank = yank_reason(
        operator_yank=row.operator_yank,
        upstream_yank=row.upstream_yank,
        deleted=row.deleted,
        outranks_rebuild=row.outranks_rebuild,
    )
    packages = tuple(row.runtime_packages)
    return WheelFile(row.filename, row.sha256, row.size, packages, row.requires_python, yank is not None)


def answer(farm: Farm, question: Question) -> Answer:
    if isinstance(question, FindWheels):
        with farm.database.connect() as connection:
            rows = connection.execute(_WHEELS, {"project": question.project, "target": question.target})
            return FoundWheels(question.request, tuple(map(_wheel_file, rows)))
    try:
        with farm.files.path(question.sha256).open("rb") as file:
            file.seek(question.offset)
            return WheelData(question.request, file.read(2 * CHUNK_BYTES))
    except FileNotFoundError:
        return WheelData(question.request)
