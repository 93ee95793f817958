"""Getting the very wheel that a lock pins: from the store, from upstream, or by building it again.

A line's hashes bind. Those of the lock that is being renewed only count while they can be met, unless
the command has --locked. A wheel that is built again is published only once it has been compared, so that
its filename stays free for the original.
"""

from collections.abc import Sequence
from dataclasses import field, replace

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.catalogue.choice import best_wheel
from wheelfarm_master.index.pinned_builds import PinnedBuild
from wheelfarm_master.index.publishing import build_number_of
from wheelfarm_master.index.withdrawals import Withdrawal
from wheelfarm_master.manifests.manifest import Want
from wheelfarm_master.operations.building.hash_checks import check_release, listed_digests
from wheelfarm_master.operations.building.lock_file import BuildNote, ReleaseKey
from wheelfarm_master.operations.building.lookups import Lookups
from wheelfarm_master.operations.building.planned_build import Line, PlannedBuild, Results
from wheelfarm_master.operations.building.read import Reading
from wheelfarm_master.queue.job_types import Audience
from wheelfarm_master.queue.results import JobResult


def follow_hashes(
    build: PlannedBuild, reading: Reading, lookups: Lookups, results: Results
) -> tuple[Line, list[str]]:
    """The line for a build, and notes for the user. Raises UpstreamError if a file can't be checked."""
    if build.name in reading.manifest.own_names:
        return build, []
    key = ReleaseKey(build.name, build.version, build.target.name)
    if wants := reading.manifest.hashed_wants(build.target, build.name, build.version):
        digests = reading.manifest.locked_digests(build.target, build.name)
        note = reading.given.notes.get(key)
        pinner = _Pinner(lookups, results, digests, wants[0].origin, note, is_binding=True)
        # The first releases wrote no notes, so any pin of their locks may be of the farm's own wheel.
        lacks_notes = key.target in reading.given.debian_packages and not reading.given.notes
        return pinner.for_line(build, wants, may_be_ours=bool(note) or lacks_notes), pinner.remarks
    kept = reading.kept(build.target, build.name).get(build.version)
    note = reading.earlier.notes.get(key) if reading.earlier else None
    if not kept or (note and note.recipe != build.recipe_digest):
        return build, []
    pinner = _Pinner(
        lookups, results, kept, str(reading.request.lock), note, is_binding=reading.request.locked
    )
    return pinner.for_kept_pin(build), pinner.remarks


