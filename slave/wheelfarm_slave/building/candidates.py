"""The wheels on offer to a build, upstream's and the farm's, downloaded into the cache on demand."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from wheelfarm_common.model.builds import WheelFile
from wheelfarm_common.model.specs import is_index_heading
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import without_credentials
from wheelfarm_slave.building.downloads import Downloads, Page
from wheelfarm_slave.building.errors import DownloadError
from wheelfarm_slave.building.installation import WheelMetadata, read_metadata
from wheelfarm_slave.building.slot import Farm
from wheelfarm_slave.roots.cache import Cache, cache_key

_SDIST_SUFFIXES = (".tar.gz", ".zip", ".tar.bz2", ".tgz", ".tar.xz")


@dataclass(frozen=True)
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
    candidates = []
    for file in _files(project, page):
        # One odd file says nothing about the others.
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            version, preference = _identify(project, file["filename"], target)
            if target.allows_python(file.get("requires-python")):
                uploaded = file.get("upload-time")
                candidates.append(
                    Candidate(
                        *(project, version, file["filename"], preference),
                        yanked=file.get("yanked", False) not in (False, None),
                        url=urljoin(page.url, file["url"]),
                        hashes=tuple((name, str(digest)) for name, digest in file.get("hashes", {}).items()),
                        uploaded=datetime.fromisoformat(uploaded).timestamp() if uploaded else None,
                        size=int(file.get("size") or 0),
                    )
                )
    return candidates


def farm_candidates(project: str, wheels: tuple[WheelFile, ...], target: Target) -> list[Candidate]:
    candidates = []
    for wheel in wheels:
        with suppress(ValueError):
            version, preference = _identify(project, wheel.filename, target)
            if target.allows_python(wheel.requires_python):
                candidates.append(
                    Candidate(
                        project,
                        version,
                        wheel.filename,
                        preference,
                        wheel.yanked,
                        farm_wheel=wheel,
                        size=wheel.size,
                    )
                )
    return candidates


def _identify(project: str, filename: str, target: Target) -> tuple[Version, tuple[Any, ...] | None]:
    if filename.endswith(".whl"):
        name, version, build, tags = parse_wheel_filename(filename)
        rank = target.rank(tags)
        if name == project and rank is not None:
            return version, (-rank, build)
    for suffix in _SDIST_SUFFIXES:
        stem, _, version_text = filename.removesuffix(suffix).rpartition("-")
        if filename.endswith(suffix) and canonicalize_name(stem) == project:
            return Version(version_text), None
    raise ValueError("not a file of this project for this target")


def _files(project: str, page: Page) -> list[Any]:
    """Each file in the shape of the JSON API."""
    try:
        if page.is_json:
            return list(json.loads(page.text)["files"])
        links = _Links()
        links.feed(page.text)
        has_own_file = any(
            canonicalize_name(file["filename"]).startswith(f"{project}-") for file in links.files
        )
        if not (has_own_file or links.names_api or is_index_heading(links.headings, project)):
            raise ValueError("a login page must not pass for a project without files")
        return links.files
    except (ValueError, TypeError, KeyError, RecursionError, AssertionError):
        raise DownloadError(f"{page.url} is not a page of a simple index", "Check upstream's URL.") from None


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.files: list[dict[str, Any]] = []
        self.names_api = False
        self.headings = ""
        self._in_heading = False
        self._base = ""

    def handle_data(self, data: str) -> None:
        if self._in_heading:
            self.headings = f"{self.headings} {data}"[:1000]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        self.names_api |= tag == "meta" and (attributes.get("name") or "").startswith("pypi:")
        self._in_heading = tag in ("title", "h1")
        href = attributes.get("href")
        if tag == "base" and href:
            self._base = href
        if tag == "a" and href:
            with suppress(ValueError):
                url, fragment = urldefrag(urljoin(self._base, href) if self._base else href)
                algorithm, _, digest = fragment.partition("=")
                self.files.append(
                    {
                        "filename": unquote(urlsplit(url).path.rpartition("/")[2]),
                        "url": url,
                        "hashes": {algorithm: digest} if digest else {},
                        "requires-python": attributes.get("data-requires-python"),
                        "upload-time": attributes.get("data-upload-time"),
                        "yanked": "data-yanked" in attributes,
                    }
                )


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
