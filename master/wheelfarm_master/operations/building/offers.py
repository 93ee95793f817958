"""What a target can have of a project: upstream's files, the farm's wheels and the command's builds."""

import contextlib
import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName, parse_wheel_filename
from packaging.version import Version

from wheelfarm_common.index_pages.listing import ListedFile, ListedRelease, Listing
from wheelfarm_common.model.builds import WheelFile
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.wheel_warnings import IMPLIED_REQUIREMENTS
from wheelfarm_master.catalogue.choice import best_wheel, candidates, is_pin
from wheelfarm_master.manifests.manifest import Want
from wheelfarm_master.manifests.resolver import UnavailableError
from wheelfarm_master.operations.building.lookups import Lookups
from wheelfarm_master.operations.building.planned_build import Results
from wheelfarm_master.operations.building.read import Reading
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.upstream.background import Background
from wheelfarm_master.upstream.errors import UpstreamError
from wheelfarm_master.upstream.wheel_downloads import Metadata

MAX_BUILDS_PER_PROJECT = 8
"""Backtracking costs a build for each release that it looks at."""

# pip too moves on from these, and from no other failure.
_WRONG_CANDIDATE = (Reason.METADATA_MISMATCH, Reason.UNSUPPORTED_PYTHON)
_MAX_PASSED_OVER = 2


