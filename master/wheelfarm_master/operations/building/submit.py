"""Step 3: asking the queue for a plan's builds. A dry run asks in a transaction that it never commits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import Connection, Engine

from wheelfarm_common.model.builds import SourceMetadata
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.states import State
from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.private_names import is_private
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.index.stored_wheels import verify_project
from wheelfarm_master.operations.building.offers import ReleaseKey
from wheelfarm_master.operations.building.own_sources import NamedSource
from wheelfarm_master.operations.building.plan import PlannedBuild
from wheelfarm_master.operations.building.wait import Wait
from wheelfarm_master.operations.examining import Examiner
from wheelfarm_master.operations.requesting import OwnSource, Requests
from wheelfarm_master.own_sources.taking import Taken
from wheelfarm_master.queue.fallback import with_unbuildable_gap
from wheelfarm_master.queue.job_types import Audience
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.storage.blobs import BlobStore
from wheelfarm_master.storage.logs import LogStore
from wheelfarm_master.upstream.background import Background
from wheelfarm_master.upstream.listing import ListedFile, Listing


@dataclass(frozen=True)
class Submitter:
    database: Engine
    files: BlobStore
    settings: Settings
    download: Callable[[ListedFile], Path]
    sources: Sequence[NamedSource]
    own_audience: Audience
    dry_run: bool
    say: Callable[[str], None]

    def submit(self, builds: Sequence[PlannedBuild]) -> list[JobResult]:
        sources = {(source.name, source.version): source for source in self.sources}
        by_name = {build.key: build for build in builds if build.key[:2] not in sources}
        results: dict[ReleaseKey, JobResult] = {}
        for target in {build.target.name: build.target for build in builds}.values():
            own = [build.key for build in builds if build.target == target and build.key not in by_name]
            results.update(zip(own, self._own([sources[key[:2]] for key in own], target), strict=True))

        def submit_one(key: ReleaseKey) -> JobResult:
            return self._release(by_name[key])

        # Side by side, since a release's wheel may be downloaded in order to examine it.
        submitted = Background(submit_one).map(list(by_name))
        results.update(zip(by_name, submitted, strict=True))
        return [self._marked(results[build.key]) for build in builds]

    def _own(self, sources: Sequence[NamedSource], target: Target) -> list[JobResult]:
        for source in sources:
            self._verify(source.name, str(source.version))
            if not self.dry_run:
                self.files.add(source.archive, source.snapshot.sha256)
        with self.database.connect() as connection:
            public = [source.name for source in sources if not is_private(connection, source.name)]
            results = self._requests(connection).own_sources(_as_own(sources), target, self.own_audience)
            self._commit(connection)
        if self.own_audience is not Audience.COMMAND and not self.dry_run:
            for name in public:
                self.say(f"Note: {name} is now a private name, and takes nothing from upstream.")
        return results

    def _release(self, build: PlannedBuild) -> JobResult:
        self._verify(build.name, str(build.version))
        listing = build.project.listing if build.project else Listing(build.name)
        with self.database.connect() as connection:
            result = self._requests(connection).release(
                listing, build.version, build.target, forced=build.forced, pinned=build.pinned
            )
            self._commit(connection)
        if not self.dry_run:
            examiner = Examiner(self.database, self.files, self.settings)
            result = examiner.examine(result, build.upstream_wheel, self.download)
        return with_unbuildable_gap(result, build.release, build.target) if build.release else result

    def _verify(self, name: str, version: str) -> None:
        """A stored wheel that has been damaged is built again, and not reported."""
        if not self.dry_run:
            verify_project(self.database, self.files, name, version)

    def _requests(self, connection: Connection) -> Requests:
        return Requests(connection, self.settings, None if self.dry_run else self.files)

    def _commit(self, connection: Connection) -> None:
        if not self.dry_run:
            connection.commit()

    def _marked(self, result: JobResult) -> JobResult:
        return replace(result, note="dry run") if self.dry_run and result.state is State.QUEUED else result


def _as_own(sources: Sequence[NamedSource]) -> list[OwnSource]:
    return [OwnSource(source.name, source.version, source.snapshot) for source in sources]


@dataclass(frozen=True)
class BackendAsker:
    """Has a slave ask a project's build backend for its name and version. Nothing is published."""

    database: Engine
    files: BlobStore
    logs: LogStore
    settings: Settings
    wait: Wait
    say: Callable[[str], None]

    def ask(self, taken: Taken, name: str, target: Target, others: Sequence[NamedSource]) -> SourceMetadata:
        required = [source for source in others if source.name in taken.declaration.build_requirements]
        archives = {source.snapshot.sha256: source.archive for source in required}
        self.files.add_all(archives | {taken.snapshot.sha256: taken.path})
        with self.database.begin() as connection:
            requests = Requests(connection, self.settings, self.files)
            companions = requests.own_sources(_as_own(required), target, Audience.COMMAND)
            job = requests.metadata(taken.snapshot, name, target, [each.job_id or 0 for each in companions])
        if not job.state.is_final:
            self.say(f"Asking the build backend of {taken.location} for its name and version")
        [result] = self.wait([job])
        if result.metadata:
            return result.metadata
        if result.diagnosis is None or result.attempt is None:
            raise FarmError(f"Its backend was not asked: {result.note}", "Run this again.")
        log = self.settings.home / "metadata.log"
        log.write_bytes(self.logs.log(result.attempt).read())
        raise FarmError(
            f"Its backend can't say its name and version. {result.diagnosis.summary}",
            f"{result.diagnosis.advice} The log is {log}",
        )
