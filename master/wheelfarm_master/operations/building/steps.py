"""The five steps in their order. This is the entry point of `build`, `add` and `try`."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from sqlalchemy import Engine

from wheelfarm_common.model.states import State
from wheelfarm_common.model.targets import Target
from wheelfarm_master.db.history import record_action
from wheelfarm_master.farm import Farm
from wheelfarm_master.manifests.locations import without_secrets
from wheelfarm_master.operations.building.deliver import BuildOutcome, Deliverer
from wheelfarm_master.operations.building.lookups import Lookups
from wheelfarm_master.operations.building.own_sources import SourceReader
from wheelfarm_master.operations.building.plan import make_plan
from wheelfarm_master.operations.building.planned_build import BuildKey
from wheelfarm_master.operations.building.read import BuildRequest, ReadFiles, Reading, read_sources
from wheelfarm_master.operations.building.submit import BackendAsker, Submitter
from wheelfarm_master.operations.building.testing import run_tests
from wheelfarm_master.operations.building.wait import Waiting
from wheelfarm_master.operations.building.wheelhouse import folder_of
from wheelfarm_master.own_sources.linked_files import take_linked_files
from wheelfarm_master.queue.results import JobResult


class Progress(Protocol):
    def say(self, line: str) -> None: ...

    def has_read(self, reading: Reading) -> None: ...

    def has_looked_up(self, count: int) -> None:
        """Any thread may call it."""


def run_steps(
    farm: Farm, files: ReadFiles, waiting: Waiting, progress: Progress, *, waits: bool
) -> BuildOutcome:
    """Unless it `waits`, the command waits only for an own source's name and version."""
    request, database, store, settings = files.request, farm.database, farm.files, farm.settings
    with store.scratch("request") as scratch:
        left_out = [settings.home, settings.cache, *_outputs(request, files.draft.targets)]
        asker = BackendAsker(database, store, farm.logs, settings, waiting, progress.say)
        reader = SourceReader(database, store, scratch, left_out, asker.ask, progress.say)
        take_linked_files(files.draft, database, settings)
        reading = read_sources(files, reader, list(settings.targets.values()))
        progress.has_read(reading)

        lookups = Lookups(database, store, settings, reading, scratch, progress.has_looked_up)
        submitter = Submitter(database, store, settings, reading, lookups.downloads, progress.say)
        if not request.dry_run:
            _record(database, request)
            submitter.remember_origins()
        for target in reading.manifest.targets:
            lookups.read_ahead(target)

        results: dict[BuildKey, JobResult] = {}
        waits, has_waited = waits and not request.dry_run, False
        plan = make_plan(settings, reading, lookups, results)
        while builds := plan.next_builds(results):
            if waits:
                waiting.take_turn(functools.partial(submitter.would_queue, builds))
            jobs = submitter.submit(builds)
            if waits:
                has_waited |= not all(job.state.is_final for job in jobs)
                jobs = waiting.wait(jobs)
            results.update(zip([build.key for build in builds], jobs, strict=True))
            # The plan knew all about a wheel of upstream's that has no warning.
            if any(job.state is not State.UPSTREAM or job.warnings for job in jobs):
                plan = make_plan(settings, reading, lookups, results)

        if request.test and not request.dry_run:
            plan = run_tests(database, plan, results, waiting)
        deliverer = Deliverer(database, store, settings, lookups.downloads, reading, has_waited)
        return deliverer.deliver(plan, results)


def _outputs(request: BuildRequest, targets: Sequence[Target]) -> Iterator[Path]:
    """Only the wheels in the folder of --out, since its other files may be part of a source."""
    if request.lock:
        yield request.lock
    if request.out:
        for target in targets:
            yield from folder_of(target, request.out, targets).glob("*.whl")


def _record(database: Engine, request: BuildRequest) -> None:
    subject = " ".join([*map(without_secrets, request.specs), *(f"-r {file}" for file in request.files)])
    flags = [f"--target {name}" for name in request.targets]
    flags += ["--force"] * request.force + ["--with-deps"] * request.with_deps + ["--test"] * request.test
    with database.begin() as connection:
        record_action(connection, request.command, subject, " ".join(flags) or None)
