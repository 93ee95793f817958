"""Step 2: choosing the releases, from what was read and from the results so far. No job is queued.

A release's dependencies are known only from its wheel, so a command plans again after each round of builds.
"""

from collections.abc import Mapping
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName
from packaging.version import Version

from wheelfarm_common.index_pages.listing import ListedRelease
from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.wheel_warnings import WheelWarning, yanked_warning
from wheelfarm_master.catalogue.choice import best_wheel, choose_release, is_pin, is_yanked_for
from wheelfarm_master.config.recipe_files import operator_recipe
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.index.withdrawals import Withdrawal
from wheelfarm_master.manifests.manifest import Refusal
from wheelfarm_master.manifests.resolver import Clash, Resolution, resolve
from wheelfarm_master.operations.building.lookups import Lookups
from wheelfarm_master.operations.building.offers import MAX_BUILDS_PER_PROJECT, TargetOffers
from wheelfarm_master.operations.building.pinning import follow_hashes
from wheelfarm_master.operations.building.planned_build import Line, PlannedBuild, Results
from wheelfarm_master.operations.building.read import Reading
from wheelfarm_master.operations.requesting import no_match
from wheelfarm_master.queue.job_types import Audience
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.upstream.errors import UpstreamError

_NOTED_DIGEST_LENGTH = 12


@frozen
class Plan:
    lines: tuple[Line, ...]
    """In the order in which they are reported."""
    resolutions: Mapping[str, Resolution]
    """By target, if dependencies were followed."""
    refusals: tuple[Refusal, ...]
    """Dependencies that are not requirements on the index."""
    notes: tuple[str, ...]
    outages: Mapping[str, FarmError]
    """By project, why upstream could not be asked."""

    def next_builds(self, results: Results) -> list[PlannedBuild]:
        """On each target, those with unknown dependencies come first, since they may change the others."""
        planned = (line for line in self.lines if isinstance(line, PlannedBuild))
        builds = [build for build in planned if build.result is None and build.key not in results]
        unsettled = {build.target.name for build in builds if build.has_unknown_dependencies}
        return [each for each in builds if each.has_unknown_dependencies or each.target.name not in unsettled]


def make_plan(settings: Settings, reading: Reading, lookups: Lookups, results: Results) -> Plan:
    """One line that can't be met does not stop the rest."""
    planners = [_Planner(settings, reading, lookups, target, results) for target in reading.manifest.targets]
    lines, resolutions = [], {}
    refused: dict[str, list[str]] = {}
    for planner in planners:
        target = planner.target
        if not reading.request.with_deps:
            lines += planner.lines_of_specs()
            continue
        resolution = resolve(reading.manifest, target, planner.offers, reading.settled_first)
        resolutions[target.name] = resolution
        lines += planner.lines_of(resolution)
        for problem in resolution.problems:
            refused.setdefault(problem, []).append(target.name)
    return Plan(
        tuple(lines),
        resolutions,
        refusals=tuple(Refusal(problem, targets=tuple(targets)) for problem, targets in refused.items()),
        notes=tuple(dict.fromkeys(note for planner in planners for note in planner.notes)),
        outages={name: error for planner in planners for name, error in planner.outages.items()},
    )


