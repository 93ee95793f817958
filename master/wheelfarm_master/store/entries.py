"""Putting stored wheels on their pages."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection

from wheelfarm_common.targets import Target
from wheelfarm_common.text import one_line
from wheelfarm_common.wheels.checks import CheckedWheel
from wheelfarm_master.database.events import Channel
from wheelfarm_master.database.prepared import Prepared
from wheelfarm_master.store.builds import build_number_of


@dataclass(frozen=True)
class Candidate:
    """A wheel in the spool that has passed the checks."""

    path: Path
    filename: str
    sha256: str
    checked: CheckedWheel
    runtime_packages: tuple[str, ...] = ()


@dataclass(frozen=True)
class Destination:
    project_id: int
    release_id: int
    project: str
    target: Target


@dataclass(frozen=True)
class Entry:
    destination: Destination
    wheel: Candidate
    untagged_sha256: str
    attempt: int | None = None
    armv6_copy: bool = False


# The newest release gives the project its summary.
_RECORD = Prepared(
    "record_wheel",
    f"""
    WITH recorded AS (
        INSERT INTO wheels (project_id, release_id, target, filename, sha256, size, build_number,
                            untagged_sha256, metadata_file, metadata_sha256, requires_python, dependencies,
                            runtime_packages, attempt_id, armv6_copy)
        VALUES (:project_id, :release_id, :target, :filename, :sha256, :size, :build_number,
                :untagged_sha256, :metadata_file, :metadata_sha256, :requires_python, :dependencies,
                :runtime_packages, :attempt_id, :armv6_copy)
    ), described AS (
        UPDATE projects SET summary = :summary
        WHERE id = :project_id AND summary IS DISTINCT FROM :summary AND :summary IS NOT NULL
          AND (summary IS NULL OR :release_id = (SELECT id FROM releases WHERE project_id = :project_id
                                                 ORDER BY released_at DESC NULLS LAST, id DESC LIMIT 1))
    )
    SELECT pg_notify('{Channel.PROJECT}', :project)
    """,
    project_id="bigint",
    release_id="bigint",
    target="text",
    filename="text",
    sha256="text",
    size="bigint",
    build_number="int",
    untagged_sha256="text",
    metadata_file="bytea",
    metadata_sha256="text",
    requires_python="text",
    dependencies="text[]",
    runtime_packages="text[]",
    attempt_id="bigint",
    armv6_copy="boolean",
    summary="text",
    project="text",
)


def record_entries(connection: Connection, entries: Sequence[Entry]) -> None:
    if entries:
        _RECORD.run(connection, *map(_row, entries))


def _row(entry: Entry) -> dict[str, object]:
    destination, wheel, checked = entry.destination, entry.wheel, entry.wheel.checked
    return {
        "project_id": destination.project_id,
        "release_id": destination.release_id,
        "target": destination.target.name,
        "filename": wheel.filename,
        "sha256": wheel.sha256,
        "size": wheel.path.stat().st_size,
        "build_number": build_number_of(wheel.filename),
        "untagged_sha256": entry.untagged_sha256,
        "metadata_file": checked.metadata,
        "metadata_sha256": hashlib.sha256(checked.metadata).hexdigest(),
        "requires_python": checked.requires_python and one_line(checked.requires_python),
        "dependencies": [one_line(each, 2000) for each in checked.dependencies],
        "runtime_packages": list(wheel.runtime_packages),
        "attempt_id": entry.attempt,
        "armv6_copy": entry.armv6_copy,
        "summary": checked.summary and one_line(checked.summary),
        "project": destination.project,
    }
