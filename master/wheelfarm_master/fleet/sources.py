"""Where one command learns about projects and gets their wheels. Each thing is fetched once."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import NormalizedName

from wheelfarm_master.farm import Farm
from wheelfarm_master.fleet.background import Background
from wheelfarm_master.fleet.upstream_wheels import UpstreamWheels
from wheelfarm_master.queue.requests import as_served
from wheelfarm_master.upstream.errors import UnknownProjectError
from wheelfarm_master.upstream.fetching import fetch_listing
from wheelfarm_master.upstream.following import RecordedProject
from wheelfarm_master.upstream.refresh import refresh_project


class Sources:
    def __init__(self, farm: Farm, scratch: Path, dry_run: bool) -> None:
        self.farm = farm
        self.dry_run = dry_run
        self.projects = Background(self._as_served)
        """None for a project that upstream does not have."""
        self.wheels = UpstreamWheels(farm.settings.upstream, scratch)

    def _as_served(self, name: NormalizedName) -> RecordedProject | None:
        project = self._glance(name) if self.dry_run else self._refresh(name)
        return project and as_served(self.farm, project)

    def _refresh(self, name: NormalizedName) -> RecordedProject | None:
        try:
            return refresh_project(self.farm, name)
        except UnknownProjectError:
            return None

    def _glance(self, name: NormalizedName) -> RecordedProject | None:
        """The listing alone, since recording it may queue a watched project's releases."""
        listing = fetch_listing(self.farm.settings.upstream, name)
        return RecordedProject(0, listing, {}) if listing else None


@contextlib.contextmanager
def open_sources(farm: Farm, *, dry_run: bool = False) -> Iterator[Sources]:
    with tempfile.TemporaryDirectory(
        dir=farm.files.spool, prefix="fleet-", ignore_cleanup_errors=True
    ) as path:
        yield Sources(farm, Path(path), dry_run)
