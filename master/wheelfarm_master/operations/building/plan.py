"""Step 2: choosing the releases, from what was read and from the results so far. No job is queued.

A release's dependencies are known only from its wheel, so a command with dependencies plans again after each
round of builds.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName
from packaging.version import Version

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.choice import best_wheel, choose_release, is_pin, is_yanked_for
from wheelfarm_master.catalogue.listings import RecordedProject
from wheelfarm_master.manifests.manifest import Refusal
from wheelfarm_master.manifests.resolver import Resolution, resolve
from wheelfarm_master.operations.building.hash_checks import HashCheck, check_release
from wheelfarm_master.operations.building.offers import (
    MAX_BUILDS_PER_PROJECT,
    Lookups,
    ReleaseKey,
    Results,
    TargetOffers,
)
from wheelfarm_master.operations.building.read import Reading
from wheelfarm_master.operations.requesting import no_match
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.upstream.client import UpstreamError
from wheelfarm_master.upstream.listing import ListedFile, ListedRelease


@dataclass(frozen=True)
class PlannedBuild:
    """A release to ask the queue for."""

    name: NormalizedName
    version: Version
    target: Target
    project: RecordedProject | None
    forced: bool
    pinned: bool
    has_unknown_dependencies: bool = False

    @property
    def key(self) -> ReleaseKey:
        return ReleaseKey(self.name, self.version, self.target.name)

    @property
    def release(self) -> ListedRelease | None:
        """None for one that only the farm has, as after an import."""
        return self.project.listing.releases.get(self.version) if self.project else None

    @property
    def upstream_wheel(self) -> ListedFile | None:
        return best_wheel(self.release, self.target) if self.release else None


@dataclass(frozen=True)
class Plan:
    lines: tuple[PlannedBuild | JobResult, ...]
    """In the order in which they are reported. A line that needs no job, such as a failure, is its result."""
    resolutions: Mapping[str, Resolution]
    """By target, if dependencies were followed."""
    refusals: tuple[Refusal, ...]
    """Dependencies that are not requirements on the index."""
    notes: tuple[str, ...]
    outages: Mapping[str, FarmError]
    """By project, why upstream could not be asked."""

    def next_builds(self, results: Results) -> list[PlannedBuild]:
        """On each target, those with unknown dependencies come first, since they may change the others."""
        builds = [line for line in self.lines if isinstance(line, PlannedBuild) and line.key not in results]
        unsettled = {build.target.name for build in builds if build.has_unknown_dependencies}
        return [each for each in builds if each.has_unknown_dependencies or each.target.name not in unsettled]


def make_plan(reading: Reading, lookups: Lookups, results: Results) -> Plan:
    """One line that can't be met does not stop the rest."""
    planners = [_Planner(reading, lookups, target, results) for target in reading.manifest.targets]
    if not reading.request.with_deps:
        lines = [line for planner in planners for line in planner.lines_of_specs()]
        resolutions = {}
    else:
        resolutions = {
            each.target.name: resolve(reading.manifest, each.target, each.offers) for each in planners
        }
        lines = [line for each in planners for line in each.lines_of(resolutions[each.target.name])]
    refused: dict[str, list[str]] = {}
    for target, resolution in resolutions.items():
        for problem in resolution.problems:
            refused.setdefault(problem, []).append(target)
    return Plan(
        tuple(lines),
        resolutions,
        refusals=tuple(Refusal(problem, targets=tuple(targets)) for problem, targets in refused.items()),
        notes=tuple(dict.fromkeys(note for planner in planners for note in planner.notes)),
        outages={name: error for planner in planners for name, error in planner.outages.items()},
    )