class TargetOffers:
    """The offers as they stand after these results. Make a new one once there are more."""

    def __init__(self, reading: Reading, lookups: Lookups, target: Target, results: Results) -> None:
        self._reading = reading
        self._lookups = lookups
        self._target = target
        self._named = {want.name for want in reading.manifest.wants[target.name]}
        self.forced = self._named if reading.request.force else set()
        """The projects of which upstream's wheels do not count."""
        self._results = {key[:2]: result for key, result in results.items() if key.target == target.name}
        self._built: dict[NormalizedName, dict[Version, JobResult]] = {}
        for (name, version), result in self._results.items():
            if result.wheels:
                self._built.setdefault(name, {})[version] = result
        self.exhausted = [name for name, built in self._built.items() if len(built) >= MAX_BUILDS_PER_PROJECT]
        """The projects of which only releases with a wheel count from now on."""
        self._passed_over = _passed_over(self._results)
        self._known = functools.cache(self._load_metadata)
        self._guesses = Background(self._fetch_ahead)
        self._locked = functools.cache(self._find_locked)
        self._candidates = functools.cache(self._find_candidates)

    def expect(self, wants: Iterable[Want]) -> None:
        for want in wants:
            self._guesses.start((want.name, want.specifier))

    def releases(self, name: NormalizedName, specifier: SpecifierSet) -> Iterator[ListedRelease]:
        """Those that match, best first, by their listing alone. Raises UpstreamError."""
        locked = [
            each for each in self._locked(name).values() if specifier.contains(each.version, prereleases=True)
        ]
        for release in locked:
            if (name, release.version) not in self._passed_over:
                yield self._unless_outage(name, release)
        # Most commands with a lock never get here, and so never need the whole listing.
        others = [
            each
            for each in self._candidates(name, specifier, specifier.prereleases)
            if each.version not in self._locked(name)
        ]
        others += [each for each in locked if (name, each.version) in self._passed_over]
        if outage := self._lookups.outages.get(name):
            # The last listing can't say what is newest now, nor that an older release would have to do.
            if not others or (name in self._named and not is_pin(specifier)):
                raise outage
            yield self._unless_outage(name, others[0])
        else:
            yield from others

    def listing(self, name: NormalizedName, version: Version) -> Listing:
        """Upstream's, or a private name's own. It may have only the locked releases."""
        locked = self._reading.locked_versions(self._target, name)
        listing = (
            self._lookups.locked_listing(name, locked)
            if version in locked
            else self._lookups.listings.result(name)
        )
        return listing or Listing(name)

    def release(self, name: NormalizedName, version: Version) -> ListedRelease:
        """With the farm's wheels among its files."""
        listed = self.listing(name, version).releases.get(version)
        wheels = self._lookups.farm_wheels(name, self._target.name).get(version, ())
        return ListedRelease.of(
            version, [*(listed.files if listed else ()), *(_as_listed(each.file) for each in wheels)]
        )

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
        metadata = self._metadata(name, self.release(name, version))
        if metadata is None:
            return None
        result = self._results.get((name, version)) or self._pinned(name).get(version)
        return [*metadata.dependencies, *(_implied_requirements(result) if result else ())]

    def _fetch_ahead(self, want: tuple[NormalizedName, SpecifierSet]) -> None:
        next(self.versions(*want), None)

    def _find_locked(self, name: NormalizedName) -> dict[Version, ListedRelease]:
        """A lock's pin holds as an exact one does, for a pre-release or a yanked release too."""
        found = {}
        for version in sorted(self._reading.locked_versions(self._target, name), reverse=True):
            listing = Listing(name, self.release(name, version).files)
            for release in candidates(listing, SpecifierSet(f"=={version}"), self._target):
                found[version] = release
        return found

    def _find_candidates(
        self, name: NormalizedName, specifier: SpecifierSet, _prereleases: bool | None
    ) -> list[ListedRelease]:
        """The last argument is for the cache, since specifiers compare equal without regard to it."""
        listing = self._lookups.listings.result(name) or Listing(name)
        if wheels := self._lookups.farm_wheels(name, self._target.name):
            listing = Listing(
                name, (*listing.files, *(_as_listed(one.file) for each in wheels.values() for one in each))
            )
        found = candidates(listing, specifier, self._target)
        return sorted(found, key=lambda release: (name, release.version) in self._passed_over)

    def _upstream_wheel(self, name: NormalizedName, release: ListedRelease) -> ListedFile | None:
        return None if name in self.forced else best_wheel(release, self._target)

    def _unless_outage(self, name: NormalizedName, release: ListedRelease) -> ListedRelease:
        """While upstream is away, only a release whose wheel the farm has seen before will do."""
        outage = self._lookups.outages.get(name)
        if outage and release.version not in self._known(name):
            wheel = self._upstream_wheel(name, release)
            if wheel is None or not self._lookups.downloads.has_metadata(wheel):
                raise outage
        return release

    def _metadata(self, name: NormalizedName, release: ListedRelease) -> Metadata | None:
        if known := self._known(name).get(release.version):
            return known
        wheel = self._upstream_wheel(name, release)
        return self._lookups.downloads.metadata.result(wheel) if wheel else None

    def _load_metadata(self, name: NormalizedName) -> dict[Version, Metadata]:
        """Of each release, from the wheel that the command built, else the pinned one, else the newest."""
        target, known = self._target, {}
        for version, wheels in self._lookups.farm_wheels(name, target.name).items():
            known[version] = Metadata(wheels[0].file.requires_python, wheels[0].dependencies)
        for version, result in (self._pinned(name) | self._built.get(name, {})).items():
            known[version] = Metadata(result.wheels[0].requires_python, result.dependencies)
        return known

    def _pinned(self, name: NormalizedName) -> dict[Version, JobResult]:
        builds = self._lookups.pinned_builds(
            name, self._target.name, self._reading.digests(self._target, name)
        )
        return {version: each.result for version, each in builds.items() if not each.withdrawal}


def _implied_requirements(result: JobResult) -> list[str]:
    return [IMPLIED_REQUIREMENTS[code] for code in result.warning_codes if code in IMPLIED_REQUIREMENTS]


def _as_listed(wheel: WheelFile) -> ListedFile:
    _, version, _, tags = parse_wheel_filename(wheel.filename)
    return ListedFile(wheel.filename, url="", yank="" if wheel.yanked else None, version=version, tags=tags)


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
