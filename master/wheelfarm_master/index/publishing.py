"""Publishing builds: choose a build tag, make the wheel durable, and record it, in one transaction."""

import contextlib
import hashlib
import secrets
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import parse_wheel_filename
from sqlalchemy import Connection, select, update

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_common.wheels.checks import CheckedWheel
from wheelfarm_common.wheels.retag import retag
from wheelfarm_master.catalogue.listings import unpack_wheels
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.notifications import Channel
from wheelfarm_master.db.prepared import Prepared
from wheelfarm_master.db.tables import wheels
from wheelfarm_master.index.page import may_be_preferred
from wheelfarm_master.index.stored_wheels import mark
from wheelfarm_master.storage.blobs import BlobStore


@frozen
class Published:
    """A wheel that the target has, or once had, for the same release."""

    filename: str
    build_number: int
    untagged_sha256: str
    armv6_copy: bool
    removed: bool
    locks_only: bool = False


def build_number_of(filename: str) -> int:
    build = parse_wheel_filename(filename)[2]
    return min(build[0], 2**30) if build else 0


def repeated_build(
    hashes: Collection[str], published: Sequence[Published], locks_only: bool
) -> list[Published]:
    """The newest published build, if it holds just these wheels, before tagging, for as many devices."""
    live = [wheel for wheel in published if not wheel.removed and (locks_only or not wheel.locks_only)]
    number = max((wheel.build_number for wheel in live), default=0)
    newest = [wheel for wheel in live if wheel.build_number == number]
    is_same = set(hashes) == {wheel.untagged_sha256 for wheel in newest if not wheel.armv6_copy}
    return newest if is_same else []


def next_build_number(
    filenames: Collection[str],
    published: Sequence[Published],
    upstream: Collection[str],
    always_tag: bool = False,
) -> int | None:
    """The tag that makes these names new and preferred. None leaves a first build as it is."""
    folded = {name.lower() for name in upstream}
    if not always_tag and not published and not any(name.lower() in folded for name in filenames):
        return None
    taken = [wheel.build_number for wheel in published]
    return 1 + max(taken + [build_number_of(name) for name in (*filenames, *upstream)])


def outranking_builds(filenames: Collection[str], published: Sequence[Published], target: Target) -> set[int]:
    """The older builds that an installer could still prefer, since it compares tags before build numbers."""
    return {
        wheel.build_number
        for wheel in published
        if not wheel.armv6_copy and all(may_be_preferred(wheel.filename, ours, target) for ours in filenames)
    }


@frozen
class Candidate:
    """A wheel in the spool that has passed the checks."""

    path: Path
    filename: str
    sha256: str
    checked: CheckedWheel
    runtime_packages: tuple[str, ...] = ()
    untagged_sha256: str = ""
    """Set when the file is not as pip made it."""


@frozen
class Destination:
    project_id: int
    release_id: int
    project: str
    target: Target


@frozen
class Build:
    """What one attempt made."""

    destination: Destination
    wheels: Sequence[Candidate]
    attempt: int | None = None
    from_upstream: bool = True
    locks_only: bool = False
    least_build_number: int = 0

    @property
    def filenames(self) -> list[str]:
        return [wheel.filename for wheel in self.wheels]

    @property
    def copies(self) -> list[tuple[Candidate, str | None]]:
        """Each wheel for its own platform, and again for ARMv6 where that is proven safe."""
        own: list[tuple[Candidate, str | None]] = [(wheel, None) for wheel in self.wheels]
        return own + [(wheel, "linux_armv6l") for wheel in self.wheels if wheel.checked.safe_for_armv6]