class _Planner:
    """One target's part of a plan."""

    def __init__(self, reading: Reading, lookups: Lookups, target: Target, results: Results) -> None:
        self._manifest = reading.manifest
        self._lookups = lookups
        self._forced = {want.name for want in self._manifest.wants[target.name] if reading.request.force}
        self.target = target
        self.offers = TargetOffers(lookups, self._manifest, target, results, self._forced)
        self.notes: list[str] = []
        self.outages: dict[str, FarmError] = {}

    def lines_of_specs(self) -> list[PlannedBuild | JobResult]:
        specs = self._manifest.specs(self.target)
        for spec in specs:
            self._lookups.projects.start(spec.name)
        # Several specs may mean one release.
        lines: dict[object, PlannedBuild | JobResult] = {}
        for spec in specs:
            try:
                found = self.offers.releases(spec.name, spec.specifier)
            except UpstreamError as error:
                lines.setdefault(spec.name, self._unreachable(spec.name, error))
                continue
            if found:
                line = self._line(spec.name, found[0].version, pinned=is_pin(spec.specifier))
                lines.setdefault((spec.name, found[0].version), line)
            else:
                lines[spec] = self._no_match(spec)
        return list(lines.values())

    def lines_of(self, resolution: Resolution) -> list[PlannedBuild | JobResult]:
        lines = []
        for name, version in resolution.releases:
            line = self._line(name, version, pinned=False)
            if isinstance(line, PlannedBuild) and self.offers.dependencies(name, version) is None:
                line = replace(line, has_unknown_dependencies=True)
            lines.append(line)
            if name in self._lookups.outages:
                self.notes.append(
                    "Upstream can't be reached, so releases were chosen from what it listed before."
                )
        for name, why in resolution.unmet.items():
            lines.append(
                self._unreachable(name, why) if isinstance(why, FarmError) else self._unmet(name, why)
            )
        for name in self.offers.exhausted:
            self.notes.append(
                f"No more than {MAX_BUILDS_PER_PROJECT} releases of {name} are built to find one that fits."
                " To try an older one, pin it."
            )
        return sorted(lines, key=lambda line: line.name)

    def _line(self, name: NormalizedName, version: Version, *, pinned: bool) -> PlannedBuild | JobResult:
        project = self._lookups.projects.result(name)
        build = PlannedBuild(name, version, self.target, project, name in self._forced, pinned)
        if build.release is None:
            return build
        try:
            check = self._check_hashes(build, build.release)
        except UpstreamError as error:
            return self._unreachable(name, error)
        if check.refusal:
            failure = (State.FAILED, check.refusal.reason)
            return JobResult(None, name, str(version), self.target.name, *failure, diagnosis=check.refusal)
        if check.note:
            self.notes.append(check.note)
        # Only an exact pin chooses a yanked release.
        pinned = pinned or is_yanked_for(build.release, self.target)
        return replace(build, forced=build.forced or check.needs_build, pinned=pinned)

    def _check_hashes(self, build: PlannedBuild, release: ListedRelease) -> HashCheck:
        wants = self._manifest.hashed_wants(self.target, build.name, build.version)
        farm_hashes = [each.file.sha256 for each in self._lookups.farm_wheels(build.name, self.target.name)]
        return check_release(wants, release, self.target, build.forced, farm_hashes, self._lookups.downloads)

    def _no_match(self, spec: Spec) -> JobResult:
        project = self._lookups.projects.result(spec.name)
        return no_match(spec, project.listing if project else None, self.target)

    def _unmet(self, name: NormalizedName, summary: str) -> JobResult:
        project = self._lookups.projects.result(name)
        result = self._no_match(Spec(name, SpecifierSet()))
        advice = "Loosen one of these requirements."
        if result.diagnosis and not (
            project and choose_release(project.listing, SpecifierSet(), self.target)
        ):
            advice = f"{result.diagnosis.summary} {result.diagnosis.advice}"
        return replace(result, diagnosis=Diagnosis(Reason.NO_SDIST, summary, advice))

    def _unreachable(self, name: NormalizedName, error: FarmError) -> JobResult:
        self.outages[name] = error
        return JobResult(
            None, name, None, self.target.name, State.FAILED, Reason.DOWNLOAD_FAILED, note=error.cause
        )
