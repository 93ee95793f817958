"""Step 5: from a plan and its results to what the command reports and copies. `locking` writes the lock."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import field, replace

from sqlalchemy import Connection, Engine

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.text import one_line
from wheelfarm_master.catalogue.choice import best_wheel
from wheelfarm_master.catalogue.listings import recorded_project
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.index.page import APPLICATIONS_PAGE
from wheelfarm_master.index.withdrawals import withdrawal_of
from wheelfarm_master.manifests.manifest import Manifest, Refusal
from wheelfarm_master.operations.building.application import Application
from wheelfarm_master.operations.building.lock_file import LockedRelease, describe_changes
from wheelfarm_master.operations.building.locking import Delivered, Locker
from wheelfarm_master.operations.building.plan import Plan
from wheelfarm_master.operations.building.planned_build import PlannedBuild, Results
from wheelfarm_master.operations.building.read import Reading
from wheelfarm_master.operations.building.wheelhouse import Wheelhouse, fill_wheelhouse, folder_of
from wheelfarm_master.queue.job_types import Audience
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.storage.blobs import BlobStore
from wheelfarm_master.upstream.errors import UnknownProjectError
from wheelfarm_master.upstream.wheel_downloads import UpstreamWheels


@frozen
class BuildOutcome:
    manifest: Manifest
    results: tuple[JobResult, ...]
    refused_lines: tuple[Refusal, ...]
    refused_dependencies: tuple[Refusal, ...]
    notes: tuple[str, ...]
    outages: Mapping[str, FarmError]
    """By project, why upstream could not be asked."""
    debian_packages: Mapping[str, frozenset[str]]
    """By target, all that a device needs."""
    problems: tuple[str, ...]
    """What else makes the command fail."""
    wheelhouses: Mapping[str, Wheelhouse] = field(default_factory=dict)
    """By target."""
    locked: tuple[LockedRelease, ...] = ()
    changes: tuple[str, ...] = ()
    """How the lock differs from what its file held."""

    @property
    def has_failed(self) -> bool:
        if self.refused_lines or self.refused_dependencies or self.problems:
            return True
        return any(each.is_unusable for each in self.results)

    @property
    def refused_results(self) -> list[JobResult]:
        """A failed result for each refused line and target. Its name is empty if the line has none."""
        results = []
        for refusal in (*self.refused_lines, *self.refused_dependencies):
            why = Diagnosis(Reason.NO_SDIST, refusal.message)
            for target in refusal.targets:
                results.append(
                    JobResult(None, refusal.name or "", None, target, State.FAILED, why.reason, diagnosis=why)
                )
        return results

    def with_problems(self, *problems: str) -> "BuildOutcome":
        return replace(self, problems=(*self.problems, *problems))


@frozen
class Deliverer:
    database: Engine
    files: BlobStore
    settings: Settings
    downloads: UpstreamWheels
    reading: Reading
    has_waited: bool

    def deliver(self, plan: Plan, results: Results) -> BuildOutcome:
        """A lock is written last, so that any failure leaves the last good one in place."""
        request = self.reading.request
        outcome, delivered = self._report(plan, results)
        locker, lock = Locker(self.settings, self.downloads, self.reading), None
        is_complete = not outcome.has_failed and len(delivered) == len(outcome.results)
        if is_complete and (request.lock or request.pins):
            try:
                outcome = replace(outcome, locked=locker.releases(delivered, plan.resolutions))
                lock = locker.lock(outcome.locked, outcome.debian_packages) if request.lock else None
            except FarmError as error:
                outcome = outcome.with_problems(str(error))
        if lock and self.reading.earlier:
            outcome = replace(outcome, changes=tuple(describe_changes(self.reading.earlier, lock)))
        if request.locked and outcome.changes:
            return outcome.with_problems(
                f"{request.lock} needs these changes. Run this without --locked, and commit it."
            )
        if request.dry_run and request.locked and not lock and not outcome.has_failed:
            return outcome.with_problems(f"{request.lock} can't be checked until these are built.")
        if request.dry_run:
            return outcome
        outcome = self._fill_wheelhouses(outcome, delivered)
        if request.locked or not request.lock:
            return outcome
        if outcome.has_failed or lock is None:
            return replace(outcome, changes=()).with_problems(f"{request.lock} was not written.")
        locker.write(lock, request.lock)
        return outcome

    def _report(self, plan: Plan, results: Results) -> tuple[BuildOutcome, list[Delivered]]:
        reading, reported, delivered = self.reading, [], []
        with self.database.connect() as connection:
            for line in plan.lines:
                if isinstance(line, JobResult):
                    reported.append(line)
                    continue
                result = line.result or results[line.key]
                if result.state.is_installable:
                    result = replace(result, warnings=(*result.warnings, *line.warnings))
                    result = self._unless_withdrawn(connection, line, result)
                reported.append(result)
                if result.state.is_installable and not result.is_damaged:
                    delivered.append(Delivered(line, result))
        packages, notes = _debian_packages(reading, delivered)
        problems = [_no_wheel(each.result) for each in delivered if not each.wheels]
        if reading.request.strict:
            problems += _refused_warnings(reported, reading.application)
        notes = [
            *plan.notes,
            *notes,
            *_unused_upgrades(reading, reported),
            *_for_locks_only(reading, delivered),
        ]
        outcome = BuildOutcome(
            reading.manifest,
            tuple(reported),
            reading.refusals,
            plan.refusals,
            tuple(notes),
            plan.outages,
            packages,
            tuple(problems),
        )
        return outcome, delivered

    def _unless_withdrawn(self, connection: Connection, build: PlannedBuild, result: JobResult) -> JobResult:
        """A result may be hours old. If the index has stopped offering its wheel since, it has none."""
        if result.is_damaged or build.audience is Audience.COMMAND or not self.has_waited:
            return result
        causes: list[str | None] = [
            withdrawal_of(connection, result.target, wheel.filename, self.settings.keep_deleted)
            for wheel in result.wheels
        ]
        if result.state is State.UPSTREAM and not result.wheels and not _is_still_listed(connection, build):
            causes.append("no longer listed")
        for cause in filter(None, causes):
            note = f"its wheel was withdrawn while this command waited: {cause}"
            return JobResult(
                result.job_id, result.name, result.version, result.target, State.SKIPPED, note=note
            )
        return result

    def _fill_wheelhouses(self, outcome: BuildOutcome, delivered: Sequence[Delivered]) -> BuildOutcome:
        request, targets = self.reading.request, outcome.manifest.targets
        if request.out is None:
            return outcome
        houses = {}
        for target in targets:
            folder = folder_of(target, request.out, targets)
            wheels = [wheel for each in delivered if each.build.target == target for wheel in each.wheels]
            houses[target.name] = fill_wheelhouse(
                folder, wheels, self.files, self.downloads, links=request.is_trial
            )
        problems = [problem for house in houses.values() for problem in house.problems]
        return replace(outcome, wheelhouses=houses).with_problems(*problems)


def _is_still_listed(connection: Connection, build: PlannedBuild) -> bool:
    with contextlib.suppress(UnknownProjectError):
        release = recorded_project(connection, build.name).listing.releases.get(build.version)
        return bool(release and best_wheel(release, build.target))
    return False


def _debian_packages(
    reading: Reading, delivered: Sequence[Delivered]
) -> tuple[dict[str, frozenset[str]], list[str]]:
    """Also notes. A lock that was read has the last word on its own pins, since an image gets no more."""
    by_target, notes = {}, []
    for target in reading.manifest.targets:
        listed = reading.given.debian_packages.get(target.name)
        packages = reading.application.packages_for(target.name) if listed is None else set(listed)
        for each in (each for each in delivered if each.build.target == target):
            needed = set(each.result.runtime_packages)
            if listed is None or not reading.manifest.locked_digests(target, each.build.name):
                packages |= needed
            elif lacking := sorted(needed.difference(listed)):
                notes.append(
                    f"The lock lacks Debian's {', '.join(lacking)}, which {each.build.name} needs on"
                    f" {target.name}. Lock again."
                )
        by_target[target.name] = frozenset(packages)
    return by_target, notes


def _refused_warnings(results: Sequence[JobResult], application: Application) -> list[str]:
    warned = {
        f"{result.name} {result.version} ({code})": None
        for result in results
        for code in result.warning_codes
        if not application.accepts(result.name, code)
    }
    if not warned:
        return []
    return [
        f"--strict allows no warning, and these have one: {one_line(', '.join(warned), 2000)}."
        " To accept one, list it under accept-warnings in [tool.wheelfarm]."
    ]


def _unused_upgrades(reading: Reading, results: Sequence[JobResult]) -> list[str]:
    unused = reading.upgraded - {result.name for result in results}
    return [f"--upgrade-package names {name}, which nothing here needs." for name in sorted(unused)]


def _for_locks_only(reading: Reading, delivered: Sequence[Delivered]) -> list[str]:
    names = {
        each.build.name for each in delivered if each.build.audience is Audience.LOCKS and each.result.wheels
    }
    if not names or reading.request.out:
        return []
    return [
        f"The index leaves out this application's builds of {', '.join(sorted(names))}. Devices get them by"
        f" --out, `export -r`, pylock.toml, or a lock with `--find-links FARM/TARGET/{APPLICATIONS_PAGE}/`."
    ]


def _no_wheel(result: JobResult) -> str:
    return (
        f"{result.name} {result.version} is {result.state} on {result.target}, but has no wheel."
        " Run `wheelfarm check --repair`, and build again."
    )
