"""Giving slaves the farm's own wheels, to use as build requirements."""

from sqlalchemy import text

from wheelfarm_common.builds import WheelFile
from wheelfarm_common.messages import CHUNK_BYTES, Answer, FindWheels, FoundWheels, Question, WheelData
from wheelfarm_master.farm import Farm

# So many always fit into one message.
_MOST_WHEELS = 1000

_WHEELS = text(f"""
    SELECT filename, sha256, size, runtime_packages, wheels.requires_python,
           outranks_rebuild OR releases.deleted OR projects.deleted
               OR coalesce(operator_yank, upstream_yank) IS NOT NULL AS yanked
    FROM wheels
    JOIN projects ON projects.id = wheels.project_id
    JOIN releases ON releases.id = wheels.release_id
    WHERE projects.name = :project AND target = :target
      AND removed_at IS NULL AND NOT armv6_copy AND projects.status <> 'quarantined'
    ORDER BY released_at DESC NULLS LAST LIMIT {_MOST_WHEELS}
""")


def answer(farm: Farm, question: Question) -> Answer:
    if isinstance(question, FindWheels):
        with farm.database.connect() as connection:
            rows = connection.execute(_WHEELS, {"project": question.project, "target": question.target})
            found = tuple(
                WheelFile(filename, sha256, size, tuple(packages), requires_python, yanked)
                for filename, sha256, size, packages, requires_python, yanked in rows
            )
        return FoundWheels(question.request, found)
    try:
        with farm.files.path(question.sha256).open("rb") as file:
            file.seek(question.offset)
            return WheelData(question.request, file.read(2 * CHUNK_BYTES))
    except FileNotFoundError:
        return WheelData(question.request)
