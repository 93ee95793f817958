"""What is in the farm's wheels, for audits.

A slave records that as it builds. For an imported wheel, or one from before slaves did, the file itself is
read once for the libraries that it names. That shows nothing of static linking.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, FromClause, Row, any_, func, select, true, update

from wheelfarm_common.model.builds import BuildReport, GivenWheel, Sdist
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.inventory import Inventory, Library, Linkage, likely_package, original_name
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.states import State
from wheelfarm_common.wheels import elf
from wheelfarm_common.wheels.archive import open_wheel
from wheelfarm_common.wheels.survey import survey_wheel
from wheelfarm_master.db.tables import attempts, jobs, projects, releases, wheels
from wheelfarm_master.index.withdrawals import WHEELS, Withdrawal, withdrawal
from wheelfarm_master.storage.blobs import BlobStore


@frozen
class WheelContents:
    """What is known of a wheel that devices install, whether it is the farm's or upstream's."""

    name: str
    version: str
    target: str
    filename: str
    """Empty for a wheel of upstream's that nobody has looked at."""
    sha256: str
    """Empty if upstream lists none."""
    runtime_packages: tuple[str, ...]
    private: bool
    withdrawal: Withdrawal | None
    inventory: Inventory | None
    """Of a wheel that the farm built."""
    scanned: tuple[Library, ...] | None
    """Of any other, once its files have been read."""

    @property
    def is_unread(self) -> bool:
        """Whether nothing is known yet of the libraries in it."""
        return self.inventory is None and self.scanned is None

    @property
    def may_hide_static_code(self) -> bool:
        return self.inventory is None and not self.filename.endswith("-any.whl")

    @property
    def libraries(self) -> tuple[Library, ...]:
        found = self.inventory.libraries if self.inventory else self.scanned or ()
        others = set(self.runtime_packages) - {library.package for library in found}
        return (*found, *(Library("", Linkage.OPENED, package) for package in sorted(others)))


@frozen
class WheelRecord(WheelContents):
    """A wheel in the farm's own store."""

    id: int
    size: int
    build_number: int
    armv6_copy: bool
    locks_only: bool
    published_at: datetime
    dependencies: tuple[str, ...]
    imported: bool
    sdist: Sdist | None
    """What it was built from, or else what upstream lists for the release now."""
    build_requirements: tuple[str, ...]
    added_packages: tuple[str, ...]
    """The Debian packages beyond the plain build root, as name=version."""


def _latest_report() -> FromClause:
    """That of a wheel's examination, or of a rebuild with the same bytes, which may have newer libraries."""
    job, attempt = jobs.alias(), attempts.alias()
    return (
        select(attempt.c.report)
        .join_from(job, attempt, attempt.c.job_id == job.c.id)
        .where(job.c.release_id == wheels.c.release_id, job.c.target == wheels.c.target, job.c.newest)
        .where(wheels.c.filename == any_(job.c.filenames), attempt.c.report["inventory"].has_key("libraries"))
        .order_by((attempt.c.id + 0).desc())
        .limit(1)
        .lateral()
    )


def wheel_records(
    connection: Connection,
    keep_deleted: bool,
    *,
    names: Collection[str] = (),
    targets: Collection[str] = (),
    sha256: str | None = None,
) -> Iterator[WheelRecord]:
    """Every wheel, withdrawn ones too, by project and then in the order of publication."""
    latest = _latest_report()
    report = func.coalesce(latest.c.report, attempts.c.report)
    query = select(
        projects.c.name,
        projects.c.private,
        releases.c.version,
        func.coalesce(jobs.c.source, releases.c.sdist).label("sdist"),
        *wheels.c["id", "target", "filename", "sha256", "size", "build_number", "armv6_copy", "published_at"],
        *wheels.c["runtime_packages", "dependencies", "attempt_id", "scanned_libraries", "locks_only"],
        withdrawal(keep_deleted).label("withdrawal"),
        *(report[key].label(key) for key in ("inventory", "build_requirements", "debian_packages")),
    ).select_from(
        WHEELS.outerjoin(attempts, attempts.c.id == wheels.c.attempt_id)
        .outerjoin(jobs, jobs.c.id == attempts.c.job_id)
        .outerjoin(latest, true())
    )
    if names:
        query = query.where(projects.c.name.in_(names))
    if targets:
        query = query.where(wheels.c.target.in_(targets))
    if sha256:
        query = query.where(wheels.c.sha256 == sha256)
    ordered = query.order_by(projects.c.name, wheels.c.id).execution_options(yield_per=500)
    return map(_record, connection.execute(ordered))


