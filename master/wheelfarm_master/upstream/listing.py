"""What upstream lists for one project."""

import functools
from dataclasses import dataclass, field
from datetime import datetime

from packaging.tags import Tag
from packaging.version import Version

from wheelfarm_master.upstream.filenames import SDIST_SUFFIXES

STATUSES = ("active", "archived", "deprecated", "quarantined")


@dataclass(frozen=True, slots=True)
class ListedFile:
    filename: str
    url: str
    """Absolute, without credentials or fragment."""
    hashes: dict[str, str] = field(default_factory=dict, hash=False)
    size: int | None = None
    upload_time: str | None = None
    """In UTC, as the simple API writes it."""
    requires_python: str | None = None
    yank: str | None = None
    """A reason, which may be empty. None when the file is not yanked."""
    metadata_hashes: dict[str, str] | None = field(default=None, hash=False)
    """None when upstream has no metadata file for it."""
    provenance: str | None = None
    version: Version | None = None
    """None for a file that pip would not use, such as an egg."""
    tags: frozenset[Tag] | None = None
    """None unless it is a wheel."""

    @property
    def is_sdist(self) -> bool:
        return self.version is not None and self.tags is None


def _sdist_order(file: ListedFile) -> tuple[bool, int]:
    name = file.filename.lower()
    return file.yank is not None, [name.endswith(suffix) for suffix in SDIST_SUFFIXES].index(True)


@dataclass(frozen=True)
class ListedRelease:
    version: Version
    files: tuple[ListedFile, ...]

    @functools.cached_property
    def sdist(self) -> ListedFile | None:
        """The one to build: not yanked if possible, and in the most usual format."""
        return min((file for file in self.files if file.is_sdist), key=_sdist_order, default=None)

    @functools.cached_property
    def yank(self) -> str | None:
        """The reason, when every file is yanked."""
        if any(file.yank is None for file in self.files):
            return None
        return next((file.yank for file in self.files if file.yank), "")

    @property
    def requires_python(self) -> str | None:
        return (self.sdist or self.files[0]).requires_python

    @property
    def released_at(self) -> datetime | None:
        times = (datetime.fromisoformat(file.upload_time) for file in self.files if file.upload_time)
        return min(times, default=None)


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
        return {each: ListedRelease(each, tuple(grouped[each])) for each in sorted(grouped, reverse=True)}
