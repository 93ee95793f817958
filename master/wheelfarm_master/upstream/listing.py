"""What upstream lists for one project."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from packaging.tags import Tag
from packaging.version import Version

from wheelfarm_master.upstream.filenames import SDIST_SUFFIXES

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


@dataclass(frozen=True)
class Listing:
    name: str
    files: tuple[ListedFile, ...] = ()
    status: str = "active"
    status_reason: str | None = None

    @property
    def is_quarantined(self) -> bool:
        return self.status == "quarantined"

    @functools.cached_property
    def releases(self) -> dict[Version, ListedRelease]:
        """Newest first. Equal versions, such as 1.0 and 1.0.0, are one release."""
        grouped: dict[Version, list[ListedFile]] = {}
        for file in self.files:
            if file.version is not None:
                grouped.setdefault(file.version, []).append(file)
        return {each: ListedRelease.of(each, grouped[each]) for each in sorted(grouped, reverse=True)}
