"""Fetching an order's sdist, and reading its build system without unpacking it, which only a sandbox does."""

import bz2
import gzip
import lzma
import shutil
import struct
import tarfile
import tomllib
import zipfile
import zlib
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, cast

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelfarm_common.model.builds import BuildOrder
from wheelfarm_common.model.specs import read_requirement
from wheelfarm_common.model.text import one_line, without_credentials
from wheelfarm_slave.building.downloads import Downloads
from wheelfarm_slave.building.errors import CorruptArchiveError, InvalidBuildSystemError, UrlRequirementError
from wheelfarm_slave.roots.cache import Cache, cache_key
from wheelfarm_slave.sandbox.host_programs import writing_to

MAX_REQUIREMENTS = 200
_REMEDY = "Only a new release can mend that."


@dataclass(frozen=True)
class BuildSystem:
    requires: tuple[str, ...] = ("setuptools>=40.8.0",)
    backend: str = "setuptools.build_meta:__legacy__"
    backend_path: tuple[str, ...] = ()


def parse_build_system(pyproject: bytes | None) -> BuildSystem:
    try:
        table = tomllib.loads((pyproject or b"").decode("utf-8-sig")).get("build-system")
    except (ValueError, RecursionError) as error:
        raise InvalidBuildSystemError(
            f"pyproject.toml is not valid: {one_line(str(error))}", _REMEDY
        ) from None
    if table is None:
        return BuildSystem()
    if not isinstance(table, dict) or not isinstance(table.get("build-backend", ""), str):
        raise InvalidBuildSystemError("pyproject.toml has a malformed [build-system] table", _REMEDY)
    requires = requirement_list(table.get("requires"), "build-system.requires in pyproject.toml")
    if "build-backend" not in table:
        return BuildSystem((*requires, *BuildSystem.requires))
    backend_path = requirement_list(table.get("backend-path", []), "backend-path in pyproject.toml")
    return BuildSystem(requires, table["build-backend"], backend_path)


def requirement_list(value: object, origin: str) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise InvalidBuildSystemError(f"{origin} is not a list of strings", _REMEDY)
    if len(value) > MAX_REQUIREMENTS:
        raise InvalidBuildSystemError(f"{origin} has more than {MAX_REQUIREMENTS} entries", _REMEDY)
    return tuple(value)


def applicable_requirement(text: str, markers: dict[str, str], extra: str = "") -> Requirement | None:
    """The requirement, or None if its marker leaves it out on the target. One with a URL is refused."""
    shown = one_line(without_credentials(text), 200)
    try:
        requirement = read_requirement(text)
        if requirement.marker and not requirement.marker.evaluate({**markers, "extra": extra}):
            return None
    except (InvalidRequirement, ValueError, KeyError, RecursionError):
        if "://" in text:
            raise UrlRequirementError(shown) from None
        raise InvalidBuildSystemError(f"The build requirement {shown!r} is malformed", _REMEDY) from None
    if requirement.url:
        raise UrlRequirementError(shown)
    return requirement


MAX_MEMBERS = 500_000
MAX_READ_BYTES = 4 * 2**20
"""The most that is read at once: one file such as pyproject.toml, or one member's header."""
MAX_NAME_BYTES = 64 * 2**20
"""For the names of all members together."""
MAX_ZIP_DIRECTORY_BYTES = 16 * 2**20
ARCHIVE_ERRORS = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(OSError, EOFError, ValueError, RuntimeError, LookupError, ArithmeticError, struct.error),
)
_OLDEST_ZIP_TIME = 315_619_200
_SUFFIXES = {b"PK": ".zip", b"\x1f\x8b": ".tar.gz", b"BZ": ".tar.bz2", b"\xfd7": ".tar.xz"}
_OPENERS: dict[str, Callable[..., Any]] = {".tar.gz": gzip.open, ".tar.bz2": bz2.open, ".tar.xz": lzma.open}


@dataclass(frozen=True)
class Source:
    path: Path
    build_system: BuildSystem
    members: tuple[str, ...]
    """The files' names, below the archive's top folder if it has one."""
    top: str
    modified: int
    """When its newest file was changed, in Unix time."""
    external: Mapping[str, Any] = field(default_factory=dict)
    """The table of that name in its pyproject.toml, which lists what it needs from the system."""

    def read(self, member: str) -> bytes | None:
        """A file's first `MAX_READ_BYTES`, or None if there is no such file."""
        if member not in self.members:
            return None
        with closing(_members(self.path)) as members:
            return next(each.read() for each in members if each.name == self.top + member)

    def read_each(self, wanted: Collection[str], size: int) -> dict[str, bytes]:
        """The first bytes of several files, in one pass through the archive."""
        found: dict[str, bytes] = {}
        with closing(_members(self.path)) as members:
            while len(found) < len(wanted) and (each := next(members, None)):
                if (name := each.name.removeprefix(self.top)) in wanted:
                    found[name] = each.read()[:size]
        return found


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    modified: float
    is_file: bool
    read: Callable[[], bytes]


_Members = Generator[_Member, None, None]


def archive_suffix(path: Path) -> str:
    """The format, by content: old releases have all kinds of names."""
    with path.open("rb") as file:
        return _SUFFIXES.get(file.read(2), ".tar")


