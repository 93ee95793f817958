"""Step 3: asking the queue for a plan's builds. A dry run asks in a transaction that it never commits."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from packaging.version import Version
from sqlalchemy import Connection, Engine

from wheelfarm_common.model.builds import SourceMetadata
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import State
from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.choice import initial_state
from wheelfarm_master.catalogue.private_names import is_private
from wheelfarm_master.catalogue.releases import ensure_release
from wheelfarm_master.catalogue.snapshots import remember_blobs, set_snapshot
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.index.stored_wheels import verify_releases
from wheelfarm_master.index.withdrawals import make_private
from wheelfarm_master.operations.building.own_sources import NamedSource
from wheelfarm_master.operations.building.planned_build import BuildKey, PlannedBuild
from wheelfarm_master.operations.building.read import Reading
from wheelfarm_master.operations.building.wait import Waiting
from wheelfarm_master.operations.examining import Examiner
from wheelfarm_master.operations.requesting import OwnSource, Requests
from wheelfarm_master.own_sources.taking import Taken
from wheelfarm_master.queue.examinations import Accepted, accepted_wheels
from wheelfarm_master.queue.fallback import with_unbuildable_gap
from wheelfarm_master.queue.job_types import Audience
from wheelfarm_master.queue.results import JobResult, results_of
from wheelfarm_master.storage.blobs import BlobStore
from wheelfarm_master.storage.logs import LogStore
from wheelfarm_master.upstream.background import Background
from wheelfarm_master.upstream.wheel_downloads import UpstreamWheels


@frozen
class Submitter:
    database: Engine
    files: BlobStore
    settings: Settings
    reading: Reading
    downloads: UpstreamWheels
    say: Callable[[str], None]

    def submit(self, builds: Sequence[PlannedBuild]) -> list[JobResult]:
        own = [build for build in builds if build.name in self.reading.manifest.own_names]
        others = {build.key: build for build in builds if build.name not in self.reading.manifest.own_names}
        results: dict[BuildKey, JobResult] = {}
        for target, audience in dict.fromkeys((build.target, build.audience) for build in own):
            results |= self._own_sources(target, audience)
        results |= self._accepted(others.values())
        others = {key: build for key, build in others.items() if key not in results}
        self._verify([(key.name, key.version) for key in others])

        # Slaves take jobs in the order of their making. Longest first, no long one is left for last.
        to_build = [build for build in others.values() if build.upstream_wheel is None]
        for build in sorted(to_build, key=lambda build: build.likely_effort, reverse=True):
            results[build.key] = self._release(others.pop(build.key))

        def submit_one(key: BuildKey) -> JobResult:
            return self._release(others[key])

        # Side by side, since a release's wheel may be downloaded in order to examine it.
        results.update(zip(others, Background(submit_one).map(list(others)), strict=True))
        return [self._finished(build, results[build.key]) for build in builds]

    def would_queue(self, builds: Sequence[PlannedBuild]) -> bool:
        preview = replace(self.reading, request=replace(self.reading.request, dry_run=True))
        return not all(job.state.is_final for job in replace(self, reading=preview).submit(builds))

    def remember_origins(self) -> None:
        """Whoever asks for an own project by name later must not get a stranger's dependency with it."""
        origins = self.reading.origins
        self.files.add_all({source.snapshot.sha256: source.archive for source in origins.sources})
        for name in sorted(origins.names):
            with self.database.begin() as connection:
                if make_private(connection, name):
                    self._say_private(name)
                for source in (each for each in origins.sources if each.name == name):
                    remember_blobs(connection, [source.snapshot.sha256])
                    set_snapshot(
                        connection, ensure_release(connection, name, source.version)[1], source.snapshot
                    )

    def _own_sources(self, target: Target, audience: Audience) -> dict[BuildKey, JobResult]:
        """All at once, since each may need another in order to be built or verified."""
        sources = [source for source in self.reading.sources if target.name in source.targets]
        self._verify([(source.name, source.version) for source in sources])
        if not self._is_dry:
            self.files.add_all({source.snapshot.sha256: source.archive for source in sources})
        own = []
        for each in sources:
            recipe = self.reading.application.recipe(self.settings, each.name, str(each.version), target.name)
            own.append(OwnSource(each.name, each.version, each.snapshot, recipe))
        with self.database.connect() as connection:
            public = {source.name: None for source in sources if not is_private(connection, source.name)}
            jobs = self._requests(connection).own_sources(own, target, audience)
            self._commit(connection)
        if audience is not Audience.COMMAND and not self._is_dry:
            for name in public:
                self._say_private(name)
        keys = [BuildKey(source.name, source.version, target.name, audience) for source in sources]
        return dict(zip(keys, jobs, strict=True))

    def _accepted(self, builds: Collection[PlannedBuild]) -> dict[BuildKey, JobResult]:
        """Those whose wheel of upstream's has been examined. Most of an application's releases are such."""
        job_ids = {}
        with self.database.connect() as connection:
            accepted = accepted_wheels(connection, [build.name for build in builds])
            for build in builds:
                earlier = accepted.get((build.name, str(build.version), build.target.name))
                if earlier and _asks_no_more(build, earlier):
                    job_ids[build.key] = earlier.job_id
            return dict(zip(job_ids, results_of(connection, list(job_ids.values())), strict=True))

    def _release(self, build: PlannedBuild) -> JobResult:
        with self.database.connect() as connection:
            requests = replace(self._requests(connection), least_build_number=build.least_build_number)
            result = requests.release(
                build.listing,
                build.version,
                build.target,
                recipe=build.recipe,
                audience=build.audience,
                forced=build.forced,
                pinned=build.pinned,
            )
            self._commit(connection)
        if not self._is_dry:
            examiner = Examiner(self.database, self.files, self.settings)
            result = examiner.examine(result, build.upstream_wheel, self.downloads.files.result)
        return result

    @property
    def _is_dry(self) -> bool:
        return self.reading.request.dry_run

    def _say_private(self, name: str) -> None:
        self.say(f"Note: {name} is now a private name, and takes nothing from upstream.")

    def _verify(self, releases: Collection[tuple[str, Version]]) -> None:
        """A stored wheel that has been damaged is built again, and not reported."""
        if not self._is_dry:
            verify_releases(self.database, self.files, releases)

    def _requests(self, connection: Connection) -> Requests:
        return Requests(connection, self.settings, None if self._is_dry else self.files)

    def _commit(self, connection: Connection) -> None:
        if not self._is_dry:
            connection.commit()

    def _finished(self, build: PlannedBuild, result: JobResult) -> JobResult:
        if build.release:
            result = with_unbuildable_gap(result, build.release, build.target)
        return replace(result, note="dry run") if self._is_dry and result.state is State.QUEUED else result


