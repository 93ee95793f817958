"""The index's queries."""

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version
from sqlalchemy import Connection, Engine, Row, Select, case, exists, func, null, or_, select

from wheelfarm_common.index_pages.listing import Listing
from wheelfarm_common.model.builds import WheelFile
from wheelfarm_common.protocol.messages import (
    CHUNK_BYTES,
    Answer,
    FindWheels,
    FoundWheels,
    WheelData,
    WheelRequest,
)
from wheelfarm_master.catalogue.listings import stored_listing
from wheelfarm_master.catalogue.private_names import is_private
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.batches import among
from wheelfarm_master.db.tables import projects, releases, wheels
from wheelfarm_master.index.page import FarmWheel, Project, with_operator_yanks, yank_reason
from wheelfarm_master.index.withdrawals import IS_DELETED, WHEELS, Withdrawal, is_offered, withdrawal
from wheelfarm_master.storage.blobs import BlobStore

# The projects for which `Project.concerns` holds on some target.
_IS_EXPORTED = or_(
    projects.c.private,
    exists().where(wheels.c.project_id == projects.c.id),
    func.cardinality(projects.c.watched_targets) > 0,
    exists().where(releases.c.project_id == projects.c.id, releases.c.operator_yank.is_not(None)),
)


@functools.cache
def _farm_wheels(keep_deleted: bool) -> Select[*tuple[Any, ...]]:
    """The fields of a FarmWheel, and then the filename of the sdist that upstream has for it."""
    released_at = func.least(case((~projects.c.private, releases.c.released_at)), wheels.c.published_at)
    query = select(
        *wheels.c["id", "target", "filename", "sha256", "size", "metadata_sha256", "requires_python"],
        func.to_char(func.timezone("UTC", released_at), 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'),
        ~is_offered(keep_deleted),
        wheels.c.outranks_rebuild,
        *releases.c["version", "operator_yank", "upstream_yank", "deleted"],
        wheels.c.locks_only,
        case((~projects.c.private, releases.c.sdist["filename"].astext)),
    )
    # PDM ignores build tags and takes the first of equal files, so the newest build has to come first.
    return query.select_from(WHEELS).order_by(wheels.c.build_number.desc(), wheels.c.id)


class ServedWheel(NamedTuple):
    published_at: datetime
    metadata_sha256: str
    metadata_file: bytes | None
    size: int
    damaged: bool


def snapshot(database: Engine) -> Connection:
    """A connection whose queries all see the same moment, so that a page never mixes two."""
    return database.execution_options(isolation_level="REPEATABLE READ").connect()


def read_project(
    connection: Connection, name: str, *, target: str | None, merge: bool, keep_deleted: bool
) -> Project | None:
    """The project with its wheels for one target, or for all."""
    row = connection.execute(select(projects).where(projects.c.name == name)).one_or_none()
    if row is None:
        return None
    own = _farm_wheels(keep_deleted).where(wheels.c.project_id == row.id, releases.c.project_id == row.id)
    if target is not None:
        own = own.where(wheels.c.target == target)
    listing = stored_listing(connection, row.id)
    upstream_files = listing.files if listing else ()
    # An sdist may arrive long after its release's first wheel.
    upload_times = {file.filename: file.upload_time for file in upstream_files if file.is_sdist}
    farm_wheels = []
    for *fields, sdist in connection.execute(own).all():
        wheel = FarmWheel._make(fields)
        farm_wheels.append(wheel._replace(upload_time=upload_times.get(sdist) or wheel.upload_time))
    return Project(
        name,
        tuple(farm_wheels),
        upstream_files if merge else (),
        _operator_yanks(connection, [name])[name],
        tuple(row.watched_targets),
        row.status,
        row.status_reason,
        row.deleted,
        row.private,
    )


_OPERATOR_YANKS = (
    select(projects.c.name, releases.c.version, releases.c.operator_yank)
    .join_from(releases, projects)
    .where(among(projects.c.name, "names"), releases.c.operator_yank.is_not(None))
)


def _operator_yanks(connection: Connection, names: list[str]) -> dict[str, dict[Version, str]]:
    """By project, the operator's reason for each release that the operator has yanked."""
    found: dict[str, dict[Version, str]] = {name: {} for name in names}
    for name, version, reason in connection.execute(_OPERATOR_YANKS, {"names": names}):
        found[name][Version(version)] = reason
    return found


def as_served(connection: Connection, listings: Sequence[Listing]) -> list[Listing]:
    """With the operator's yanks, so that a spec means the same here and to an installer."""
    yanks = _operator_yanks(connection, [each.name for each in listings])
    return [
        replace(each, files=tuple(with_operator_yanks(each.files, yanks[each.name]))) for each in listings
    ]


def listed_names(connection: Connection, target: str, keep_deleted: bool) -> list[str]:
    """The projects on a target's root page: those with a wheel on offer."""
    has_wheel = exists().where(wheels.c.project_id == projects.c.id, wheels.c.target == target)
    has_wheel = has_wheel.where(
        releases.c.id == wheels.c.release_id, is_offered(keep_deleted), ~wheels.c.locks_only
    )
    return list(connection.scalars(select(projects.c.name).where(has_wheel).order_by(projects.c.name)))


def applications_wheels(connection: Connection, target: str, keep_deleted: bool) -> list[FarmWheel]:
    query = _farm_wheels(keep_deleted).where(wheels.c.locks_only, wheels.c.target == target)
    return [FarmWheel._make(row[:-1]) for row in connection.execute(query.where(is_offered(keep_deleted)))]


def find_wheel(
    connection: Connection, sha256: str, filename: str, *, with_metadata: bool, keep_deleted: bool
) -> ServedWheel | None:
    """The wheel at a URL, while any target offers it, or would if it were not damaged."""
    query = (
        select(
            wheels.c.published_at,
            wheels.c.metadata_sha256,
            wheels.c.metadata_file if with_metadata else null(),
            *wheels.c["size", "damaged"],
        )
        .select_from(WHEELS)
        .where(wheels.c.sha256 == sha256, wheels.c.filename == filename)
        .where(func.coalesce(withdrawal(keep_deleted), Withdrawal.DAMAGED.value) == Withdrawal.DAMAGED.value)
    )
    row = connection.execute(query.order_by(wheels.c.id).limit(1)).first()
    return None if row is None else ServedWheel(*row)


def metadata_file(connection: Connection, wheel: FarmWheel) -> bytes:
    return bytes(
        connection.execute(select(wheels.c.metadata_file).where(wheels.c.id == wheel.id)).scalar_one()
    )


def damaged_hashes(connection: Connection, name: str, keep_deleted: bool) -> set[str]:
    """Those of a project's wheels that are withdrawn for no other reason."""
    query = select(wheels.c.sha256).select_from(WHEELS).where(projects.c.name == name, wheels.c.damaged)
    return set(connection.scalars(query.where(withdrawal(keep_deleted) == Withdrawal.DAMAGED.value)))


def exported_names(connection: Connection, after: str, limit: int) -> list[str]:
    query = select(projects.c.name).where(projects.c.name > after, _IS_EXPORTED)
    return list(connection.scalars(query.order_by(projects.c.name).limit(limit)))


def exported_among(connection: Connection, names: list[str]) -> set[str]:
    query = select(projects.c.name).where(projects.c.name.in_([*filter(str.isascii, names)]), _IS_EXPORTED)
    return set(connection.scalars(query))


def filenames_by_hash(connection: Connection, hashes: list[str]) -> dict[str, set[str]]:
    query = select(wheels.c.sha256, wheels.c.filename).where(
        wheels.c.sha256.in_([*filter(str.isascii, hashes)])
    )
    found = defaultdict(set)
    for sha256, filename in connection.execute(query):
        found[sha256].add(filename)
    return dict(found)


def never_polled(connection: Connection) -> list[str]:
    """Projects with wheels that upstream has not been asked about, as after an import."""
    has_wheel = exists().where(wheels.c.project_id == projects.c.id)
    return list(connection.scalars(select(projects.c.name).where(projects.c.polled_at.is_(None), has_wheel)))


class UsableWheel(NamedTuple):
    """An offered wheel, as a resolver or a slave needs it."""

    file: WheelFile
    dependencies: tuple[str, ...]


def usable_wheels(
    connection: Connection, names: Collection[str], target: str, keep_deleted: bool
) -> dict[str, list[UsableWheel]]:
    """Each project's wheels for a target: the newest release first, and its newest build first."""
    query = select(
        projects.c.name,
        *wheels.c["filename", "sha256", "size", "runtime_packages", "requires_python", "dependencies"],
        wheels.c.outranks_rebuild,
        *releases.c["operator_yank", "upstream_yank"],
        IS_DELETED.label("deleted"),
    ).select_from(WHEELS)
    query = query.where(
        among(projects.c.name, "names"),
        wheels.c.target == target,
        is_offered(keep_deleted),
        ~wheels.c.armv6_copy,
    ).where(~wheels.c.locks_only)
    newest_first = (
        releases.c.released_at.desc().nulls_last(),
        wheels.c.build_number.desc(),
        wheels.c.id.desc(),
    )
    found: dict[str, list[UsableWheel]] = {name: [] for name in names}
    for row in connection.execute(query.order_by(*newest_first), {"names": list(names)}):
        found[row.name].append(_usable(row))
    return found


def _usable(row: Row[*tuple[Any, ...]]) -> UsableWheel:
    yank = yank_reason(
        operator_yank=row.operator_yank,
        upstream_yank=row.upstream_yank,
        deleted=row.deleted,
        outranks_rebuild=row.outranks_rebuild,
    )
    packages = tuple(row.runtime_packages)
    file = WheelFile(row.filename, row.sha256, row.size, packages, row.requires_python, yank is not None)
    return UsableWheel(file, tuple(row.dependencies))


# So many always fit into one message.
_MOST_WHEELS = 1000


def answer_wheel_request(
    database: Engine, files: BlobStore, settings: Settings, question: WheelRequest, packs: Mapping[str, Path]
) -> Answer:
    if isinstance(question, FindWheels):
        with database.connect() as connection:
            found = usable_wheels(connection, [question.project], question.target, settings.keep_deleted)
            offered = tuple(wheel.file for wheel in found[question.project][:_MOST_WHEELS])
            return FoundWheels(question.request, offered, is_private(connection, question.project))
    tarballs = (each for target in settings.targets.values() for each in target.tarballs)
    tarball = next((each for each in tarballs if each.sha256 == question.sha256 and not each.is_url), None)
    local = Path(tarball.location) if tarball else packs.get(question.sha256)
    try:
        with local.open("rb") if local else files.open(question.sha256) as file:
            file.seek(question.offset)
            return WheelData(question.request, file.read(2 * CHUNK_BYTES))
    except FileNotFoundError:
        return WheelData(question.request)
