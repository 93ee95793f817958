"""Fetching an order's sdist, and reading its build system without unpacking it, which only a sandbox does."""

import shutil
import tomllib
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelfarm_common.model.builds import BuildOrder
from wheelfarm_common.model.specs import read_requirement
from wheelfarm_common.model.text import one_line, without_credentials
from wheelfarm_common.wheels.source_archives import (
    ARCHIVE_ERRORS,
    MAX_READ_BYTES,
    archive_suffix,
    members_of,
    read_contents,
)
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
    external: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The table of that name in pyproject.toml, which lists what the project needs from the system."""


def parse_build_system(pyproject: bytes | None) -> BuildSystem:
    try:
        tables = tomllib.loads((pyproject or b"").decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InvalidBuildSystemError(
            f"pyproject.toml is not valid: {one_line(str(error))}", _REMEDY
        ) from None
    table, external = tables.get("build-system"), tables.get("external")
    if not isinstance(external, dict):
        external = {}
    if table is None:
        return BuildSystem(external=external)
    if not isinstance(table, dict) or not isinstance(table.get("build-backend", ""), str):
        raise InvalidBuildSystemError("pyproject.toml has a malformed [build-system] table", _REMEDY)
    requires = requirement_list(table.get("requires"), "build-system.requires in pyproject.toml")
    if "build-backend" not in table:
        return BuildSystem((*requires, *BuildSystem.requires), external=external)
    backend_path = requirement_list(table.get("backend-path", []), "backend-path in pyproject.toml")
    return BuildSystem(requires, table["build-backend"], backend_path, external)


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


@dataclass(frozen=True)
class Source:
    path: Path
    build_system: BuildSystem
    members: tuple[str, ...]
    """The files' names, below the archive's top folder if it has one."""
    top: str
    modified: int
    """When its newest file was changed, in Unix time."""

    def read(self, member: str) -> bytes | None:
        """A file's first `MAX_READ_BYTES`, or None if there is no such file."""
        if member not in self.members:
            return None
        with closing(members_of(self.path)) as members:
            return next(each.read() for each in members if each.name == self.top + member)

    def read_texts(self, wanted: Collection[str], size: int = MAX_READ_BYTES) -> dict[str, str]:
        """The start of several files as text, which is empty for one that is not there."""
        found = self.read_each(set(wanted).intersection(self.members), size)
        return {name: found.get(name, b"").decode("utf-8-sig", errors="replace") for name in wanted}

    def read_each(self, wanted: Collection[str], size: int) -> dict[str, bytes]:
        """The first bytes of several files, in one pass through the archive."""
        found: dict[str, bytes] = {}
        with closing(members_of(self.path)) as members:
            while len(found) < len(wanted) and (each := next(members, None)):
                if (name := each.name.removeprefix(self.top)) in wanted:
                    found[name] = each.read()[:size]
        return found


def inspect_sdist(path: Path, max_bytes: int) -> Source:
    """Read an archive through. One that is damaged or unpacks to more than `max_bytes` is refused."""
    try:
        contents = read_contents(path, max_bytes, ["pyproject.toml"])
    except ARCHIVE_ERRORS as error:
        raise CorruptArchiveError(
            f"The sdist {path.name} is corrupt or too large: {one_line(str(error))}",
            "Choose another release, or ask the project for a new one.",
        ) from None
    build_system = parse_build_system(contents.files.get("pyproject.toml"))
    return Source(path, build_system, tuple(contents.sizes), contents.top, contents.modified)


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
