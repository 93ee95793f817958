"""Publishing wheels: check, tag, make durable, and record, in the caller's one transaction."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version
from sqlalchemy import Connection, update

from wheelfarm_common.targets import Target
from wheelfarm_common.text import one_line
from wheelfarm_common.wheels.checks import CheckedWheel
from wheelfarm_common.wheels.retag import retag
from wheelfarm_master.database.events import Channel
from wheelfarm_master.database.prepared import Prepared
from wheelfarm_master.database.tables.wheels import wheels
from wheelfarm_master.farm import Farm
from wheelfarm_master.store.builds import (
    Published,
    build_number_of,
    is_repeat,
    newest_build_number,
    next_build_number,
    outranking_builds,
)
from wheelfarm_master.store.files import hash_file
from wheelfarm_master.upstream.stored import stored_listing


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


_PUBLISHED = Prepared(
    "published_wheels",
    """
    SELECT filename, build_number, untagged_sha256, armv6_copy, removed_at IS NOT NULL AS removed
    FROM wheels WHERE release_id = :release AND target = :target
    """,
    release="bigint",
    target="text",
)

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


def publish_build(
    farm: Farm, connection: Connection, destination: Destination, built: Sequence[Candidate], attempt: int
) -> None:
    """Publish what an attempt made. A rebuild gets the next build tag, and an identical one adds nothing."""
    target = destination.target
    rows = _PUBLISHED.run(connection, {"release": destination.release_id, "target": target.name})
    published = [Published(**row) for row in rows.mappings()]
    names = [wheel.filename for wheel in built]
    if is_repeat([wheel.sha256 for wheel in built], published):
        # Nothing is added, but the bytes go back in case the store has lost or damaged them.
        newest = newest_build_number(published)
        for wheel, platform in _copies(built):
            _store(farm, wheel, None if newest == build_number_of(wheel.filename) else newest, platform)
        return
    number = next_build_number(names, published, _upstream_wheels(connection, destination, names[0]))
    for wheel, platform in _copies(built):
        final = _store(farm, wheel, number, platform)
        record_wheel(farm, connection, destination, final, wheel.sha256, attempt, bool(platform))
    if displaced := outranking_builds(names, published, target):
        connection.execute(
            update(wheels)
            .where(wheels.c.release_id == destination.release_id, wheels.c.target == target.name)
            .where(wheels.c.build_number.in_(displaced))
            .values(outranks_rebuild=True)
        )


def _copies(built: Sequence[Candidate]) -> list[tuple[Candidate, str | None]]:
    """Each wheel for its own platform, and again for ARMv6 where that is proven safe."""
    own: list[tuple[Candidate, str | None]] = [(wheel, None) for wheel in built]
    return own + [(wheel, "linux_armv6l") for wheel in built if wheel.checked.safe_for_armv6]


def _upstream_wheels(connection: Connection, destination: Destination, filename: str) -> list[str]:
    """The names of upstream's wheels of the same release."""
    listing = stored_listing(connection, destination.project_id)
    version = Version(filename.split("-")[1])
    files = listing.files if listing else ()
    return [file.filename for file in files if file.filename.endswith(".whl") and file.version == version]


def _store(farm: Farm, wheel: Candidate, build_number: int | None, platform: str | None) -> Candidate:
    if build_number is None and platform is None:
        farm.files.add(wheel.path, wheel.sha256)
        return wheel
    copy = wheel.path.with_name(f"{wheel.path.name}.retagged")
    copy.unlink(missing_ok=True)
    try:
        filename = retag(wheel.path, wheel.filename, copy, build_number=build_number, platform=platform)
        sha256 = hash_file(copy)
        farm.files.add(copy, sha256)
    finally:
        copy.unlink(missing_ok=True)
    return replace(wheel, filename=filename, sha256=sha256)


def record_wheel(
    farm: Farm,
    connection: Connection,
    destination: Destination,
    wheel: Candidate,
    untagged_sha256: str,
    attempt: int | None = None,
    armv6_copy: bool = False,
) -> None:
    """Put a stored wheel on its page."""
    checked = wheel.checked
    row = {
        "project_id": destination.project_id,
        "release_id": destination.release_id,
        "target": destination.target.name,
        "filename": wheel.filename,
        "sha256": wheel.sha256,
        "size": farm.files.path(wheel.sha256).stat().st_size,
        "build_number": build_number_of(wheel.filename),
        "untagged_sha256": untagged_sha256,
        "metadata_file": checked.metadata,
        "metadata_sha256": hashlib.sha256(checked.metadata).hexdigest(),
        "requires_python": checked.requires_python and one_line(checked.requires_python),
        "dependencies": [one_line(each, 2000) for each in checked.dependencies],
        "runtime_packages": list(wheel.runtime_packages),
        "attempt_id": attempt,
        "armv6_copy": armv6_copy,
        "summary": checked.summary and one_line(checked.summary),
        "project": destination.project,
    }
    _RECORD.run(connection, row)
