"""What is in the farm's wheels, for audits.

A slave records that as it builds. For an imported wheel, or one from before slaves did, the file itself is
read once for the libraries that it names. That shows nothing of static linking.
"""

import re
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, Row, select, update

from wheelfarm_common.model.builds import Sdist
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.inventory import Inventory, Library, Linkage, original_name
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.wheels import elf
from wheelfarm_common.wheels.archive import open_wheel
from wheelfarm_master.db.tables import attempts, projects, releases, wheels
from wheelfarm_master.index.withdrawals import WHEELS, Withdrawal, withdrawal
from wheelfarm_master.storage.blobs import BlobStore


@dataclass(frozen=True)
class WheelRecord:
    name: str
    version: str
    target: str
    filename: str
    sha256: str
    size: int
    build_number: int
    armv6_copy: bool
    published_at: datetime
    runtime_packages: tuple[str, ...]
    dependencies: tuple[str, ...]
    private: bool
    imported: bool
    withdrawal: Withdrawal | None
    sdist: Sdist | None
    """What upstream lists for the release now."""
    inventory: Inventory | None
    build_requirements: tuple[str, ...]
    added_packages: tuple[str, ...]
    """The Debian packages beyond the plain build root, as name=version."""
    scanned: tuple[Library, ...] | None

    @property
    def is_unread(self) -> bool:
        """Whether nothing is known yet of the libraries in it."""
        return self.inventory is None and self.scanned is None

    @property
    def may_hide_static_code(self) -> bool:
        return self.inventory is None and not self.filename.endswith("-any.whl")

    @property
    def libraries(self) -> tuple[Library, ...]:
        if self.inventory:
            found = self.inventory.libraries
        else:
            versions = dict(each.partition("=")[::2] for each in self.added_packages)
            found = tuple(_with_version(library, versions) for library in self.scanned or ())
        others = set(self.runtime_packages) - {library.package for library in found}
        return (*found, *(Library("", Linkage.OPENED, package) for package in sorted(others)))

    def links(self, name: str) -> list[Library]:
        """Its libraries that go by this name: a binary, -dev or source package's, or a file's."""
        return [each for each in self.libraries if _plain(name) in _names_of(each)]


def _with_version(library: Library, versions: dict[str, str]) -> Library:
    known = versions.get(library.package or "") if library.linkage is Linkage.DYNAMIC else None
    return replace(library, version=known)


def _plain(name: str) -> str:
    # Debian 13 renamed the packages of libraries that use time_t, such as libssl3 to libssl3t64.
    return name.lower().removesuffix("t64")


def _names_of(library: Library) -> set[str]:
    stem = re.sub(r"\.(?:a|so\b.*)$", "", library.name)
    names = (library.package, library.source, library.development_package, library.name, stem)
    return {_plain(name) for name in (*names, likely_package(library.name)) if name}


def wheel_records(
    connection: Connection,
    keep_deleted: bool,
    *,
    names: Collection[str] = (),
    targets: Collection[str] = (),
    sha256: str | None = None,
) -> Iterator[WheelRecord]:
    """Every wheel, withdrawn ones too, by project and then in the order of publication."""
    query = select(
        projects.c.name,
        projects.c.private,
        *releases.c["version", "sdist"],
        *wheels.c["target", "filename", "sha256", "size", "build_number", "armv6_copy", "published_at"],
        *wheels.c["runtime_packages", "dependencies", "attempt_id", "scanned_libraries"],
        withdrawal(keep_deleted).label("withdrawal"),
        *(
            attempts.c.report[key].label(key)
            for key in ("inventory", "build_requirements", "debian_packages")
        ),
    ).select_from(WHEELS.outerjoin(attempts, attempts.c.id == wheels.c.attempt_id))
    if names:
        query = query.where(projects.c.name.in_(names))
    if targets:
        query = query.where(wheels.c.target.in_(targets))
    if sha256:
        query = query.where(wheels.c.sha256 == sha256)
    ordered = query.order_by(projects.c.name, wheels.c.id).execution_options(yield_per=500)
    return map(_record, connection.execute(ordered))


def _record(row: Row[*tuple[Any, ...]]) -> WheelRecord:
    scanned = row.scanned_libraries
    return WheelRecord(
        name=row.name,
        version=row.version,
        target=row.target,
        filename=row.filename,
        sha256=row.sha256,
        size=row.size,
        build_number=row.build_number,
        armv6_copy=row.armv6_copy,
        published_at=row.published_at,
        runtime_packages=tuple(row.runtime_packages),
        dependencies=tuple(row.dependencies),
        private=row.private,
        imported=row.attempt_id is None,
        withdrawal=row.withdrawal and Withdrawal(row.withdrawal),
        sdist=from_json(Sdist, row.sdist) if row.sdist and row.attempt_id else None,
        inventory=row.inventory and from_json(Inventory, row.inventory),
        build_requirements=tuple(row.build_requirements or ()),
        added_packages=tuple(row.debian_packages or ()),
        scanned=None if scanned is None else tuple(from_json(Library, each) for each in scanned),
    )


def with_libraries(database: Engine, files: BlobStore, record: WheelRecord) -> WheelRecord:
    """Read the wheel if nobody has. It stays unread when the store has lost it."""
    if not record.is_unread:
        return record
    with tempfile.TemporaryDirectory(dir=files.spool, prefix="audit-") as folder:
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
    return replace(record, scanned=scanned)


_LIBRARY_NAME = re.compile(rb"\0(lib[\w+.-]{1,100}?\.so(?:\.\d{1,5}){0,4})(?=\0)")
_LONGEST_NAME = 200
_MAX_LIBRARIES = 500


def named_libraries(wheel: Path) -> tuple[Library, ...]:
    """The shared libraries in a wheel, and the others whose filenames are in its binaries."""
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
    kinds = ((Linkage.BUNDLED, bundled), (Linkage.DYNAMIC, outside))
    found = [Library(name, kind, likely_package(name)) for kind, names in kinds for name in sorted(names)]
    return tuple(found[:_MAX_LIBRARIES])


# Those of the libraries that come with Python whose packages are not named after them.
_IRREGULAR_PACKAGES = {
    **dict.fromkeys(("libm", "libdl", "librt", "libpthread", "libutil", "libresolv", "libmvec"), "libc6"),
    "libz": "zlib1g",
    "libbz2": "libbz2-1.0",
    "libcrypto": "libssl{}",
    "libpanelw": "libncursesw{}",
}


def likely_package(filename: str) -> str | None:
    """The package that Debian's policy would name after a shared library: libfoo2 for libfoo.so.2."""
    match = re.fullmatch(r"(lib.+?)\.so\.(\d+)[.\d]*", filename)
    if match is None:
        return None
    stem, major = match[1].lower().replace("_", "-"), match[2]
    if stem in _IRREGULAR_PACKAGES:
        return _IRREGULAR_PACKAGES[stem].format(major)
    return f"{stem}-{major}" if stem[-1].isdigit() else f"{stem}{major}"