def _record(row: Row[*tuple[Any, ...]]) -> WheelRecord:
    added_packages = tuple(row.debian_packages or ())
    inventory = from_json(Inventory, row.inventory) if row.inventory else None
    scanned = _with_versions(_libraries(row.scanned_libraries), added_packages)
    if inventory and row.attempt_id is None:
        # A slave has examined this imported wheel, but did not see it built.
        scanned, inventory = inventory.libraries, None
    return WheelRecord(
        name=row.name,
        version=row.version,
        target=row.target,
        filename=row.filename,
        sha256=row.sha256,
        id=row.id,
        size=row.size,
        build_number=row.build_number,
        armv6_copy=row.armv6_copy,
        locks_only=row.locks_only,
        published_at=row.published_at,
        runtime_packages=tuple(row.runtime_packages),
        dependencies=tuple(row.dependencies),
        private=row.private,
        imported=row.attempt_id is None,
        withdrawal=row.withdrawal and Withdrawal(row.withdrawal),
        sdist=from_json(Sdist, row.sdist) if row.sdist and row.attempt_id else None,
        inventory=inventory,
        build_requirements=tuple(row.build_requirements or ()),
        added_packages=added_packages,
        scanned=scanned,
    )


def _libraries(stored: list[object] | None) -> tuple[Library, ...] | None:
    return None if stored is None else tuple(from_json(Library, each) for each in stored)


def _with_versions(
    libraries: tuple[Library, ...] | None, added_packages: Collection[str]
) -> tuple[Library, ...] | None:
    """A file does not say which release of a library it was linked with, but its build's report may."""
    if libraries is None:
        return None
    versions = dict(each.partition("=")[::2] for each in added_packages)
    return tuple(
        replace(each, version=versions[each.package])
        if each.linkage is Linkage.DYNAMIC and each.package in versions
        else each
        for each in libraries
    )


def upstream_contents(
    connection: Connection, *, names: Collection[str] = (), targets: Collection[str] = ()
) -> Iterator[WheelContents]:
    """Upstream's wheels that the farm has said will do, with what it saw when it examined them."""
    last_report = select(attempts.c.report).where(attempts.c.job_id == jobs.c.id)
    query = (
        select(projects.c.name, releases.c.version, *jobs.c["target", "examine"])
        .add_columns(last_report.order_by(attempts.c.id.desc()).limit(1).scalar_subquery().label("report"))
        .join_from(jobs, projects)
        .join(releases, releases.c.id == jobs.c.release_id)
        .where(jobs.c.newest, jobs.c.state == State.UPSTREAM.value)
    )
    if names:
        query = query.where(projects.c.name.in_(names))
    if targets:
        query = query.where(jobs.c.target.in_(targets))
    return map(_upstream_wheel, connection.execute(query.execution_options(yield_per=500)))


def _upstream_wheel(row: Row[*tuple[Any, ...]]) -> WheelContents:
    given = from_json(GivenWheel, row.examine) if row.examine else GivenWheel("")
    report = from_json(BuildReport, row.report) if row.report else None
    scanned = None
    if report and report.inventory:
        scanned = report.inventory.libraries
    elif row.examine and report is None:
        scanned = ()  # It is plain Python, so no slave had to look.
    return WheelContents(
        name=row.name,
        version=row.version,
        target=row.target,
        filename=given.filename,
        sha256=given.hashes.get("sha256", ""),
        runtime_packages=report.runtime_packages if report else (),
        private=False,
        withdrawal=None,
        inventory=None,
        scanned=scanned,
    )


def with_libraries(database: Engine, files: BlobStore, record: WheelRecord) -> WheelRecord:
    """Read the wheel if nobody has. It stays unread when the store has lost it."""
    if not record.is_unread:
        return record
    with files.scratch("audit") as folder:
        path = files.local_file(record.sha256) or Path(folder, "wheel")
        if path.parent == Path(folder) and not files.copy_to(record.sha256, path):
            return record
        try:
            scanned = named_libraries(path)
        except (InvalidWheelError, OSError):
            return record
    with database.begin() as connection:
        same = update(wheels).filter_by(sha256=record.sha256)
        connection.execute(same.values(scanned_libraries=to_json(scanned)))
    return replace(record, scanned=_with_versions(scanned, record.added_packages))


_LIBRARY_NAME = re.compile(rb"\0(lib[\w+.-]{1,100}?\.so(?:\.\d{1,5}){0,4})(?=\0)")
_LONGEST_NAME = 200
_MAX_LIBRARIES = 500


def named_libraries(wheel: Path) -> tuple[Library, ...]:
    """The shared libraries in a wheel, and the others whose filenames are in its binaries or its Python."""
    named: set[str] = set()
    inside: set[str] = set()
    with open_wheel(wheel) as archive:
        for member in archive.files:
            with archive.stream(member) as stream:
                if stream.read(len(elf.MAGIC)) != elf.MAGIC:
                    continue
            inside.add(member.rpartition("/")[2])
            tail = b""
            for chunk in archive.chunks(member):
                if len(named) < _MAX_LIBRARIES:
                    named.update(map(bytes.decode, _LIBRARY_NAME.findall(tail + chunk)))
                tail = chunk[-_LONGEST_NAME:]
    bundled = {original_name(name) for name in inside if name.startswith("lib") and ".cpython-" not in name}
    outside = {name for name in named if not any(each.startswith(name) for each in inside)}
    opened = {name.removesuffix(".*") for name in survey_wheel(wheel).libraries} - inside - outside
    kinds = ((Linkage.BUNDLED, bundled), (Linkage.DYNAMIC, outside), (Linkage.OPENED, opened))
    found = [Library(name, kind, likely_package(name)) for kind, names in kinds for name in sorted(names)]
    return tuple(found[:_MAX_LIBRARIES])