def inspect_sdist(path: Path, max_bytes: int) -> Source:
    """Read an archive through. One that is damaged or unpacks to more than `max_bytes` is refused."""
    names, pyprojects = [], dict[str, bytes]()
    size, name_bytes, modified = 0, 0, float(_OLDEST_ZIP_TIME)
    try:
        for count, member in enumerate(_members(path), 1):
            size, name_bytes = size + member.size, name_bytes + len(member.name)
            if size > max_bytes:
                raise ValueError(f"it unpacks to more than {max_bytes // 2**20} MiB")
            if count > MAX_MEMBERS or name_bytes > MAX_NAME_BYTES:
                raise ValueError(f"it has more than {MAX_MEMBERS} members, or their names are too long")
            if member.name.startswith("/") or ".." in member.name.split("/"):
                raise ValueError(f"its member {member.name} lies outside it")
            if member.is_file:
                names.append(member.name)
                modified = max(modified, min(member.modified, 2**31 - 1))
                if member.name in ("pyproject.toml", f"{_top_folder(names[:1])}pyproject.toml"):
                    pyprojects[member.name] = member.read()
        if not names:
            raise ValueError("it holds no file")
    except ARCHIVE_ERRORS as error:
        raise CorruptArchiveError(
            f"The sdist {path.name} is corrupt or too large: {one_line(str(error))}",
            "Choose another release, or ask the project for a new one.",
        ) from None
    top = _top_folder(names)
    pyproject = pyprojects.get(f"{top}pyproject.toml", b"")
    build_system = parse_build_system(pyproject)
    external = tomllib.loads(pyproject.decode("utf-8-sig")).get("external")
    members = tuple(name.removeprefix(top) for name in names)
    return Source(path, build_system, members, top, int(modified), external if type(external) is dict else {})


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """A zip file, unless its list of members alone would fill the memory."""
    with path.open("rb") as file, zipfile.ZipFile(_bounded(file, MAX_ZIP_DIRECTORY_BYTES)) as archive:
        yield archive


def _top_folder(names: list[str]) -> str:
    top = names[0].partition("/")[0] + "/"
    return top if all(name.startswith(top) for name in names) else ""


def _members(path: Path) -> _Members:
    suffix = archive_suffix(path)
    return _zip_members(path) if suffix == ".zip" else _tar_members(path, _OPENERS.get(suffix, open))


def _zip_members(path: Path) -> _Members:
    with open_zip(path) as archive:
        for info in archive.infolist():

            def read(info: zipfile.ZipInfo = info) -> bytes:
                with archive.open(info) as content:
                    return content.read(MAX_READ_BYTES)

            year, month, *_ = info.date_time
            modified = datetime(year, min(max(month, 1), 12), 1, tzinfo=UTC).timestamp()
            yield _Member(info.filename.removeprefix("./"), info.file_size, modified, not info.is_dir(), read)


def _tar_members(path: Path, opener: Callable[..., Any]) -> _Members:
    with (
        opener(path, "rb") as file,
        tarfile.open(fileobj=_bounded(file, MAX_READ_BYTES), mode="r:") as archive,
    ):
        while info := archive.next():

            def read(info: tarfile.TarInfo = info) -> bytes:
                content = archive.extractfile(info) if info.isreg() else None
                return content.read(MAX_READ_BYTES) if content else b""

            if info.size < 0:
                raise ValueError("a member has a negative size")
            yield _Member(info.name.removeprefix("./"), info.size, info.mtime, not info.isdir(), read)
            # tarfile keeps every header that it has seen, which a bomb could use to fill the memory.
            vars(archive)["members"].clear()


class _BoundedReads:
    """tarfile and zipfile read a header of any claimed size in one piece."""

    def __init__(self, file: IO[bytes], limit: int) -> None:
        self._file = file
        self._limit = limit

    def read(self, size: int = -1) -> bytes:
        if size > self._limit:
            raise ValueError(f"it has a header of more than {self._limit} bytes")
        return self._file.read(size if size >= 0 else self._limit)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def _bounded(file: IO[bytes], limit: int) -> IO[bytes]:
    return cast("IO[bytes]", _BoundedReads(file, limit))


_KIND = "sdists"


def keep_sdist(order: BuildOrder, downloads: Downloads, cache: Cache) -> None:
    """Download the sdist ahead of its attempt. Without a hash it could not be recognised, and is left."""
    sdist = order.sdist
    if sdist.hashes:
        cache.entry(
            _KIND, _key(order), lambda content: downloads.file(sdist.url, sdist.hashes, content / "sdist")
        )


def fetch_sdist(order: BuildOrder, downloads: Downloads, cache: Cache, folder: Path) -> Path:
    arriving = folder / "arriving"
    with writing_to(folder.parent):
        folder.mkdir(exist_ok=True)
        if kept := cache.find(_KIND, _key(order)):
            shutil.copyfile(kept / "sdist", arriving)
        else:
            downloads.file(order.sdist.url, order.sdist.hashes, arriving)
    name = f"{canonicalize_name(order.project).replace('-', '_')}-{order.version}{archive_suffix(arriving)}"
    return arriving.rename(arriving.with_name(name))


def _key(order: BuildOrder) -> str:
    return cache_key(order.sdist.url, order.sdist.hashes)
