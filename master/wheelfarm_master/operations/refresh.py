"""Bringing one project up to date with upstream now, in order to watch it or to queue one of its releases."""

from collections.abc import Sequence

from packaging.utils import canonicalize_name
from sqlalchemy import Engine

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.choice import choose_release, is_pin
from wheelfarm_master.catalogue.crawling import ask_upstream, look_up
from wheelfarm_master.catalogue.listings import RecordedProject, recorded_project
from wheelfarm_master.catalogue.private_names import is_private
from wheelfarm_master.catalogue.recording import record_pages
from wheelfarm_master.catalogue.releases import follow_all_releases
from wheelfarm_master.catalogue.watching import add_watched_targets
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.index.reading import as_served
from wheelfarm_master.operations.requesting import Requests, no_match
from wheelfarm_master.queue.following import jobs_from_record, queue_changes
from wheelfarm_master.queue.index_changes import count_just_queued
from wheelfarm_master.queue.job_types import Priority
from wheelfarm_master.queue.jobs import add_jobs, promote_jobs
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.storage.blobs import BlobStore
from wheelfarm_master.upstream.client import shared_client
from wheelfarm_master.upstream.errors import UnknownProjectError, UpstreamError
from wheelfarm_master.upstream.fetching import PAGE_TIMEOUT, fetch_listing


def refresh_project(
    database: Engine, settings: Settings, name: str, *, max_age: float = 0, timeout: float = PAGE_TIMEOUT
) -> RecordedProject:
    """Fetch and record a project, unless upstream has confirmed it in the last `max_age` seconds.

    Raises UnknownProjectError or UpstreamError. Any number of threads and processes may call it at once.
    """
    name = canonicalize_name(name)
    client = shared_client(settings.upstream)
    with database.connect() as connection:
        [known] = look_up(connection, client, [name])
    if not max_age or not known.polled_at or (known.asked_at - known.polled_at).total_seconds() >= max_age:
        try:
            fetched = ask_upstream(database, client, known, timeout)
        except UpstreamError:
            with database.connect() as connection:
                if not is_private(connection, name):
                    raise
        else:
            with database.begin() as connection:
                queue_changes(connection, settings, record_pages(connection, client.url, [fetched]))
                is_missing = fetched.is_missing and not is_private(connection, name)
            if is_missing:
                raise UnknownProjectError(name)
    with database.connect() as connection:
        return recorded_project(connection, name)


def preview_project(
    database: Engine, settings: Settings, name: str, timeout: float = PAGE_TIMEOUT
) -> RecordedProject | None:
    """For a dry run: the listing alone, since recording it may queue a watched project's releases."""
    with database.connect() as connection:
        if is_private(connection, name):
            return recorded_project(connection, name)
    listing = fetch_listing(settings.upstream, name, timeout)
    return RecordedProject(0, listing, {}) if listing else None


def watch_project(
    database: Engine,
    settings: Settings,
    name: str,
    targets: Sequence[str],
    *,
    older: bool = False,
    dry_run: bool = False,
) -> int:
    """Follow a project on these targets too, and count the builds that it queues."""
    client = shared_client(settings.upstream)
    with database.connect() as connection:
        known = look_up(connection, client, [name])[0]
    fetched = ask_upstream(database, client, known, PAGE_TIMEOUT)
    with database.begin() as connection:
        # The page is recorded first, so that what is on it already does not count as a later release.
        queue_changes(connection, settings, record_pages(connection, client.url, [fetched]))
        project_id = recorded_project(connection, name).id
        if is_private(connection, name):
            raise FarmError(
                f"{name} is private, so it has no releases upstream to follow",
                f"To trust upstream's {name}, run `wheelfarm public {name}`.",
            )
        add_watched_targets(connection, name, targets)
        if older:
            follow_all_releases(connection, project_id)
        jobs = jobs_from_record(connection, settings, [project_id])
        promote_jobs(connection, jobs)
        add_jobs(connection, jobs)
        queued = count_just_queued(connection, project_id)
        if dry_run:
            connection.rollback()
    return queued


def request_release(
    database: Engine,
    files: BlobStore,
    settings: Settings,
    spec: Spec,
    target: Target,
    *,
    forced: bool = False,
    priority: Priority = Priority.OPERATOR,
) -> JobResult:
    """Queue the release that a spec means, or report the result that it already has."""
    try:
        project = refresh_project(database, settings, spec.name)
    except UnknownProjectError:
        return no_match(spec, None, target)
    with database.connect() as connection:
        [listing] = as_served(connection, [project.listing])
    release = choose_release(listing, spec.specifier, target)
    if release is None:
        return no_match(spec, listing, target)
    pinned = is_pin(spec.specifier)
    with database.begin() as connection:
        requests = Requests(connection, settings, files, priority)
        return requests.release(listing, release.version, target, forced=forced, pinned=pinned)
