"""What a target can have of each project: upstream's files and the farm's wheels, each fetched once."""

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName, parse_wheel_filename
from packaging.version import Version

from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.choice import best_wheel, candidates, is_pin
from wheelfarm_master.catalogue.listings import RecordedProject, recorded_project
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.reading import usable_wheels
from wheelfarm_master.manifests.manifest import Want
from wheelfarm_master.manifests.resolver import UnavailableError
from wheelfarm_master.operations.refresh import as_served, preview_project, refresh_project
from wheelfarm_master.upstream.background import Background
from wheelfarm_master.upstream.client import UnknownProjectError, UpstreamError
from wheelfarm_master.upstream.listing import ListedFile, ListedRelease, Listing
from wheelfarm_master.upstream.wheel_downloads import Metadata, UpstreamWheels


class Sources:
    """Upstream's projects and wheels, for one request."""

    def __init__(
        self, farm: Farm, scratch: Path, dry_run: bool, on_progress: Callable[[int], object]
    ) -> None:
        self.farm = farm
        self.dry_run = dry_run
        self.projects = Background(self._load)
        """None for a project that upstream does not have. While upstream is away, it is as last recorded."""
        self.outages: dict[NormalizedName, UpstreamError] = {}
        """Why upstream could not be asked, for each of `projects` that has been looked up in vain."""
        self.wheels = UpstreamWheels(farm.settings.upstream, scratch)
        self._on_progress = on_progress
        self._counter = itertools.count(1)

    def _load(self, name: NormalizedName) -> RecordedProject | None:
        try:
            project = self._fetch(name)
        except UnknownProjectError:
            project = None
        self._on_progress(next(self._counter))
        return project and as_served(self.farm, project)

    def _fetch(self, name: NormalizedName) -> RecordedProject | None:
        try:
            return preview_project(self.farm, name) if self.dry_run else refresh_project(self.farm, name)
        except UpstreamError as error:
            self.outages[name] = error
        with self.farm.database.connect() as connection:
            return recorded_project(connection, name)


@contextlib.contextmanager
def open_sources(
    farm: Farm, *, dry_run: bool = False, on_progress: Callable[[int], object] = lambda count: None
) -> Iterator[Sources]:
    with tempfile.TemporaryDirectory(
        dir=farm.files.spool, prefix="fleet-", ignore_cleanup_errors=True
    ) as path:
        yield Sources(farm, Path(path), dry_run, on_progress)


@dataclass(frozen=True)
class _Project:
    listing: Listing
    built: dict[Version, Metadata]
    """From the newest farm wheel of each release, or the one that the request's hashes pin."""


class TargetOffers:
    """A snapshot: make a new one once more wheels are built."""

    def __init__(
        self,
        sources: Sources,
        target: Target,
        forced: Collection[str] = (),
        passed_over: Collection[tuple[str, Version]] = (),
        exhausted: Collection[str] = (),
        named: Collection[str] = (),
        locked: Callable[[Target, str], Collection[str]] = lambda target, name: (),
    ) -> None:
        """Of `forced` projects only farm wheels count, and of `exhausted` ones only releases with a wheel.

        The `passed_over` releases come last. The `named` projects are those that the request itself lists.
        `locked` gives the hashes that the request lists for a project.
        """
        self._sources = sources
        self._target = target
        self._forced = forced
        self._passed_over = passed_over
        self._exhausted = exhausted
        self._named = named
        self._locked = locked
        self._projects = Background(self._load)
        self._guesses = Background(self._fetch_ahead)
        self._candidates = functools.cache(self._find_candidates)

    def expect(self, wants: Iterable[Want]) -> None:
        for want in wants:
            self._guesses.start((want.name, want.specifier))

    def versions(self, name: NormalizedName, specifier: SpecifierSet) -> Iterator[Version]:
        may_build = name not in self._exhausted
        with _unavailable_on_error(name):
            found = self._candidates(name, specifier, specifier.prereleases)
            if outage := self._sources.outages.get(name):
                # The last listing will do if it leads to a farm wheel, but not to say what is newest now.
                is_built = found and found[0].version in self._projects.result(name).built
                if not is_built or (name in self._named and not is_pin(specifier)):
                    raise outage
                found = found[:1]
            for release in found:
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
        farm = self._sources.farm
        with farm.database.connect() as connection:
            wheels = usable_wheels(connection, name, self._target.name, farm.settings.keep_deleted)
        files = list(project.listing.files if project else ())
        built: dict[Version, Metadata] = {}
        locked = self._locked(self._target, name)
        for file, dependencies in sorted(wheels, key=lambda each: f"sha256:{each.file.sha256}" not in locked):
            _, version, _, tags = parse_wheel_filename(file.filename)
            yank = "" if file.yanked else None
            files.append(ListedFile(file.filename, url="", yank=yank, version=version, tags=tags))
            built.setdefault(version, Metadata(file.requires_python, dependencies))
        return _Project(Listing(name, tuple(files)), built)


@contextlib.contextmanager
def _unavailable_on_error(name: NormalizedName) -> Iterator[None]:
    """An outage is no reason to settle for older releases."""
    try:
        yield
    except UpstreamError as error:
        raise UnavailableError(name, error) from None
