"""What a piwheels site says about its wheels, in project/<name>/json/index.json beside simple/."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path

from wheelfarm_common.recipes import check_debian_packages
from wheelfarm_common.records import from_json

MAX_RECORD_BYTES = 64 * 2**20


@dataclass(frozen=True)
class PiwheelsFile:
    builder_abi: str | None = None
    """The only sign of the distribution release that an abi3 wheel was built on."""
    apt_dependencies: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_debian_packages(self.apt_dependencies)


def piwheels_record(wheel: Path) -> PiwheelsFile:
    """An empty record when the site has none, or none that can be read: the wheel is good without it."""
    try:
        return from_json(PiwheelsFile, _files(wheel.absolute().parent).get(wheel.name, {}))
    except ValueError:
        return PiwheelsFile()


@functools.lru_cache(maxsize=1)
def _files(folder: Path) -> dict[str, object]:
    try:
        with (folder.parent.parent / "project" / folder.name / "json" / "index.json").open("rb") as file:
            releases = json.loads(file.read(MAX_RECORD_BYTES))["releases"].values()
        return {name: record for release in releases for name, record in release["files"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}
