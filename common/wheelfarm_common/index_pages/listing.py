"""What upstream lists for one project. Names, versions and tags are read as leniently as pip reads them."""

import functools
import math
import re
from datetime import datetime
from typing import NamedTuple

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.specs import MAX_NAME_LENGTH

SDIST_SUFFIXES = (".tar.gz", ".zip", ".tar.bz2", ".tgz", ".tar.xz", ".tbz", ".txz", ".tar")
"""Most usual first."""

_SUFFIXES = (".whl", *SDIST_SUFFIXES, ".egg", ".exe", ".msi", ".rpm", ".deb", ".dmg")
_PLAIN_NAME = re.compile(r"[^./\\][^/\\]{0,254}")
_WHEEL = re.compile(r"([^-]+)-([^-]+)(?:-\d[^-]*)?-([\w.]+-[\w.]+-[\w.]+)\.whl", re.ASCII)
_MAX_TAGS = 128
_PROJECT = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{MAX_NAME_LENGTH - 1}}}(?<![._-])")

# A project's files spell its name in one or two ways, thousands of times.
_normalised = functools.lru_cache(maxsize=256)(canonicalize_name)

Parsed = tuple[Version | None, frozenset[Tag] | None]


def project_name(value: object) -> str | None:
    """The normalised name, or None for what is not a project's name."""
    return canonicalize_name(value) if isinstance(value, str) and _PROJECT.fullmatch(value) else None


def is_distribution(filename: str) -> bool:
    """Whether a link leads to a package's file, under a name that is safe to save and to show."""
    return (
        filename.lower().endswith(_SUFFIXES)
        and filename.isprintable()
        and _PLAIN_NAME.fullmatch(filename) is not None
    )


@functools.lru_cache(maxsize=8192)
def read_version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


@functools.lru_cache(maxsize=1024)
def _read_tags(text: str) -> frozenset[Tag] | None:
    # A compressed tag set multiplies out, so a short name can stand for thousands of tags.
    if math.prod(part.count(".") + 1 for part in text.split("-")) > _MAX_TAGS:
        return None
    try:
        return parse_tag(text)
    except ValueError:
        return None


def parse_filename(filename: str, project: str) -> Parsed:
    """A wheel's version and tags, an sdist's version, or neither for any other file."""
    if filename.endswith(".whl") and (wheel := _WHEEL.fullmatch(filename)):
        # Old tools wrote the version 1.0-1 as 1.0_1.
        version, tags = read_version(wheel[2].replace("_", "-")), _read_tags(wheel[3])
        return (version, tags) if version and tags and _normalised(wheel[1]) == project else (None, None)
    lowered = filename.lower()
    for suffix in SDIST_SUFFIXES:
        if lowered.endswith(suffix):
            return _sdist_version(filename[: -len(suffix)], project), None
    return None, None


def _sdist_version(stem: str, project: str) -> Version | None:
    # Both the name and the version may hold dashes, so only the project's name tells where to split.
    position = len(project) - 1
    while (position := stem.find("-", position + 1)) != -1:
        if _normalised(stem[:position]) == project:
            return read_version(stem[position + 1 :])
    return None


STATUSES = ("active", "archived", "deprecated", "quarantined")


class ListedFile(NamedTuple):
    """A tuple, since a page makes thousands, and a frozen dataclass takes five times as long to make."""

    filename: str
    url: str
    """Absolute, without credentials or fragment."""
    hashes: dict[str, str] = {}  # noqa: RUF012
    size: int | None = None
    upload_time: str | None = None
    """In UTC, as the simple API writes it."""
    requires_python: str | None = None
    yank: str | None = None
    """A reason, which may be empty. None when the file is not yanked."""
    metadata_hashes: dict[str, str] | None = None
    """None when upstream has no metadata file for it."""
    provenance: str | None = None
    version: Version | None = None
    """None for a file that pip would not use, such as an egg."""
    tags: frozenset[Tag] | None = None
    """None unless it is a wheel."""

    def __hash__(self) -> int:
        return hash(self.url)

    @property
    def is_sdist(self) -> bool:
        return self.version is not None and self.tags is None


def _sdist_order(file: ListedFile) -> tuple[bool, int]:
    name = file.filename.lower()
    return file.yank is not None, [name.endswith(suffix) for suffix in SDIST_SUFFIXES].index(True)


class ListedRelease(NamedTuple):
    version: Version
    files: tuple[ListedFile, ...]
    sdist: ListedFile | None
    """The one to build: not yanked if possible, and in the most usual format."""

    @classmethod
    def of(cls, version: Version, files: list[ListedFile]) -> "ListedRelease":
        sdists = [file for file in files if file.tags is None]
        if len(sdists) > 1:
            sdists.sort(key=_sdist_order)
        return cls(version, tuple(files), sdists[0] if sdists else None)

    @property
    def yank(self) -> str | None:
        """The reason, when every file is yanked."""
        reasons = [file.yank for file in self.files]
        return None if None in reasons else next(filter(None, reasons), "")

    @property
    def requires_python(self) -> str | None:
        return (self.sdist or self.files[0]).requires_python

    @property
    def released_at(self) -> str | None:
        """The time of its first upload, as the simple API writes it."""
        # Without the Z, a whole second sorts before its fractions.
        times = [file.upload_time[:-1] for file in self.files if file.upload_time]
        return f"{min(times)}Z" if times else None


@frozen
class Listing:
    name: str
    files: tuple[ListedFile, ...] = ()
    status: str = "active"
    status_reason: str | None = None
    is_private: bool = False
    """It is the listing of a private name, and none of it comes from upstream."""

    @property
    def is_quarantined(self) -> bool:
        return self.status == "quarantined"

    def predates(self, moment: datetime) -> bool:
        """Whether a file's upload time shows that upstream had the project by then."""
        times = (datetime.fromisoformat(file.upload_time) for file in self.files if file.upload_time)
        return any(time < moment for time in times)

    @functools.cached_property
    def releases(self) -> dict[Version, ListedRelease]:
        """Newest first. Equal versions, such as 1.0 and 1.0.0, are one release."""
        grouped: dict[Version, list[ListedFile]] = {}
        for file in self.files:
            if file.version is not None:
                grouped.setdefault(file.version, []).append(file)
        return {each: ListedRelease.of(each, grouped[each]) for each in sorted(grouped, reverse=True)}
