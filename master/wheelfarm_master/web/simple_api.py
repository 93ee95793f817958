"""The simple API's pages over HTTP, with upstream's part no older than one poll interval."""

import asyncio
import contextlib
import functools
import itertools
import math
import time
from collections.abc import Callable

from sqlalchemy import Engine
from starlette.responses import PlainTextResponse, RedirectResponse, Response

from wheelfarm_common.model.text import without_credentials
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.index import reading
from wheelfarm_master.index.export import Mount
from wheelfarm_master.index.pacing import Pace
from wheelfarm_master.index.page import page_of
from wheelfarm_master.index.render import render_project, render_root
from wheelfarm_master.index.revisions import Revisions
from wheelfarm_master.upstream.errors import UnknownProjectError
from wheelfarm_master.web.background_tasks import (
    DATABASE_OUTAGES,
    OUTAGE_WAIT_SECONDS,
    BackgroundTasks,
    with_retries,
)
from wheelfarm_master.web.negotiation import MEDIA_TYPES, accepts_gzip, already_has, choose_media_type
from wheelfarm_master.web.on_request import BuildOnRequest
from wheelfarm_master.web.page_cache import PAGE_HEADERS, REVALIDATE, PageCache, Rendered, Variant

_WAIT_SECONDS = 5.0
_WAIT_SECONDS_WHILE_FAILING = 0.5
_REFRESH_SECONDS = 30
_LONGEST_RETRY_SECONDS = 10.0


class UpstreamRefresher:
    def __init__(self, settings: Settings, refresh_project: Callable[..., object]) -> None:
        self._refresh_project = refresh_project
        # Pages that leave upstream's files out are never stale.
        self._interval = settings.poll_interval if settings.merge_upstream else math.inf
        self._tasks = BackgroundTasks(settings.poll_concurrency, min(self._interval, _LONGEST_RETRY_SECONDS))
        self._is_failing = False

    async def refresh_if_stale(self, name: str, age: float) -> bool:
        """Ask upstream if it is time to, wait a little, and say whether the farm now knows better."""
        if age <= self._interval:
            return False
        failure = f"The page of {name} is served from what the farm knows"
        task = self._tasks.start(name, functools.partial(self._refresh, name), failure)
        if task is None:
            return False
        wait = _WAIT_SECONDS_WHILE_FAILING if self._is_failing else _WAIT_SECONDS
        if not task.succeeded.done() and (remaining := task.started_at + wait - time.monotonic()) > 0:
            await asyncio.wait([task.succeeded], timeout=remaining)
            # An installer asks for many pages in turn, and only the first should pay for an outage.
            self._is_failing = not (task.succeeded.done() and task.succeeded.result())
        return task.succeeded.done() and task.succeeded.result()

    def _refresh(self, name: str) -> None:
        with contextlib.suppress(UnknownProjectError):
            self._refresh_project(name, max_age=self._interval, timeout=_REFRESH_SECONDS)
        self._is_failing = False


class SimpleIndex:
    def __init__(
        self,
        database: Engine,
        settings: Settings,
        revisions: Revisions,
        refresher: UpstreamRefresher,
        on_request: BuildOnRequest,
    ) -> None:
        self._database = database
        self._settings = settings
        self._revisions = revisions
        self._cache = PageCache()
        self._refresher = refresher
        self._on_request = on_request
        self._root_paces: dict[Variant, Pace] = {}
        self._root_revisions = map(str, itertools.count())
        self._root_revision: dict[Variant, str] = {}

    async def respond(self, request: dict[str, str], mount: Mount, project: str) -> Response:
        """The page of a project by its normalised name, or the root page when that is empty."""
        media_type = choose_media_type(request.get("accept", ""))
        if media_type is None:
            return PlainTextResponse(f"This index offers {', '.join(MEDIA_TYPES)}.\n", 406, PAGE_HEADERS)
        variant = Variant(mount, project, media_type, accepts_gzip(request.get("accept-encoding", "")))
        held = self._cache.latest(variant)
        look_up = self._project_page if project else self._root_page
        try:
            page = await with_retries(lambda: look_up(variant), 0 if held else OUTAGE_WAIT_SECONDS)
        except DATABASE_OUTAGES:
            if held is None:
                raise
            page = held.page
        if page is None:
            return self._not_listed(project)
        is_held = "if-none-match" in request and already_has(request["if-none-match"], page.etag)
        return page.not_modified if is_held else page.whole

    def _not_listed(self, project: str) -> Response:
        settings = self._settings
        if not settings.merge_upstream:
            return PlainTextResponse(f"The farm has no wheels of {project}.\n", 404, REVALIDATE)
        return RedirectResponse(f"{without_credentials(settings.upstream)}{project}/", 302, REVALIDATE)

    async def _project_page(self, variant: Variant) -> Rendered | None:
        revision = await self._revisions.of(variant.project)
        if revision is None or variant.mount.target.name not in revision.watched_targets:
            self._on_request.consider(variant.project, variant.mount.target.name)
        if revision and await self._refresher.refresh_if_stale(variant.project, revision.upstream_age):
            revision = await self._revisions.of(variant.project)
        if revision is None:
            return None
        return await self._cache.get(
            variant, revision.digest, functools.partial(self._render_project, variant)
        )

    def _render_project(self, variant: Variant) -> bytes | None:
        mount, settings = variant.mount, self._settings
        with reading.snapshot(self._database) as connection:
            project = reading.read_project(
                connection,
                variant.project,
                target=mount.target.name,
                merge=settings.merge_upstream,
                keep_deleted=settings.keep_deleted,
            )
        if project is None or (page := page_of(project, mount.target)) is None:
            return None
        return render_project(page, MEDIA_TYPES[variant.media_type], mount.site_root)

    async def _root_page(self, variant: Variant) -> Rendered | None:
        pace = self._root_paces.setdefault(variant, Pace())
        if pace.is_due:
            self._root_revision[variant] = next(self._root_revisions)

        def render() -> bytes:
            with pace.working(), self._database.connect() as connection:
                names = reading.listed_names(
                    connection, variant.mount.target.name, self._settings.keep_deleted
                )
                return render_root(names, MEDIA_TYPES[variant.media_type])

        return await self._cache.get(variant, self._root_revision[variant], render)
