"""The wheels on offer to a build, upstream's and the farm's, downloaded into the cache on demand."""

from collections.abc import Sequence
from pathlib import Path

from wheelfarm_common.targets import Target
from wheelfarm_common.text import without_credentials
from wheelfarm_slave.build.downloads import Downloads
from wheelfarm_slave.build.installation import WheelMetadata, read_metadata
from wheelfarm_slave.build.listings import Candidate, farm_candidates, upstream_candidates
from wheelfarm_slave.roots.cache import Cache, cache_key
from wheelfarm_slave.slot import Farm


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
            page = self._downloads.project_page(project)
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