def _asks_no_more(build: PlannedBuild, earlier: Accepted) -> bool:
    if build.release is None or build.upstream_wheel is None or build.audience is not Audience.EVERYONE:
        return False
    return (
        initial_state(build.release, build.target, build.forced) is State.UPSTREAM
        and build.upstream_wheel.filename == earlier.filename
        and build.recipe.digest == earlier.recipe_digest
        and (earlier.is_pinned or not build.pinned)
    )


@frozen
class BackendAsker:
    """Has a slave ask a project's build backend for its name and version. Nothing is published."""

    database: Engine
    files: BlobStore
    logs: LogStore
    settings: Settings
    waiting: Waiting
    say: Callable[[str], None]

    def ask(self, taken: Taken, name: str, target: Target, others: Sequence[NamedSource]) -> SourceMetadata:
        required = [source for source in others if source.name in taken.declaration.build_requirements]
        archives = {source.snapshot.sha256: source.archive for source in required}
        self.files.add_all(archives | {taken.snapshot.sha256: taken.path})
        own = [OwnSource(source.name, source.version, source.snapshot) for source in required]
        self.waiting.take_turn(lambda: True)
        with self.database.begin() as connection:
            requests = Requests(connection, self.settings, self.files)
            companions = requests.own_sources(own, target, Audience.COMMAND)
            job = requests.metadata(taken.snapshot, name, target, [each.job_id or 0 for each in companions])
        if not job.state.is_final:
            self.say(f"Asking the build backend of {taken.location} for its name and version")
        [result] = self.waiting.wait([job])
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