class _Planner:
    """One target's part of a plan."""

    def __init__(
        self, settings: Settings, reading: Reading, lookups: Lookups, target: Target, results: Results
    ) -> None:
        self._settings = settings
        self._reading = reading
        self._lookups = lookups
        self._results = results
        self.target = target
        # Only a search for dependencies moves on from a release that has failed.
        self.offers = TargetOffers(reading, lookups, target, results if reading.request.with_deps else {})
        self.notes: list[str] = []
        self.outages: dict[str, FarmError] = {}

    def lines_of_specs(self) -> list[Line]:
        specs = self._reading.manifest.specs(self.target)
        for spec in specs:
            if not self._reading.locked_versions(self.target, spec.name) or self._reading.request.strict:
                self._lookups.listings.start(spec.name)
        # Several specs may mean one release.
        lines: dict[object, Line] = {}
        for spec in specs:
            try:
                found = next(self.offers.releases(spec.name, spec.specifier), None)
            except UpstreamError as error:
                lines.setdefault(spec.name, self._unreachable(spec.name, error))
                continue
            if found:
                line = self._line(spec.name, found.version, pinned=is_pin(spec.specifier))
                lines.setdefault((spec.name, found.version), line)
            else:
                lines[spec] = self._no_match(spec)
        return list(lines.values())

    def lines_of(self, resolution: Resolution) -> list[Line]:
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

    def _line(self, name: NormalizedName, version: Version, *, pinned: bool) -> Line:
        listing = self.offers.listing(name, version)
        release = listing.releases.get(version)
        place = (self._settings, name, str(version), self.target.name)
        applications = self._reading.application.recipe(*place)
        recipe = applications or operator_recipe(*place)
        audience = Audience.EVERYONE
        if listing.is_private and self._reading.request.is_trial:
            audience = Audience.COMMAND
        elif applications and name not in self._reading.manifest.own_names:
            audience = Audience.LOCKS
        warnings = _yank_warnings(release or self.offers.release(name, version), self.target)
        build = PlannedBuild(
            name,
            version,
            self.target,
            listing,
            recipe,
            recipe.digest[:_NOTED_DIGEST_LENGTH],
            audience,
            forced=name in self.offers.forced,
            # Only an exact pin chooses a yanked release.
            pinned=pinned or bool(warnings),
            upstream_wheel=release and best_wheel(release, self.target),
            warnings=warnings,
        )
        try:
            line, notes = follow_hashes(build, self._reading, self._lookups, self._results)
        except UpstreamError as error:
            return self._unreachable(name, error)
        self.notes += notes
        return line

    def _no_match(self, spec: Spec) -> JobResult:
        result = no_match(spec, self._lookups.listings.result(spec.name), self.target)
        if spec.name in self._lookups.strangers:
            return replace(result, diagnosis=_not_private_here(spec.name))
        if result.diagnosis and (kept := self._kept_wheel_advice(spec)):
            return replace(result, diagnosis=replace(result.diagnosis, advice=kept))
        return result

    def _kept_wheel_advice(self, spec: Spec) -> str | None:
        for wheel in reversed(self._lookups.withdrawn_wheels(spec.name, self.target.name)):
            if wheel.withdrawal is Withdrawal.DELETED and spec.specifier.contains(
                wheel.version, prereleases=True
            ):
                return (
                    f"Upstream has deleted {spec.name} {wheel.version}. The farm has kept {wheel.filename},"
                    " but a release may be deleted for being malware. To use it, set keep_deleted = true."
                )
        return None

    def _unmet(self, name: NormalizedName, clash: Clash) -> JobResult:
        result = self._no_match(Spec(name, SpecifierSet()))
        listing = self._lookups.listings.result(name)
        advice = "Loosen one of these requirements."
        if result.diagnosis and not (listing and choose_release(listing, SpecifierSet(), self.target)):
            advice = f"{result.diagnosis.summary} {result.diagnosis.advice}"
        advice = self._kept_wheel_advice(Spec(name, clash.specifier)) or advice
        return replace(result, diagnosis=Diagnosis(Reason.NO_SDIST, clash.summary, advice))

    def _unreachable(self, name: NormalizedName, error: FarmError) -> JobResult:
        self.outages[name] = error
        return JobResult(
            None, name, None, self.target.name, State.FAILED, Reason.DOWNLOAD_FAILED, note=error.cause
        )


def _yank_warnings(release: ListedRelease, target: Target) -> tuple[WheelWarning, ...]:
    if not is_yanked_for(release, target):
        return ()
    if release.yank or any(file.url or file.is_sdist for file in release.files):
        return (yanked_warning(release.yank),)
    return (yanked_warning("or upstream has deleted it"),)


def _not_private_here(name: str) -> Diagnosis:
    return Diagnosis(
        Reason.NO_SDIST,
        f"The lock has {name} as a private name, and upstream's project of that name may be a stranger's.",
        "Name its source in the command, or publish its wheel with `wheelfarm import --private`. To take"
        f" upstream's, lock again with --upgrade-package {name}.",
    )
