"""What a target can have of each project: upstream's files and the farm's wheels, each fetched once."""

import contextlib
import functools
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName, parse_wheel_filename
from packaging.version import Version
from sqlalchemy import text

from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.choice import best_wheel, candidates
from wheelfarm_master.catalogue.listings import RecordedProject
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.page import QUARANTINED, yank_reason
from wheelfarm_master.manifests.manifest import Want
from wheelfarm_master.manifests.resolver import UnavailableError
from wheelfarm_master.operations.refresh import as_served, refresh_project
from wheelfarm_master.upstream.background import Background
from wheelfarm_master.upstream.client import UnknownProjectError, UpstreamError
from wheelfarm_master.upstream.fetching import fetch_listing
from wheelfarm_master.upstream.listing import ListedFile, ListedRelease, Listing
from wheelfarm_master.upstream.wheel_downloads import Metadata, UpstreamWheels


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


_RECORDED = text("""
    SELECT operator_yank, upstream_yank, releases.deleted OR projects.deleted AS deleted,
           filename, outranks_rebuild, wheels.requires_python, dependencies
    FROM projects JOIN releases ON releases.project_id = projects.id
    JOIN wheels ON wheels.release_id = releases.id AND target = :target
               AND removed_at IS NULL AND NOT armv6_copy
    WHERE name = :name AND status <> :quarantined
    ORDER BY build_number, wheels.id
""")


@dataclass(frozen=True)
class _Project:
    listing: Listing
    built: dict[Version, Metadata]
    """From the newest farm wheel of each release."""


class TargetOffers:
    """A snapshot: make a new one once more wheels are built."""

    def __init__(
        self,
        sources: Sources,
        target: Target,
        forced: Collection[str] = (),
        passed_over: Collection[tuple[str, Version]] = (),
        exhausted: Collection[str] = (),
    ) -> None:
        """Of `forced` projects only farm wheels count, and of `exhausted` ones only releases with a wheel.

        The `passed_over` releases come last.
        """
        self._sources = sources
        self._target = target
        self._forced = forced
        self._passed_over = passed_over
        self._exhausted = exhausted
        self._projects = Background(self._load)
        self._guesses = Background(self._fetch_ahead)
        self._candidates = functools.cache(self._find_candidates)

    def expect(self, wants: Iterable[Want]) -> None:
        for want in wants:
            self._guesses.start((want.name, want.specifier))

    def versions(self, name: NormalizedName, specifier: SpecifierSet) -> Iterator[Version]:
        may_build = name not in self._exhausted
        with _unavailable_on_error(name):
            for release in self._candidates(name, specifier, specifier.prereleases):
                metadata = self._metadata(name, release)
                # Not every index lists Requires-Python, so the wheel has the last word.
                if self._target.allows_python(metadata.requires_python) if metadata else may_build:
                    yield release.version

    def dependencies(self, name: NormalizedName, version: Version) -> Sequence[str] | None:
        metadata = self._metadata(name, self._projects.result(name).listing.releases[version])
        return metadata.dependencies if metadata else None

    def _fetch_ahead(self, want: tuple[NormalizedName, SpecifierSet]) -> None:
        next(self.versions(*want), None)

    def _find_candidates(
        self, name: NormalizedName, specifier: SpecifierSet, _prereleases: bool | None
    ) -> list[ListedRelease]:
        """The last argument is for the cache, since specifiers compare equal without regard to it."""
        found = candidates(self._projects.result(name).listing, specifier, self._target)
        return sorted(found, key=lambda release: (name, release.version) in self._passed_over)

    def _metadata(self, name: NormalizedName, release: ListedRelease) -> Metadata | None:
        if built := self._projects.result(name).built.get(release.version):
            return built
        wheel = None if name in self._forced else best_wheel(release, self._target)
        return self._sources.wheels.metadata.result(wheel) if wheel else None

    def _load(self, name: NormalizedName) -> _Project:
        project = self._sources.projects.result(name)
        values = {"name": name, "target": self._target.name, "quarantined": QUARANTINED}
        with self._sources.farm.database.connect() as connection:
            rows = connection.execute(_RECORDED, values).all()
        files = list(project.listing.files if project else ())
        built = {}
        for row in rows:
            _, version, _, tags = parse_wheel_filename(row.filename)
            yank = yank_reason(
                operator_yank=row.operator_yank,
                upstream_yank=row.upstream_yank,
                deleted=row.deleted,
                outranks_rebuild=row.outranks_rebuild,
            )
            files.append(ListedFile(row.filename, url="", yank=yank, version=version, tags=tags))
            built[version] = Metadata(row.requires_python, tuple(row.dependencies))
        return _Project(Listing(name, tuple(files)), built)


@contextlib.contextmanager
def _unavailable_on_error(name: NormalizedName) -> Iterator[None]:
    """An outage is no reason to settle for older releases."""
    try:
        yield
    except UpstreamError as error:
        raise UnavailableError(name, error) from None
