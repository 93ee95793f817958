"""All that one build may use of the slave around it."""

from pathlib import Path
from typing import Protocol

from wheelfarm_common.model.builds import Snapshot, WheelFile
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Tarball


class Farm(Protocol):
    """A build's view of the master."""

    def progress(self, stage: str) -> None:
        """Say in a few words what the build is doing, for whoever waits on it."""

    def wheels(self, project: str) -> tuple[WheelFile, ...]:
        """The farm's published wheels of a project, for this build's target."""

    def is_private(self, project: str) -> bool:
        """Whether those wheels are all that a build may use of the project. Upstream's are a stranger's."""

    def fetch(self, stored: WheelFile | Snapshot | Tarball, destination: Path) -> None:
        """Download one of those wheels, the order's snapshot or a target's tarball. Its hash is checked."""


@frozen
class Slot:
    slave: str
    cache: Path
    """Roots, layers and environments, shared with other slaves."""
    workspace: Path
    """An empty folder on disk for this build alone, removed afterwards."""
    output: Path
    """An empty folder where the build leaves the wheels that it reports."""
    log: Path
    """The build only ever appends to this file, and the slave streams it."""
    cores: int
    memory_mb: int
    cache_limit_mb: int
    farm: Farm
