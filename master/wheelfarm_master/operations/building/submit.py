"""Step 3: asking the queue for a plan's builds. A dry run asks in a transaction that it never commits."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfarm_common.model.builds import SourceMetadata
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import State
from wheelfarm_common.model.targets import Target
from wheelfarm_common.protocol.messages import FindWheels
from wheelfarm_master.catalogue.choice import initial_state
from wheelfarm_master.catalogue.listings import recorded_project
from wheelfarm_master.catalogue.releases import ensure_release
from wheelfarm_master.catalogue.snapshots import own_releases, set_snapshot
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.reading import answer_wheel_request
from wheelfarm_master.index.stored_wheels import verify_project
from wheelfarm_master.index.withdrawals import make_private
from wheelfarm_master.operations.building.offers import ReleaseKey
from wheelfarm_master.operations.building.own_sources import NamedSource
from wheelfarm_master.operations.building.plan import PlannedBuild
from wheelfarm_master.operations.building.wait import Wait
from wheelfarm_master.operations.examining import examine_result
from wheelfarm_master.operations.refresh import request_release
from wheelfarm_master.own_sources.metadata import Sandbox
from wheelfarm_master.own_sources.taking import Taken
from wheelfarm_master.queue.build_orders import write_metadata_order
from wheelfarm_master.queue.fallback import with_unbuildable_gap
from wheelfarm_master.queue.jobs import NewJob, Priority, hold_open_jobs
from wheelfarm_master.queue.requests import place_job, queue_release
from wheelfarm_master.queue.results import JobResult, matching_jobs, results_of
from wheelfarm_master.upstream.background import Background
from wheelfarm_master.upstream.wheel_downloads import UpstreamWheels

_MAX_WAITS = 5


def publish_sources(farm: Farm, sources: Sequence[NamedSource]) -> list[str]:
    """Make each the source of its release. Returns the names that were not private before."""
    names = []
    for source in sources:
        farm.files.add(source.archive, source.snapshot.sha256)
        is_changed = _is_changed(farm, source)
        with farm.database.begin() as connection:
            if make_private(connection, source.name):
                names.append(source.name)
            hold_open_jobs(connection, source.name)
            set_snapshot(connection, source.name, source.version, source.snapshot, is_changed=is_changed)
    return [*map(str, names)]


def _is_changed(farm: Farm, source: NamedSource) -> bool:
    with farm.database.connect() as connection:
        stored = own_releases(connection, name=source.name)
    inputs = [(each.version, each.snapshot.fingerprint, each.snapshot.served) for each in stored]
    return (source.version, source.snapshot.fingerprint, source.snapshot.served) not in inputs


def submit(farm: Farm, builds: Sequence[PlannedBuild], downloads: UpstreamWheels) -> list[JobResult]:
    """Side by side, since a release's wheel may be downloaded in order to examine it."""
    by_key = {build.key: build for build in builds}

    def submit_one(key: ReleaseKey) -> JobResult:
        return _submit(farm, by_key[key], downloads)

    return Background(submit_one).map([build.key for build in builds])


def _submit(farm: Farm, build: PlannedBuild, downloads: UpstreamWheels) -> JobResult:
    # A stored wheel that has been damaged is built again, and not reported.
    verify_project(farm.database, farm.files, build.name, str(build.version))
    if build.project is None or build.release is None:
        return examine_result(farm, _existing(farm, build), None, downloads.files.result)
    with farm.database.begin() as connection:
        project = build.project if build.project.id else recorded_project(connection, build.name)
        result = queue_release(
            connection,
            farm.settings,
            project,
            build.version,
            build.target,
            forced=build.forced,
            pinned=build.pinned,
        )
    result = examine_result(farm, result, build.upstream_wheel, downloads.files.result, forced=build.forced)
    return with_unbuildable_gap(result, build.release, build.target)


def preview(farm: Farm, build: PlannedBuild, sources: Sequence[NamedSource]) -> JobResult:
    if build.release is None:
        return _existing(farm, build)
    if any((each.name, each.version) == build.key[:2] and _is_changed(farm, each) for each in sources):
        return JobResult(
            None, build.name, str(build.version), build.target.name, State.QUEUED, note="dry run"
        )
    state = initial_state(build.release, build.target, build.forced)
    with farm.database.connect() as connection:
        ids = ensure_release(connection, build.name, build.version)
        new = NewJob(*ids, build.target.name, Priority.OPERATOR, state, forced=build.forced)
        result = place_job(connection, farm.settings, new)
    return replace(result, note="dry run") if result.state is State.QUEUED else result


def _existing(farm: Farm, build: PlannedBuild) -> JobResult:
    spec = Spec(build.name, SpecifierSet(f"=={build.version}"))
    with farm.database.connect() as connection:
        results = results_of(
            connection, [job.job_id for job in matching_jobs(connection, spec, [build.target.name])]
        )
    # The pin also matches the release's local versions.
    return next(result for result in results if Version(str(result.version)) == build.version)


def ask_backend(
    farm: Farm, taken: Taken, name: str, target: Target, wait: Wait | None, progress: Callable[[str], None]
) -> SourceMetadata:
    """`wait` is for the backend's own requirements. Without it, none is built."""
    order = write_metadata_order(farm.settings, target, name, taken.snapshot.as_sdist())

    def copy_blob(sha256: str, destination: Path) -> object:
        if sha256 == taken.snapshot.sha256:
            return shutil.copyfile(taken.path, destination)
        return farm.files.copy_to(sha256, destination)

    def wheels(project: str) -> object:
        question = FindWheels(0, target.name, project)
        return answer_wheel_request(farm.database, farm.files, farm.settings, question)

    sandbox = Sandbox(
        farm.settings.cache, wheels, copy_blob, lambda stage: progress(f"In the sandbox: {stage}")
    )
    for _ in range(_MAX_WAITS):
        folder = Path(tempfile.mkdtemp(dir=taken.path.parent))
        report = sandbox.ask_backend(order, folder)
        if report.metadata:
            return report.metadata
        if report.diagnosis or wait is None:
            break
        ended = wait([request_release(farm, Spec.parse(need), target) for need in report.needs])
        if not all(end.state.is_final for end in ended):
            break
        failures = zip(report.needs, ended, strict=True)
        refused = {need: str(end.reason or end.state) for need, end in failures if not end.wheels}
        order = replace(order, refused_requirements=order.refused_requirements | refused)
    if not report.diagnosis:
        raise FarmError(f"Its backend needs {', '.join(report.needs)}", "Run this again once that is built.")
    log = shutil.move(folder / "log", farm.settings.home / "metadata.log")
    raise FarmError(
        f"Its backend can't say its name and version. {report.diagnosis.summary}",
        f"{report.diagnosis.advice} The log is {log}",
    )
