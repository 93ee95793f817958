"""Step 5: from a plan and its results to what the command reports, copies and locks."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sqlalchemy import Connection

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.catalogue.choice import best_wheel
from wheelfarm_master.catalogue.listings import recorded_project
from wheelfarm_master.index.withdrawals import withdrawal_of
from wheelfarm_master.manifests.manifest import Manifest, Refusal
from wheelfarm_master.operations.building.hash_checks import as_locked
from wheelfarm_master.operations.building.lock_file import LockedRelease, lock_text, write_lock
from wheelfarm_master.operations.building.offers import Lookups, Results
from wheelfarm_master.operations.building.plan import Plan, PlannedBuild
from wheelfarm_master.operations.building.read import Reading
from wheelfarm_master.operations.building.wheelhouse import Wheel, Wheelhouse, fill_wheelhouse
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.storage.blobs import BlobStore, hash_file
from wheelfarm_master.upstream.client import UnknownProjectError
from wheelfarm_master.upstream.listing import ListedFile
from wheelfarm_master.upstream.wheel_downloads import UpstreamWheels


@dataclass(frozen=True)
class BuildOutcome:
    manifest: Manifest
    results: tuple[JobResult, ...]
    refused_lines: tuple[Refusal, ...]
    refused_dependencies: tuple[Refusal, ...]
    notes: tuple[str, ...]
    outages: Mapping[str, FarmError]
    """By project, why upstream could not be asked."""
    wheelhouses: Mapping[str, Wheelhouse] = field(default_factory=dict)
    """By target."""
    locked: tuple[LockedRelease, ...] = ()
    problems: tuple[str, ...] = ()
    """Why a wheelhouse or the lock file is not complete."""

    @property
    def has_failed(self) -> bool:
        if self.refused_lines or self.refused_dependencies or self.problems:
            return True
        return any(each.is_unusable for each in self.results)

    @property
    def refused_results(self) -> list[JobResult]:
        """A failed result for each refused line and target. Its name is empty if the line has none."""
        failure = (State.FAILED, Reason.NO_SDIST)
        return [
            JobResult(
                None,
                each.name or "",
                None,
                target,
                *failure,
                diagnosis=Diagnosis(Reason.NO_SDIST, each.message),
            )
            for each in (*self.refused_lines, *self.refused_dependencies)
            for target in each.targets
        ]


@dataclass(frozen=True)
class _Release:
    """A release that a device can install."""

    build: PlannedBuild
    result: JobResult
    wheels: tuple[Wheel, ...]


def deliver(
    reading: Reading, plan: Plan, results: Results, lookups: Lookups, files: BlobStore
) -> BuildOutcome:
    request, manifest = reading.request, reading.manifest
    notes, reported, releases, problems = list(plan.notes), [], [], []
    with lookups.database.connect() as connection:
        for line in plan.lines:
            if isinstance(line, JobResult):
                reported.append(line)
                continue
            result = as_locked(
                connection, lookups.keep_deleted, manifest, line.target, results[line.key], notes
            )
            if not request.dry_run:
                result = _unless_withdrawn(connection, lookups.keep_deleted, line, result)
            reported.append(result)
            if result.state.is_installable and not result.is_damaged:
                releases.append(_Release(line, result, _wheels_of(line, result)))
    outcome = BuildOutcome(
        manifest, tuple(reported), reading.refusals, plan.refusals, tuple(notes), plan.outages
    )
    if request.dry_run or not (request.out or request.lock or request.pins):
        return outcome
    problems += [_no_wheel(each.result) for each in releases if not each.wheels]
    houses = {}
    for target in manifest.targets if request.out else ():
        assert request.out
        # Two targets may give one filename to different wheels.
        folder = request.out / target.name if len(manifest.targets) > 1 else request.out
        wheels = [wheel for each in releases if each.build.target == target for wheel in each.wheels]
        houses[target.name] = fill_wheelhouse(folder, wheels, files, lookups.downloads)
        problems += houses[target.name].problems
    outcome = replace(outcome, wheelhouses=houses, problems=tuple(problems))
    if request.lock or request.pins:
        return _with_lock(outcome, plan, releases, request.lock, lookups.downloads)
    return outcome


def _unless_withdrawn(
    connection: Connection, keep_deleted: bool, build: PlannedBuild, result: JobResult
) -> JobResult:
    """A result may be hours old. If the index has stopped offering its wheel since, it has none."""
    if not result.state.is_installable or result.is_damaged:
        return result
    causes: list[str | None] = [
        withdrawal_of(connection, result.target, each.filename, keep_deleted) for each in result.wheels
    ]
    if result.state is State.UPSTREAM and not result.wheels and not _is_still_listed(connection, build):
        causes.append("no longer listed")
    for cause in filter(None, causes):
        note = f"its wheel was withdrawn while this command waited: {cause}"
        return JobResult(result.job_id, result.name, result.version, result.target, State.SKIPPED, note=note)
    return result


def _is_still_listed(connection: Connection, build: PlannedBuild) -> bool:
    with contextlib.suppress(UnknownProjectError):
        release = recorded_project(connection, build.name).listing.releases.get(build.version)
        return bool(release and best_wheel(release, build.target))
    return False


def _wheels_of(build: PlannedBuild, result: JobResult) -> tuple[Wheel, ...]:
    """What the farm's index would have a device install."""
    if result.state is State.UPSTREAM and not result.wheels and build.upstream_wheel:
        return (build.upstream_wheel,)
    return result.wheels


def _no_wheel(result: JobResult) -> str:
    return (
        f"{result.name} {result.version} is {result.state} on {result.target}, but has no wheel."
        " Run `wheelfarm check --repair`, and build again."
    )


def _with_lock(
    outcome: BuildOutcome,
    plan: Plan,
    releases: Sequence[_Release],
    path: Path | None,
    downloads: UpstreamWheels,
) -> BuildOutcome:
    """Only a complete set is written, so that a failure leaves the last good lock file in place."""
    problems = list(outcome.problems)
    if not outcome.has_failed:
        try:
            locked = tuple(_locked(each, plan, downloads) for each in releases)
            if path:
                write_lock(path, lock_text(locked, outcome.manifest.devices))
            return replace(outcome, locked=locked)
        except FarmError as error:
            problems.append(str(error))
    if path:
        problems.append(f"{path} was not written.")
    return replace(outcome, problems=tuple(problems))


def _locked(release: _Release, plan: Plan, downloads: UpstreamWheels) -> LockedRelease:
    build = release.build
    resolution = plan.resolutions[build.target.name]
    return LockedRelease(
        build.name,
        str(release.result.version),
        build.target,
        machines=resolution.releases[build.name, build.version],
        extras=resolution.extras.get(build.name, ()),
        hashes=[_sha256(wheel, downloads) for wheel in release.wheels],
        runtime_packages=release.result.runtime_packages,
    )


def _sha256(wheel: Wheel, downloads: UpstreamWheels) -> str:
    if not isinstance(wheel, ListedFile):
        return wheel.sha256
    # Some indexes list only an md5, or nothing, and installers accept neither in a lock file.
    return wheel.hashes.get("sha256", "").lower() or hash_file(downloads.files.result(wheel))
