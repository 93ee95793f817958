"""The wheels on offer to a build, upstream's and the farm's, downloaded into the cache on demand."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from wheelfarm_common.index_pages.listing import parse_filename
from wheelfarm_common.index_pages.project_page import parse_html_page, parse_json_page
from wheelfarm_common.index_pages.readers import BadAnswerError, OversizedError
from wheelfarm_common.model.builds import WheelFile
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import without_credentials
from wheelfarm_slave.building.downloads import Downloads, Page
from wheelfarm_slave.building.errors import DownloadError
from wheelfarm_slave.building.installation import WheelMetadata, read_metadata
from wheelfarm_slave.building.slot import Farm
from wheelfarm_slave.roots.cache import Cache, cache_key


@frozen
class Candidate:
    """A wheel that the target can install, or an sdist."""

    project: str
    version: Version
    filename: str
    preference: tuple[Any, ...] | None
    """Among one version's wheels, the highest is best. An sdist has none."""
    yanked: bool = False
    url: str = ""
    hashes: tuple[tuple[str, str], ...] = ()
    uploaded: float | None = None
    farm_wheel: WheelFile | None = None
    size: int = 0
    """0 where upstream does not say."""


def upstream_candidates(project: str, page: Page, target: Target) -> list[Candidate]:
    parse = parse_json_page if page.is_json else parse_html_page
    try:
        listing = parse(project, page.url, [page.text]).listing
    except (BadAnswerError, OversizedError) as error:
        raise DownloadError(
            f"{page.url} is not a page of a simple index: {error}", "Check upstream's URL."
        ) from None
    candidates = []
    for file in listing.files:
        if candidate := _candidate(project, file.filename, file.requires_python, target):
            candidates.append(
                replace(
                    candidate,
                    yanked=file.yank is not None,
                    url=file.url,
                    hashes=tuple(file.hashes.items()),
                    uploaded=datetime.fromisoformat(file.upload_time).timestamp()
                    if file.upload_time
                    else None,
                    size=file.size or 0,
                )
            )
    return candidates


def farm_candidates(project: str, wheels: tuple[WheelFile, ...], target: Target) -> list[Candidate]:
    candidates = []
    for wheel in wheels:
        if candidate := _candidate(project, wheel.filename, wheel.requires_python, target):
            candidates.append(replace(candidate, yanked=wheel.yanked, farm_wheel=wheel, size=wheel.size))
    return candidates


def _candidate(project: str, filename: str, requires_python: str | None, target: Target) -> Candidate | None:
    """None for a file that is not the project's, or not for the target."""
    version, tags = parse_filename(filename, project)
    if version is None or not target.allows_python(requires_python):
        return None
    if tags is None:
        return Candidate(project, version, filename, None)
    if (rank := target.rank(tags)) is None:
        return None
    try:
        build = parse_wheel_filename(filename)[2]
    except ValueError:
        return None
    return Candidate(project, version, filename, (-rank, build))


def wheel_key(wheel: Candidate) -> str:
    """Only a sha256 is trusted to name the same bytes on every upstream that shares the cache."""
    sha256 = wheel.farm_wheel.sha256 if wheel.farm_wheel else dict(wheel.hashes).get("sha256")
    return cache_key(wheel.filename, sha256 or [without_credentials(wheel.url), wheel.hashes])


class WheelCatalogue:
    def __init__(self, target: Target, downloads: Downloads, farm: Farm, cache: Cache) -> None:
        self._target = target
        self._downloads = downloads
        self._farm = farm
        self._cache = cache
        self._candidates: dict[str, list[Candidate]] = {}
        self._metadata: dict[str, WheelMetadata] = {}

    def candidates(self, project: str) -> Sequence[Candidate]:
        if project not in self._candidates:
            page = None if self._farm.is_private(project) else self._downloads.project_page(project)
            self._candidates[project] = [
                *(upstream_candidates(project, page, self._target) if page else ()),
                *farm_candidates(project, self._farm.wheels(project), self._target),
            ]
        return self._candidates[project]

    def dependencies(self, wheel: Candidate) -> Sequence[str] | None:
        metadata = self._read(wheel)
        return metadata.requires if self._target.allows_python(metadata.requires_python) else None

    def uploaded(self, candidate: Candidate) -> float | None:
        """When the release came out. The farm may have built its wheel years later."""
        siblings = (each for each in self.candidates(candidate.project) if each.version == candidate.version)
        return (
            min((each.uploaded for each in siblings if each.uploaded), default=None)
            or self._read(candidate).made
        )

    def download(self, wheel: Candidate) -> Path:
        def fetch(content: Path) -> None:
            if wheel.farm_wheel:
                self._farm.fetch(wheel.farm_wheel, content / name)
            else:
                self._downloads.file(wheel.url, dict(wheel.hashes), content / name)

        name = Path(wheel.filename).name
        return self._cache.entry("wheels", wheel_key(wheel), fetch) / name

    def _read(self, wheel: Candidate) -> WheelMetadata:
        key = wheel_key(wheel)
        if key not in self._metadata:
            self._metadata[key] = read_metadata(self.download(wheel))
        return self._metadata[key]
