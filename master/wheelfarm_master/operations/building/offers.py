"""What a target can have of a project: upstream's files, the farm's wheels and the command's builds."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName, parse_wheel_filename
from packaging.version import Version
from sqlalchemy import Engine

from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.choice import best_wheel, candidates, is_pin
from wheelfarm_master.catalogue.listings import RecordedProject, recorded_project
from wheelfarm_master.index.reading import UsableWheel, usable_wheels
from wheelfarm_master.manifests.manifest import Manifest, Want
from wheelfarm_master.manifests.resolver import UnavailableError
from wheelfarm_master.operations.building.own_sources import NamedSource
from wheelfarm_master.operations.refresh import as_served
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.upstream.background import Background
from wheelfarm_master.upstream.client import UnknownProjectError, UpstreamError
from wheelfarm_master.upstream.listing import ListedFile, ListedRelease, Listing
from wheelfarm_master.upstream.wheel_downloads import Metadata, UpstreamWheels

MAX_BUILDS_PER_PROJECT = 8
"""Backtracking costs a build for each release that it looks at."""

# pip too moves on from these, and from no other failure.
_WRONG_CANDIDATE = (Reason.METADATA_MISMATCH, Reason.UNSUPPORTED_PYTHON)
_MAX_PASSED_OVER = 2


class ReleaseKey(NamedTuple):
    name: NormalizedName
    version: Version
    target: str


Results = Mapping[ReleaseKey, JobResult]
"""A command's own jobs so far."""


class Lookups:
    """What one command learns from upstream and the farm. Each question is asked once, in the background."""

    def __init__(
        self,
        database: Engine,
        fetch: Callable[[NormalizedName], RecordedProject | None],
        downloads: UpstreamWheels,
        sources: Sequence[NamedSource],
        keep_deleted: bool,
    ) -> None:
        self.database = database
        self.downloads = downloads
        self.keep_deleted = keep_deleted
        self._fetch = fetch
        self._sources = sources
        self.projects = Background(self._load_project)
        """None for a project that upstream does not have. While upstream is away, it is as last recorded."""
        self.outages: dict[NormalizedName, UpstreamError] = {}
        """Why upstream could not be asked, for each of `projects` that has been looked up in vain."""
        self.farm_wheels = functools.cache(self._load_wheels)

    def _load_project(self, name: NormalizedName) -> RecordedProject | None:
        if versions := {source.version for source in self._sources if source.name == name}:
            files = tuple(ListedFile(f"{name}-{version}.tar.gz", "", version=version) for version in versions)
            return RecordedProject(0, Listing(name, files, is_private=True), {})
        try:
            project = self._fetch_or_recall(name)
        except UnknownProjectError:
            return None
        with self.database.connect() as connection:
            return project and as_served(connection, project)

    def _fetch_or_recall(self, name: NormalizedName) -> RecordedProject | None:
        try:
            return self._fetch(name)
        except UpstreamError as error:
            self.outages[name] = error
        with self.database.connect() as connection:
            return recorded_project(connection, name)

    def _load_wheels(self, name: str, target: str) -> list[UsableWheel]:
        # Whatever else the farm has under an own source's name is of other code.
        if any(source.name == name for source in self._sources):
            return []
        with self.database.connect() as connection:
            return usable_wheels(connection, name, target, self.keep_deleted)


class _Project(NamedTuple):
    listing: Listing
    """With the farm's wheels among its files."""
    built: dict[Version, Metadata]
    """From the newest farm wheel of each release, or the one that the request's hashes pin."""


class TargetOffers:
    """The offers as they stand after these results. Make a new one once there are more."""

    def __init__(
        self, lookups: Lookups, manifest: Manifest, target: Target, results: Results, forced: Collection[str]
    ) -> None:
        """Upstream's wheels of the `forced` projects do not count."""
        self._lookups = lookups
        self._manifest = manifest
        self._target = target
        self._forced = forced
        self._named = {want.name for want in manifest.wants[target.name]}
        self._results = {key[:2]: result for key, result in results.items() if key.target == target.name}
        builds = Counter(name for (name, _), result in self._results.items() if result.wheels)
        self.exhausted = [name for name, count in builds.items() if count >= MAX_BUILDS_PER_PROJECT]
        """The projects of which only releases with a wheel count from now on."""
        self._passed_over = _passed_over(self._results)
        self._projects = Background(self._load)
        self._guesses = Background(self._fetch_ahead)
        self._candidates = functools.cache(self._find_candidates)

    def expect(self, wants: Iterable[Want]) -> None:
        for want in wants:
            self._guesses.start((want.name, want.specifier))

    def releases(self, name: NormalizedName, specifier: SpecifierSet) -> list[ListedRelease]:
        """Those that match, best first, by their listing alone. Raises UpstreamError."""
        found = self._candidates(name, specifier, specifier.prereleases)
        if outage := self._lookups.outages.get(name):
            # The last listing will do if it leads to a farm wheel, but not to say what is newest now.
            is_built = found and found[0].version in self._projects.result(name).built
            if not is_built or (name in self._named and not is_pin(specifier)):
                raise outage
            return found[:1]
        return found

    def versions(self, name: NormalizedName, specifier: SpecifierSet) -> Iterator[Version]:
        with _unavailable_on_error(name):
            for release in self.releases(name, specifier):
                metadata = self._metadata(name, release)
                if metadata is None:
                    is_usable = name not in self.exhausted
                else:
                    # Not every index lists Requires-Python, so the wheel has the last word.
                    is_usable = self._target.allows_python(metadata.requires_python)
                if is_usable:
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
        return self._lookups.downloads.metadata.result(wheel) if wheel else None

    def _load(self, name: NormalizedName) -> _Project:
        project = self._lookups.projects.result(name)
        files = list(project.listing.files if project else ())
        built: dict[Version, Metadata] = {}
        locked = self._manifest.locked_digests(self._target, name)
        wheels = self._lookups.farm_wheels(name, self._target.name)
        own = [result for key, result in self._results.items() if key[0] == name]
        wheels = [UsableWheel(each.wheels[0], each.dependencies) for each in own if each.wheels] + wheels
        for file, dependencies in sorted(wheels, key=lambda each: f"sha256:{each.file.sha256}" not in locked):
            _, version, _, tags = parse_wheel_filename(file.filename)
            yank = "" if file.yanked else None
            files.append(ListedFile(file.filename, url="", yank=yank, version=version, tags=tags))
            built.setdefault(version, Metadata(file.requires_python, dependencies))
        return _Project(Listing(name, tuple(files)), built)


def _passed_over(results: Mapping[tuple[NormalizedName, Version], JobResult]) -> set[tuple[str, Version]]:
    """The releases that come last. If older ones fail so too, the newest one's failure is reported."""
    wrong = [release for release, result in results.items() if result.reason in _WRONG_CANDIDATE]
    counts = Counter(name for name, _ in wrong)
    return {(name, version) for name, version in wrong if counts[name] <= _MAX_PASSED_OVER}


@contextlib.contextmanager
def _unavailable_on_error(name: NormalizedName) -> Iterator[None]:
    """An outage is no reason to settle for older releases."""
    try:
        yield
    except UpstreamError as error:
        raise UnavailableError(name, error) from None