@frozen
class _Pinner:
    """Follows the hashes that one file gives for one release."""

    lookups: Lookups
    results: Results
    digests: frozenset[str]
    origin: str
    note: BuildNote | None
    is_binding: bool
    remarks: list[str] = field(default_factory=list)
    """For the user."""

    def for_line(self, build: PlannedBuild, wants: Sequence[Want], *, may_be_ours: bool) -> Line:
        stored = self._stored(build)
        if stored and not stored.withdrawal:
            return self._take_stored(build, stored, "lock again")
        if stored and stored.withdrawal is Withdrawal.DAMAGED:
            return self._compared(replace(build, forced=True))
        if stored:
            summary = f"The wheel that {self.origin} pins is withdrawn from the farm: {stored.withdrawal}."
            return build.refused(Diagnosis(Reason.DOWNLOAD_FAILED, summary, "Lock again."))
        release = build.release
        if build.listing.is_private or release is None:
            is_source_allowed = self.lookups.source_digests(build.name, build.version) & self.digests
            return build if is_source_allowed else self._compared(build)
        build = self._with_listed_wheel(build)
        check = check_release(
            wants, release, None if build.forced else build.upstream_wheel, self.lookups.downloads
        )
        if check.refusal:
            return self._build_again(build) if may_be_ours and release.sdist else build.refused(check.refusal)
        self.remarks.extend(check.notes)
        result = self.results.get(build.key)
        if check.needs_wheel and result and result.wheels:
            # The job's own Debian packages are the nearest that is known of what upstream's wheel needs.
            self._remark_on_newer_build(build, "lock again")
            upstreams = JobResult(None, result.name, result.version, result.target, State.UPSTREAM)
            return replace(build, result=replace(upstreams, examined_packages=result.runtime_packages))
        return replace(build, forced=build.forced or check.needs_build)

    def for_kept_pin(self, build: PlannedBuild) -> Line:
        if self.note is None:
            return self._with_listed_wheel(build)
        stored = self._stored(build)
        if stored and not stored.withdrawal:
            return self._take_stored(build, stored, f"add --upgrade-package {build.name}")
        if stored and stored.withdrawal is Withdrawal.DAMAGED:
            return self._compared(replace(build, forced=True))
        if stored or build.listing.is_private or not (build.release and build.release.sdist):
            return self._compared(build)
        return self._build_again(build)

    def _stored(self, build: PlannedBuild) -> PinnedBuild | None:
        return self.lookups.pinned_builds(build.name, build.target.name, self.digests).get(build.version)

    def _take_stored(self, build: PlannedBuild, stored: PinnedBuild, remedy: str) -> PlannedBuild:
        if stored.is_outranked:
            self._remark_on_newer_build(build, remedy)
        elif stored.is_imported and build.audience is not Audience.LOCKS:
            # It may not have been examined yet.
            return replace(build, note=self.note)
        return replace(build, result=stored.result, note=self.note)

    def _remark_on_newer_build(self, build: PlannedBuild, remedy: str) -> None:
        self.remarks.append(
            f"{build.name} {build.version} has a newer build for {build.target.name} than"
            f" {self.origin} pins. To take it, {remedy}."
        )

    def _with_listed_wheel(self, build: PlannedBuild) -> PlannedBuild:
        """Upstream may have added a better wheel since the lock was made."""
        if build.release is None:
            return build
        listed = tuple(file for file in build.release.files if listed_digests(file) & self.digests)
        wheel = best_wheel(build.release._replace(files=listed), build.target)
        return replace(build, upstream_wheel=wheel or build.upstream_wheel)

    def _build_again(self, build: PlannedBuild) -> Line:
        """The lock pins a wheel that this farm does not have, as in a fresh home."""
        build = replace(build, forced=True)
        published = self.lookups.farm_wheels(build.name, build.target.name)
        if build.audience is Audience.EVERYONE and build.version in published:
            return self._compared(build)
        tools = Recipe(constraints=self.note.tools if self.note else ())
        again = replace(
            build, recipe=replace(build.recipe, recipe=build.recipe.recipe | tools), note=self.note
        )
        trial = replace(again, audience=Audience.COMMAND)
        result = self.results.get(trial.key)
        if result is None or not result.state.is_final:
            return trial
        if not result.wheels:
            return trial if self.is_binding else build
        # A lock without notes does not say whether its wheel has a build tag.
        for number in [build_number_of(self.note.filename)] if self.note else [0, 1]:
            if self.lookups.tagged_digest(result.wheels[0], number) in self.digests:
                return self._compared(replace(again, least_build_number=number))
        remedy = "Bring the original from an earlier --out folder, with `wheelfarm import --public WHEEL`."
        return self._differs(again, result, _why_it_differs(self.note, build, result), remedy)

    def _compared(self, build: PlannedBuild) -> Line:
        """The build, unless it has ended with another wheel than the pinned one."""
        result = self.results.get(build.key)
        if result is None or not result.wheels:
            return build
        if any(f"sha256:{each.sha256}" in self.digests for each in result.wheels):
            return build
        remedy = "Use the farm that wrote the lock, or a backup of its home."
        if build.listing.is_private:
            remedy = (
                f"{build.name} is a private name, so you can name its source in the command too. {remedy}"
            )
        why = _why_it_differs(self.note, build, result)
        if self.note and build_number_of(self.note.filename) != build_number_of(result.wheels[0].filename):
            why = f"That one has another build tag: it is {self.note.filename}."
        return self._differs(build, result, why, remedy)

    def _differs(self, build: PlannedBuild, result: JobResult, why: str, remedy: str) -> Line:
        summary = (
            f"Hash mismatch: the farm's {result.wheels[0].filename} has other bytes than the wheel that"
            f" {self.origin} pins. {why}"
        )
        if self.is_binding:
            return build.refused(Diagnosis(Reason.DOWNLOAD_FAILED, summary, f"{remedy} Or lock again."))
        self.remarks.append(summary)
        return replace(build, note=None)


def _why_it_differs(note: BuildNote | None, build: PlannedBuild, result: JobResult) -> str:
    if note is None:
        return "The file does not say how that one was built."
    if note.is_private:
        return "That one may be of another state of the source."
    if note.recipe != build.recipe_digest:
        return "That one was built with another recipe."
    if had := sorted(set(map(str.lower, note.tools)) - set(map(str.lower, result.build_requirements))):
        return f"That one was built with {', '.join(had)}."
    return (
        "The recipe and the build requirements are the same, so wheelfarm or a Debian package such as the"
        " compiler has been updated since, or the project's build gives other bytes each time."
    )
