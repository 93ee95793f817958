"""What becomes of a job's wheels: they are kept for the command that asked, or published, then or later."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection, select

from wheelfarm_common.model.builds import BuildReport, WheelFile
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.wheels.checks import check_wheel
from wheelfarm_master.catalogue.snapshots import remember_blobs
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.tables import attempts, jobs, projects, releases, wheels
from wheelfarm_master.index.publishing import Build, Candidate, Destination, publish_builds
from wheelfarm_master.queue.attempts import Product, end_all_as_built, hold_running
from wheelfarm_master.queue.claims import Claim
from wheelfarm_master.queue.job_types import Audience, Origin
from wheelfarm_master.queue.jobs import record_filenames
from wheelfarm_master.queue.results import IS_JOBS_WHEEL, IS_KEPT_ON_INDEX
from wheelfarm_master.storage.blobs import BlobStore


@frozen
class Finished:
    """An attempt whose wheels have arrived, and have passed the checks."""

    claim: Claim
    report: BuildReport
    log_size: int
    wheels: Sequence[Candidate]


def record_builds(
    connection: Connection, files: BlobStore, settings: Settings, finished: Sequence[Finished]
) -> bool:
    """End these attempts, and store their wheels. False, with nothing done, unless all are running."""
    is_newest = hold_running(connection, [each.claim for each in finished])
    if len(is_newest) < len(finished):
        return False
    builds = {each.claim.attempt: build for each in finished if (build := _to_publish(each, settings))}
    filenames = dict(
        zip(builds, publish_builds(connection, files, settings, [*builds.values()]), strict=True)
    )
    products = []
    for each in finished:
        published = filenames.get(each.claim.attempt, [])
        unpublished = [] if published else _keep(connection, files, each)
        products.append(Product(each.claim, each.report, each.log_size, published, unpublished))
    end_all_as_built(connection, products)
    for attempt, build in builds.items():
        if not is_newest[attempt]:
            _keep_newest_on_top(connection, files, settings, build.destination)
    return True


def _to_publish(finished: Finished, settings: Settings) -> Build | None:
    job = finished.claim.job
    if job.audience is Audience.COMMAND or job.project_id is None or job.release_id is None:
        return None
    return Build(
        Destination(job.project_id, job.release_id, job.project, settings.target(job.target)),
        finished.wheels,
        finished.claim.attempt,
        from_upstream=job.standing.origin is not Origin.OWN,
        locks_only=job.audience is Audience.LOCKS,
    )


def _keep(connection: Connection, files: BlobStore, finished: Finished) -> list[object]:
    """Store wheels that are not published, and describe them as a row of the wheels table would."""
    if finished.wheels:
        files.add_all({wheel.sha256: wheel.path for wheel in finished.wheels})
        remember_blobs(connection, [wheel.sha256 for wheel in finished.wheels])
    return [
        to_json(file) | {"dependencies": list(candidate.checked.dependencies)}
        for file, candidate in zip(finished.report.wheels, finished.wheels, strict=True)
    ]


def _keep_newest_on_top(
    connection: Connection, files: BlobStore, settings: Settings, place: Destination
) -> None:
    """Installers take the highest build tag, which must be that of the latest request for everyone."""
    newest = select(jobs.c.id).filter_by(release_id=place.release_id, target=place.target.name, newest=True)
    if job_id := connection.scalar(newest):
        offer_wheels(connection, files, settings, job_id)


@frozen
class OfferedBuild:
    filenames: tuple[str, ...]
    published_at: datetime
    from_upstream: bool
    is_imported: bool
    is_damaged: bool


def offered_build(connection: Connection, release_id: int, target: str) -> OfferedBuild | None:
    """The release's wheels with the highest build tag, which are the ones that installers take."""
    query = select(*wheels.c["filename", "published_at", "from_upstream", "attempt_id", "damaged"])
    query = query.join(projects).where(wheels.c.release_id == release_id, wheels.c.target == target)
    query = query.where(IS_KEPT_ON_INDEX, ~wheels.c.locks_only)
    top = query.order_by(wheels.c.build_number.desc()).fetch(1, with_ties=True)
    rows = connection.execute(top).all()
    if not rows:
        return None
    return OfferedBuild(
        tuple(row.filename for row in rows),
        max(row.published_at for row in rows),
        from_upstream=all(row.from_upstream for row in rows),
        is_imported=any(row.attempt_id is None for row in rows),
        is_damaged=any(row.damaged for row in rows),
    )


_BUILT_JOB = (
    select(jobs, projects.c.name.label("project"), releases.c.version.label("release"))
    .outerjoin_from(jobs, projects)
    .outerjoin(releases, releases.c.id == jobs.c.release_id)
    .where(jobs.c.state == "built")
)


def offer_wheels(
    connection: Connection, files: BlobStore, settings: Settings, job_id: int, least_build_number: int = 0
) -> bool:
    """Give a built job's wheels to its audience. False when the store no longer has them.

    Wheels that a later build outranks are published again, under the next build tag.
    """
    job = connection.execute(_BUILT_JOB.where(jobs.c.id == job_id)).first()
    if job is None:
        return True
    if job.audience == Audience.COMMAND:
        return all(files.find(wheel["sha256"]) for wheel in job.unpublished or ())
    published = select(wheels).join_from(jobs, wheels, IS_JOBS_WHEEL).where(jobs.c.id == job_id)
    rows = connection.execute(published.order_by(wheels.c.armv6_copy)).mappings().all()
    top = offered_build(connection, job.release_id, job.target)
    is_on_top = top and any(row["filename"] in top.filenames for row in rows)
    if rows and (is_on_top or not job.newest):
        return True
    stored = [row for row in rows if not row["armv6_copy"]] or job.unpublished
    if not stored:
        return False
    built = select(attempts.c.id).filter_by(job_id=job_id, outcome="built")
    place = Destination(job.project_id, job.release_id, job.project, settings.target(job.target))
    with files.scratch("publish") as folder:
        candidates = []
        for each in stored:
            path, wheel = folder / each["sha256"], from_json(WheelFile, dict(each))
            if not files.copy_to(wheel.sha256, path):
                return False
            try:
                checked = check_wheel(
                    path,
                    filename=wheel.filename,
                    project=job.project,
                    version=job.release,
                    target=place.target,
                )
            except InvalidWheelError:
                return False
            untagged = each.get("untagged_sha256", wheel.sha256)
            candidates.append(
                Candidate(path, wheel.filename, wheel.sha256, checked, wheel.runtime_packages, untagged)
            )
        from_upstream, locks_only = job.origin == Origin.UPSTREAM, job.audience == Audience.LOCKS
        build = Build(
            place, candidates, connection.scalar(built), from_upstream, locks_only, least_build_number
        )
        [filenames] = publish_builds(connection, files, settings, [build])
    record_filenames(connection, job_id, filenames)
    return True
