"""The five steps in their order. This is the entry point of `build`, `add` and `try`."""

import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from packaging.utils import NormalizedName

from wheelfarm_common.model.builds import SourceMetadata
from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.listings import RecordedProject
from wheelfarm_master.db.history import record_action
from wheelfarm_master.farm import Farm
from wheelfarm_master.manifests.locations import without_secrets
from wheelfarm_master.operations.building.deliver import BuildOutcome, deliver
from wheelfarm_master.operations.building.offers import Lookups, ReleaseKey
from wheelfarm_master.operations.building.own_sources import NamedSource, SourceReader
from wheelfarm_master.operations.building.plan import make_plan
from wheelfarm_master.operations.building.read import BuildRequest, ReadFiles, Reading, read_sources
from wheelfarm_master.operations.building.submit import ask_backend, preview, publish_sources, submit
from wheelfarm_master.operations.building.wait import Wait
from wheelfarm_master.operations.refresh import preview_project, refresh_project
from wheelfarm_master.own_sources.taking import Taken
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.upstream.wheel_downloads import UpstreamWheels


class Progress(Protocol):
    def say(self, line: str) -> None: ...

    def has_read(self, reading: Reading) -> None: ...

    def has_looked_up(self, count: int) -> None:
        """Any thread may call it."""


def run_steps(farm: Farm, files: ReadFiles, wait: Wait, progress: Progress) -> BuildOutcome:
    request = files.request
    with tempfile.TemporaryDirectory(
        dir=farm.files.spool, prefix="fleet-", ignore_cleanup_errors=True
    ) as scratch:
        reading = read_sources(files, _source_reader(farm, request, Path(scratch), wait, progress))
        progress.has_read(reading)
        lookups = _lookups(farm, reading, Path(scratch), progress)
        if not request.dry_run:
            _record(farm, request)
            _publish(farm, reading.sources, progress)
        results: dict[ReleaseKey, JobResult] = {}
        plan = make_plan(reading, lookups, results)
        while builds := plan.next_builds(results):
            if request.dry_run:
                jobs = [preview(farm, build, reading.sources) for build in builds]
            else:
                jobs = wait(submit(farm, builds, lookups.downloads))
            results.update(zip([build.key for build in builds], jobs, strict=True))
            if request.with_deps:
                plan = make_plan(reading, lookups, results)
        return deliver(reading, plan, results, lookups, farm.files)


def _source_reader(
    farm: Farm, request: BuildRequest, scratch: Path, wait: Wait, progress: Progress
) -> SourceReader:
    def ask(taken: Taken, name: str, target: Target, others: Sequence[NamedSource]) -> SourceMetadata:
        if not request.dry_run:
            _publish(farm, others, progress)
        return ask_backend(farm, taken, name, target, None if request.dry_run else wait, progress.say)

    left_out = [farm.settings.home, farm.settings.cache, *filter(None, (request.out, request.lock))]
    return SourceReader(farm.database, farm.files, scratch, left_out, ask, progress.say)


def _publish(farm: Farm, sources: Sequence[NamedSource], progress: Progress) -> None:
    for name in publish_sources(farm, sources):
        progress.say(f"Note: {name} is now a private name, and takes nothing from upstream.")


def _lookups(farm: Farm, reading: Reading, scratch: Path, progress: Progress) -> Lookups:
    counter = itertools.count(1)

    def fetch(name: NormalizedName) -> RecordedProject | None:
        try:
            return preview_project(farm, name) if reading.request.dry_run else refresh_project(farm, name)
        finally:
            progress.has_looked_up(next(counter))

    downloads = UpstreamWheels(farm.settings.upstream, scratch)
    return Lookups(farm.database, fetch, downloads, reading.sources, farm.settings.keep_deleted)


def _record(farm: Farm, request: BuildRequest) -> None:
    subject = " ".join([*map(without_secrets, request.specs), *(f"-r {file}" for file in request.files)])
    flags = [f"--target {name}" for name in request.targets]
    flags += ["--force"] * request.force + ["--with-deps"] * request.with_deps
    with farm.database.begin() as connection:
        record_action(connection, request.command, subject, " ".join(flags) or None)
