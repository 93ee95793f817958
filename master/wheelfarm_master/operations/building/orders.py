"""Turning a manifest into jobs, or in a dry run into what those jobs would be."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName
from packaging.version import Version

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.choice import best_wheel, choose_release, initial_state, is_pin, is_yanked_for
from wheelfarm_master.catalogue.releases import NoMatchError, ensure_release
from wheelfarm_master.index.stored_wheels import verify_project
from wheelfarm_master.manifests.manifest import Manifest, Refusal
from wheelfarm_master.manifests.resolver import Resolution, UnavailableError
from wheelfarm_master.operations.building.hash_checks import check_release
from wheelfarm_master.operations.building.offers import Sources, TargetOffers
from wheelfarm_master.operations.examining import examine_result
from wheelfarm_master.queue.fallback import with_unbuildable_gap
from wheelfarm_master.queue.jobs import NO_SDIST, NewJob, Priority
from wheelfarm_master.queue.requests import no_match, place_job, queue_release
from wheelfarm_master.queue.results import JobResult, matching_jobs, results_of
from wheelfarm_master.upstream.background import Background
from wheelfarm_master.upstream.client import UpstreamError
from wheelfarm_master.upstream.listing import ListedRelease


@dataclass
class Order:
    sources: Sources
    manifest: Manifest
    forced: bool
    refusals: list[Refusal] = field(default_factory=list)
    """Dependencies that are not requirements on the index."""
    resolutions: dict[str, Resolution] = field(default_factory=dict)
    """By target, once dependencies have been followed."""
    notes: list[str] = field(default_factory=list)
    outages: dict[str, FarmError] = field(default_factory=dict)
    """By project, why upstream could not be asked."""

    def place(self) -> list[JobResult]:
        """A result for each release and target, in the order asked. One bad spec doesn't stop the rest."""
        asked = [
            (spec, target.name) for target in self.manifest.targets for spec in self.manifest.specs(target)
        ]
        results = Background(self._place_spec).map(asked)
        return list(
            {(each.name, each.version or each.diagnosis, each.target): each for each in results}.values()
        )

    def place_release(
        self, name: NormalizedName, version: Version, target: Target, *, forced: bool, pinned: bool = False
    ) -> JobResult:
        """The job of a release that has been chosen. It may be one that only the farm has."""
        project = self.sources.projects.result(name)
        release = project.listing.releases.get(version) if project else None
        if project is None or release is None:
            return self._existing(name, version, target) or self.unmatched(name, target, NO_SDIST.summary)
        try:
            check = check_release(self.sources, self.manifest, name, release, target, forced)
        except UpstreamError as error:
            return self.unreachable(name, target, error)
        if check.refusal:
            failure = (State.FAILED, check.refusal.reason)
            return JobResult(None, name, str(version), target.name, *failure, diagnosis=check.refusal)
        self.notes += [check.note] if check.note else []
        forced = forced or check.needs_build
        if self.sources.dry_run:
            return self._preview(name, release, target, forced)
        # Only an exact pin chooses a yanked release.
        pinned = pinned or is_yanked_for(release, target)
        farm = self.sources.farm
        # A stored wheel that has been damaged is built again, and not reported.
        verify_project(farm.database, farm.files, name, str(version))
        with farm.database.begin() as connection:
            result = queue_release(
                connection, farm.settings, project, version, target, forced=forced, pinned=pinned
            )
        download = self.sources.wheels.files.result
        result = examine_result(farm, result, best_wheel(release, target), download, forced=forced)
        return with_unbuildable_gap(result, release, target)

    def unmatched(self, name: NormalizedName, target: Target, summary: str) -> JobResult:
        project = self.sources.projects.result(name)
        listing = project.listing if project else None
        result = no_match(Spec(name, SpecifierSet()), listing, target)
        advice = "Loosen one of these requirements."
        if result.diagnosis and not (listing and choose_release(listing, SpecifierSet(), target)):
            advice = f"{result.diagnosis.summary} {result.diagnosis.advice}"
        return replace(result, diagnosis=Diagnosis(Reason.NO_SDIST, summary, advice))

    def unreachable(self, name: NormalizedName, target: Target, error: FarmError) -> JobResult:
        self.outages[name] = error
        return JobResult(
            None, name, None, target.name, State.FAILED, Reason.DOWNLOAD_FAILED, note=error.cause
        )

    def note_outages(self, chosen: Iterable[NormalizedName]) -> None:
        """Say so if some of these projects' releases were chosen without upstream."""
        note = "Upstream can't be reached, so releases were chosen from what it listed before."
        if self.sources.outages.keys() & set(chosen) and note not in self.notes:
            self.notes.append(note)

    def _place_spec(self, asked: tuple[Spec, str]) -> JobResult:
        spec, target = asked[0], self.sources.farm.settings.target(asked[1])
        self.sources.projects.result(spec.name)
        try:
            if spec.name in self.sources.outages:
                return self._already_built(spec, target)
            result = self._request(spec, target)
            return result if result.version else self._only_the_farms(spec, target) or result
        except (UpstreamError, UnavailableError) as error:
            return self.unreachable(spec.name, target, error)

    def _already_built(self, spec: Spec, target: Target) -> JobResult:
        """An exact pin needs no upstream to say which release it means. Any other spec raises the outage."""
        offers = TargetOffers(self.sources, target, named=[spec.name])
        if version := next(offers.versions(spec.name, spec.specifier), None):
            return self.place_release(spec.name, version, target, forced=self.forced, pinned=True)
        raise self.sources.outages[spec.name]

    def _only_the_farms(self, spec: Spec, target: Target) -> JobResult | None:
        """An imported release, which upstream need not know."""
        version = next(TargetOffers(self.sources, target).versions(spec.name, spec.specifier), None)
        return self._existing(spec.name, version, target) if version else None

    def _request(self, spec: Spec, target: Target) -> JobResult:
        project = self.sources.projects.result(spec.name)
        if release := project and choose_release(project.listing, spec.specifier, target):
            pinned = is_pin(spec.specifier)
            return self.place_release(spec.name, release.version, target, forced=self.forced, pinned=pinned)
        return no_match(spec, project.listing if project else None, target)

    def _preview(
        self, name: NormalizedName, release: ListedRelease, target: Target, forced: bool
    ) -> JobResult:
        """The real thing, in a transaction that is never committed."""
        state = initial_state(release, target, forced)
        with self.sources.farm.database.connect() as connection:
            ids = ensure_release(connection, name, release.version)
            new = NewJob(*ids, target.name, Priority.OPERATOR, state, forced=forced)
            result = place_job(connection, self.sources.farm.settings, new)
        return replace(result, note="dry run") if result.state is State.QUEUED else result

    def _existing(self, name: NormalizedName, version: Version, target: Target) -> JobResult | None:
        if not self.sources.dry_run:
            verify_project(self.sources.farm.database, self.sources.farm.files, name, str(version))
        # The pin also matches the release's local versions.
        matches = self._recorded(Spec(name, SpecifierSet(f"=={version}")), target)
        result = next((job for job in matches if job.version and Version(job.version) == version), None)
        if result is None or self.sources.dry_run:
            return result
        return examine_result(self.sources.farm, result, None, self.sources.wheels.files.result)

    def _recorded(self, spec: Spec, target: Target) -> list[JobResult]:
        with self.sources.farm.database.connect() as connection:
            try:
                jobs = matching_jobs(connection, spec, [target.name])
            except NoMatchError:
                return []
            return results_of(connection, [job.job_id for job in jobs])
