"""Asking for a wheel: find or add the job with those inputs, and then publish what it has built."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version
from sqlalchemy import Connection

from wheelfarm_common.index_pages.listing import Listing
from wheelfarm_common.model.builds import Diagnosis, Sdist, Snapshot
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.choice import candidates, initial_state
from wheelfarm_master.catalogue.private_names import is_private
from wheelfarm_master.catalogue.releases import ensure_release, pin_release
from wheelfarm_master.catalogue.snapshots import own_release, remember_blobs, set_snapshot
from wheelfarm_master.config.recipe_files import NO_RECIPE, WrittenRecipe, operator_recipe
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.index.job_wheels import OfferedBuild, offer_wheels, offered_build
from wheelfarm_master.index.withdrawals import make_private
from wheelfarm_master.queue.job_types import Audience, Kind, Priority
from wheelfarm_master.queue.jobs import NewJob, is_being_built
from wheelfarm_master.queue.requests import place_job, set_companions
from wheelfarm_master.queue.results import JobResult, results_of
from wheelfarm_master.storage.blobs import BlobStore


@frozen
class Requests:
    """Requests within one transaction. A recipe of None is the operator's.

    Without `files` nothing is published, so that a dry run can roll the transaction back.
    """

    connection: Connection
    settings: Settings
    files: BlobStore | None
    priority: Priority = Priority.OPERATOR
    again: bool = False
    """Build anew, whatever has been built before."""
    least_build_number: int = 0
    """For wheels that are built and not yet published: the tag that they have in a lock."""

    def release(
        self,
        listing: Listing,
        version: Version,
        target: Target,
        *,
        recipe: WrittenRecipe | None = None,
        audience: Audience = Audience.EVERYONE,
        forced: bool = False,
        pinned: bool = False,
    ) -> JobResult:
        """A release by its name: upstream's, a private name's stored source, or what was imported."""
        connection, name = self.connection, listing.name
        recipe = recipe or operator_recipe(self.settings, name, str(version), target.name)
        project_id, release_id = ensure_release(connection, name, version)
        if pinned:
            pin_release(connection, release_id)
        new = NewJob(project_id, release_id, target.name, self.priority, recipe=recipe, audience=audience)
        offered = offered_build(connection, release_id, target.name)
        if is_private(connection, name):
            new, is_settled = self._from_stored_source(new, name, release_id, offered)
        else:
            new = _from_upstream(new, listing, version, target, forced=forced, offered=offered)
            # An imported wheel was not built with an application's recipe.
            is_settled = bool(offered and not offered.from_upstream and audience is not Audience.LOCKS)
        if offered and not self.again:
            may_stay = is_settled and not offered.is_damaged
            if new.source is None or (may_stay and not is_being_built(connection, release_id, target.name)):
                new = new.for_wheels(offered.filenames)
        return results_of(connection, [self._place(new)])[0]

    def _from_stored_source(
        self, new: NewJob, name: str, release_id: int, offered: OfferedBuild | None
    ) -> tuple[NewJob, bool]:
        """Also whether an imported wheel stands for that source, which it does until the source changes."""
        own = own_release(self.connection, release_id)
        if own is None:
            return replace(new, state=State.FAILED), False
        is_settled = bool(offered and offered.is_imported and offered.published_at >= own.changed_at)
        return new.for_own_source(name, str(own.version), own.snapshot), is_settled

    def own_sources(
        self, sources: Sequence["OwnSource"], target: Target, audience: Audience = Audience.EVERYONE
    ) -> list[JobResult]:
        """All of one command's, whose snapshots are in the store. Each job takes the others' wheels.

        For an audience beyond the command, the names become private.
        """
        # Projects are locked in the order of their names.
        by_name = sorted(sources, key=lambda source: source.name)
        job_ids = {id(source): self._place(self._own_job(source, target, audience)) for source in by_name}
        set_companions(self.connection, list(job_ids.values()), list(job_ids.values()))
        return results_of(self.connection, [job_ids[id(source)] for source in sources])

    def _own_job(self, source: "OwnSource", target: Target, audience: Audience) -> NewJob:
        connection, name, snapshot = self.connection, source.name, source.snapshot
        recipe = source.recipe or operator_recipe(self.settings, name, str(source.version), target.name)
        new = NewJob(None, None, target.name, self.priority, recipe=recipe, audience=audience)
        remember_blobs(connection, [snapshot.sha256])
        if audience is not Audience.COMMAND:
            make_private(connection, name)
            project_id, release_id = ensure_release(connection, name, source.version)
            snapshot = set_snapshot(connection, release_id, snapshot)
            new = replace(new, project_id=project_id, release_id=release_id)
        return new.for_own_source(name, str(source.version), snapshot)

    def metadata(
        self, snapshot: Snapshot, name: str, target: Target, companions: Sequence[int] = ()
    ) -> JobResult:
        """Ask a stored snapshot's backend. `name` is empty unless the project's files state it."""
        recipe = operator_recipe(self.settings, name, "0", target.name) if name else NO_RECIPE
        new = NewJob(None, None, target.name, self.priority, recipe=recipe, audience=Audience.COMMAND)
        remember_blobs(self.connection, [snapshot.sha256])
        # It is quick, and its command can do nothing meanwhile, so it goes ahead of every build.
        job_id = self._place(replace(new.for_own_source(name, None, snapshot), kind=Kind.METADATA, turn=-1))
        set_companions(self.connection, [job_id], companions)
        return results_of(self.connection, [job_id])[0]

    def _place(self, new: NewJob) -> int:
        job_id = place_job(self.connection, self.settings, new, again=self.again)
        if (
            self.files
            and not offer_wheels(self.connection, self.files, self.settings, job_id, self.least_build_number)
            and new.source
        ):
            return place_job(self.connection, self.settings, new, again=True)
        return job_id


@frozen
class OwnSource:
    name: str
    version: Version
    snapshot: Snapshot
    recipe: WrittenRecipe | None = None


def _from_upstream(
    new: NewJob,
    listing: Listing,
    version: Version,
    target: Target,
    *,
    forced: bool,
    offered: OfferedBuild | None,
) -> NewJob:
    release = None if listing.is_private else listing.releases.get(version)
    if release is None:
        return replace(new, state=State.FAILED, forced=forced)
    source = release.sdist and Sdist(release.sdist.filename, release.sdist.url, release.sdist.hashes)
    # Installers take the farm's wheel even where upstream has one by now, so that is the one to renew.
    forced = forced or (offered is not None and initial_state(release, target) is State.UPSTREAM)
    return replace(new, state=initial_state(release, target, forced), source=source, forced=forced)


def no_match(spec: Spec, listing: Listing | None, target: Target) -> JobResult:
    """The result for a spec that means no release. `listing` is None for an unknown project."""
    diagnosis = Diagnosis(Reason.NO_SDIST, *_why_no_match(spec, listing, target))
    return JobResult(None, spec.name, None, target.name, State.FAILED, Reason.NO_SDIST, diagnosis=diagnosis)


def _why_no_match(spec: Spec, listing: Listing | None, target: Target) -> tuple[str, str]:
    if listing is None:
        return f"Upstream has no project named {spec.name}.", "Check the spelling."
    if listing.is_private:
        return (
            f"{spec.name} is a private name, and the farm has nothing that matches {spec} for {target.name}.",
            f"Import its wheel or build its source. To trust upstream, run `wheelfarm public {spec.name}`.",
        )
    if listing.is_quarantined:
        return f"Upstream has quarantined {spec.name}.", "Don't install it."
    others = [str(each.version) for each in candidates(listing, SpecifierSet(), target)]
    advice = "Ask the project for a release that fits."
    if others:
        advice = f"Choose another release, such as {', '.join(others[:5])}."
    matches = [each for each in listing.releases.values() if spec.specifier.contains(each.version, True)]
    if not matches:
        return f"Upstream has no release that matches {spec}.", advice
    if all(each.yank is not None for each in matches):
        return f"Every release that matches {spec} is yanked.", "To build one anyway, pin it with ==."
    if not any(target.allows_python(each.requires_python) for each in matches):
        needed = matches[0].requires_python
        return f"{spec} needs Python {needed}, and {target.name} has {target.python}.", advice
    return f"No release that matches {spec} has an sdist, or a wheel for {target.name}.", advice
