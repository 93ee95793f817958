"""The five steps in their order. This is the entry point of `build`, `add` and `try`."""

import itertools
from pathlib import Path
from typing import Protocol

from packaging.utils import NormalizedName

from wheelfarm_master.catalogue.listings import RecordedProject
from wheelfarm_master.db.history import record_action
from wheelfarm_master.farm import Farm
from wheelfarm_master.manifests.locations import without_secrets
from wheelfarm_master.operations.building.deliver import BuildOutcome, deliver
from wheelfarm_master.operations.building.offers import Lookups, ReleaseKey
from wheelfarm_master.operations.building.own_sources import SourceReader
from wheelfarm_master.operations.building.plan import make_plan
from wheelfarm_master.operations.building.read import BuildRequest, ReadFiles, Reading, read_sources
from wheelfarm_master.operations.building.submit import BackendAsker, Submitter
from wheelfarm_master.operations.building.wait import Wait
from wheelfarm_master.operations.refresh import preview_project, refresh_project
from wheelfarm_master.queue.job_types import Audience
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.upstream.wheel_downloads import UpstreamWheels


class Progress(Protocol):
    def say(self, line: str) -> None: ...

    def has_read(self, reading: Reading) -> None: ...

    def has_looked_up(self, count: int) -> None:
        """Any thread may call it."""


def run_steps(farm: Farm, files: ReadFiles, wait: Wait, progress: Progress, *, waits: bool) -> BuildOutcome:
    """Unless it `waits`, the command waits only for an own source's name and version."""
    request, database, settings = files.request, farm.database, farm.settings
    with farm.files.scratch("request") as scratch:
        left_out = [settings.home, settings.cache, *filter(None, (request.out, request.lock))]
        asker = BackendAsker(database, farm.files, farm.logs, settings, wait, progress.say)
        reading = read_sources(
            files, SourceReader(database, farm.files, scratch, left_out, asker.ask, progress.say)
        )
        progress.has_read(reading)
        lookups = _lookups(farm, reading, scratch, progress)
        audience = Audience.COMMAND if request.is_trial else Audience.EVERYONE
        download = lookups.downloads.files.result
        submitter = Submitter(
            database, farm.files, settings, download, reading.sources, audience, request.dry_run, progress.say
        )
        if not request.dry_run:
            _record(farm, request)
        results: dict[ReleaseKey, JobResult] = {}
        plan = make_plan(reading, lookups, results)
        while builds := plan.next_builds(results):
            jobs = submitter.submit(builds)
            if waits and not request.dry_run:
                jobs = wait(jobs)
            results.update(zip([build.key for build in builds], jobs, strict=True))
            if request.with_deps:
                plan = make_plan(reading, lookups, results)
        return deliver(reading, plan, results, lookups, farm.files)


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