# Raw and prepared, like the next two, for the `dispatch` benchmark: they run for every build. That is also
# why this one gives the project its summary, from the newest release, instead of leaving it to the catalogue.
_RECORD = Prepared(
    "record_wheel",
    f"""
    WITH recorded AS (
        INSERT INTO wheels (project_id, release_id, target, filename, sha256, size, build_number,
                            untagged_sha256, metadata_file, metadata_sha256, requires_python, dependencies,
                            runtime_packages, attempt_id, armv6_copy, from_upstream, locks_only)
        VALUES (:project_id, :release_id, :target, :filename, :sha256, :size, :build_number,
                :untagged_sha256, :metadata_file, :metadata_sha256, :requires_python, :dependencies,
                :runtime_packages, :attempt_id, :armv6_copy, :from_upstream, :locks_only)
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
    from_upstream="boolean",
    locks_only="boolean",
    summary="text",
    project="text",
)


def record_import(connection: Connection, destination: Destination, wheel: Candidate) -> None:
    _RECORD.run(connection, _row(Build(destination, [wheel], from_upstream=False), wheel, armv6_copy=False))


def _row(build: Build, wheel: Candidate, *, armv6_copy: bool) -> dict[str, object]:
    destination, checked = build.destination, wheel.checked
    return {
        "project_id": destination.project_id,
        "release_id": destination.release_id,
        "target": destination.target.name,
        "filename": wheel.filename,
        "sha256": wheel.sha256,
        "size": wheel.path.stat().st_size,
        "build_number": build_number_of(wheel.filename),
        "untagged_sha256": wheel.untagged_sha256 or wheel.sha256,
        "metadata_file": checked.metadata,
        "metadata_sha256": hashlib.sha256(checked.metadata).hexdigest(),
        "requires_python": checked.requires_python and one_line(checked.requires_python),
        "dependencies": [one_line(each, 2000) for each in checked.dependencies],
        "runtime_packages": list(wheel.runtime_packages),
        "attempt_id": build.attempt,
        "armv6_copy": armv6_copy,
        "from_upstream": build.from_upstream,
        "locks_only": build.locks_only,
        "summary": checked.summary and one_line(checked.summary),
        "project": destination.project,
    }


_PUBLISHED = Prepared(
    "published_wheels",
    """
    SELECT release_id, target, filename, build_number, untagged_sha256, armv6_copy, locks_only,
           removed_at IS NOT NULL
           OR (from_upstream AND (SELECT private FROM projects WHERE id = project_id)) AS removed
    FROM wheels WHERE release_id = ANY(:releases)
    """,
    releases="bigint[]",
)
_LISTINGS = Prepared(
    "listings_of",
    "SELECT project_id, content FROM listings WHERE project_id = ANY(:projects)",
    projects="bigint[]",
)


def publish_builds(
    connection: Connection, files: BlobStore, settings: Settings, builds: Sequence[Build]
) -> list[list[str]]:
    """Each build's published filenames. A rebuild gets the next tag, and an identical one adds nothing."""
    if not builds:
        return []
    places = [build.destination for build in builds]
    earlier: dict[tuple[int, str], list[Published]] = defaultdict(list)
    for row in _PUBLISHED.run(connection, {"releases": [place.release_id for place in places]}).mappings():
        fields = dict(row)
        earlier[fields.pop("release_id"), fields.pop("target")].append(Published(**fields))
    rows = _LISTINGS.run(connection, {"projects": [place.project_id for place in places]})
    listings = {row.project_id: row.content for row in rows}
    finals, entries, repeated, filenames = [], [], [], []
    with contextlib.ExitStack() as copies:
        for build, place in zip(builds, places, strict=True):
            published = earlier[place.release_id, place.target.name]
            hashes = [wheel.untagged_sha256 or wheel.sha256 for wheel in build.wheels]
            if same := repeated_build(hashes, published, build.locks_only):
                # Nothing is added, but the bytes go back in case the store has lost or damaged them.
                newest = same[0].build_number
                for wheel, platform in build.copies:
                    number = None if newest == build_number_of(wheel.filename) else newest
                    finals.append(_tagged(wheel, number, platform, copies))
                    repeated.append(finals[-1].sha256)
                filenames.append([wheel.filename for wheel in same])
                continue
            version = build.filenames[0].split("-")[1]
            upstream = [file.filename for file in unpack_wheels(listings.get(place.project_id), version)]
            number = next_build_number(
                build.filenames, published, upstream, settings.tags_first_builds(place.target)
            )
            number = max(number or 0, build.least_build_number) or None
            filenames.append([])
            for wheel, platform in build.copies:
                finals.append(_tagged(wheel, number, platform, copies))
                entries.append(_row(build, finals[-1], armv6_copy=bool(platform)))
                filenames[-1].append(finals[-1].filename)
            if not build.locks_only:
                _displace(connection, place, outranking_builds(filenames[-1], published, place.target))
        files.add_all({wheel.sha256: wheel.path for wheel in finals})
        if repeated:
            mark(connection, repeated, damaged=False)
        if entries:
            _RECORD.run(connection, *entries)
    return filenames


def _tagged(
    wheel: Candidate, build_number: int | None, platform: str | None, copies: contextlib.ExitStack
) -> Candidate:
    """The wheel under its final name. Where that takes a copy, it lasts as long as `copies`."""
    if build_number is None and platform is None:
        return wheel
    copy = wheel.path.with_name(f"{wheel.path.name}.{secrets.token_hex(8)}")
    copies.callback(copy.unlink, missing_ok=True)
    filename = retag(wheel.path, wheel.filename, copy, build_number=build_number, platform=platform)
    untagged = wheel.untagged_sha256 or wheel.sha256
    return replace(wheel, path=copy, filename=filename, sha256=hash_file(copy), untagged_sha256=untagged)


def _displace(connection: Connection, place: Destination, build_numbers: set[int]) -> None:
    if build_numbers:
        connection.execute(
            update(wheels)
            .where(wheels.c.release_id == place.release_id, wheels.c.target == place.target.name)
            .where(wheels.c.build_number.in_(build_numbers))
            .values(outranks_rebuild=True)
        )


def add_runtime_packages(connection: Connection, target: str, filename: str, found: Collection[str]) -> None:
    """For an imported wheel that has been examined. Call it with the project locked."""
    place = {"target": target, "filename": filename}
    known = connection.scalar(select(wheels.c.runtime_packages).filter_by(**place)) or ()
    connection.execute(update(wheels).filter_by(**place).values(runtime_packages=sorted({*known, *found})))


def is_new(connection: Connection, target: Target, filename: str, sha256: str) -> bool:
    """False when the target has this very file. It is an error when it has used the name otherwise."""
    query = select(wheels.c.sha256, wheels.c.removed_at).filter_by(target=target.name, filename=filename)
    known = connection.execute(query).first()
    if known and (known.removed_at or known.sha256 != sha256):
        raise FarmError(
            f"{target.name} has already used the name {filename}"
            + (", for a wheel that was removed" if known.removed_at else ", for other bytes"),
            "A published file never changes: give this one a higher build tag.",
        )
    return known is None


def has_used_name(connection: Connection, target: Target, filename: str) -> bool:
    return connection.scalar(select(wheels.c.id).filter_by(target=target.name, filename=filename)) is not None
