"""The site as an ASGI application: the index's routes, and the pages for people behind them."""

import asyncio
import contextlib
import functools
import re
from collections.abc import Iterator
from urllib.parse import parse_qs, quote

from packaging.utils import canonicalize_name
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from wheelfarm_common.model.specs import MAX_NAME_LENGTH
from wheelfarm_master.db.async_connection import ping
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.export import Mount, mounts_of
from wheelfarm_master.index.revisions import Revisions
from wheelfarm_master.operations.refresh import refresh_project, watch_project
from wheelfarm_master.web.authentication import RequireToken
from wheelfarm_master.web.background_tasks import DATABASE_AWAY, DATABASE_OUTAGES, with_retries
from wheelfarm_master.web.downloads.counts import DownloadCounter
from wheelfarm_master.web.on_request import BuildOnRequest
from wheelfarm_master.web.pages.routes import pages_app
from wheelfarm_master.web.simple_api import SimpleIndex, UpstreamRefresher
from wheelfarm_master.web.uploads import Uploads
from wheelfarm_master.web.wheel_files import Files

_SIMPLE = re.compile(r"/(?P<mount>(?:(?!project/)[^/]+/)??simple)(?P<rest>/.*)?", re.DOTALL)
_PROJECT = re.compile(rf"/(?P<name>[A-Za-z0-9](?:[\w.-]{{0,{MAX_NAME_LENGTH - 2}}}[A-Za-z0-9])?)/?", re.ASCII)
_FILE = re.compile(r"/files/(?P<sha256>[0-9a-f]{64})/(?P<name>[\w.!+-]{1,255})(?<!\.json)", re.ASCII)
_UNCACHED = {"cache-control": "no-store"}


@contextlib.contextmanager
def open_site(farm: Farm) -> Iterator[ASGIApp]:
    with DownloadCounter(farm.database) as counter, contextlib.closing(Revisions(farm.database)) as revisions:
        site = _Site(farm, counter, revisions)
        yield Uploads(RequireToken(site, farm.database) if farm.settings.require_token else site, farm)


class _Site:
    """The web process's entry point, which gives each part what it needs of the farm."""

    def __init__(self, farm: Farm, counter: DownloadCounter, revisions: Revisions) -> None:
        database, settings = farm.database, farm.settings
        refresher = UpstreamRefresher(settings, functools.partial(refresh_project, database, settings))
        on_request = BuildOnRequest(database, settings, functools.partial(watch_project, database, settings))
        self._database = database
        self._targets = list(settings.targets)
        self._counter = counter
        self._mounts = {mount.path: mount for mount in mounts_of(settings)}
        self._index = SimpleIndex(database, settings, revisions, refresher, on_request)
        self._files = Files(database, farm.files, settings.keep_deleted, counter.count)
        self._pages = pages_app(farm)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            responder = await self._route(scope)
        except DATABASE_OUTAGES:
            responder = DATABASE_AWAY
        await responder(scope, receive, send)

    async def _route(self, scope: Scope) -> ASGIApp:
        path = scope["path"]
        simple, file = _SIMPLE.fullmatch(path), _FILE.fullmatch(path)
        if not (simple or file or path == "/healthz"):
            return self._pages
        if scope["method"] not in ("GET", "HEAD"):
            return PlainTextResponse("The index is read-only.\n", 405, {"allow": "GET, HEAD"})
        if file:
            return await self._files.respond(scope["method"], _headers(scope), file["sha256"], file["name"])
        if not simple:
            await with_retries(lambda: asyncio.to_thread(ping, self._database), timeout=0)
            return PlainTextResponse("ok\n", headers=_UNCACHED)
        if simple["mount"] not in self._mounts:
            targets = ", ".join(self._targets)
            return PlainTextResponse(f"The farm has no such target. It has {targets}.\n", 404)
        return await self._simple(scope, self._mounts[simple["mount"]], simple["rest"] or "")

    async def _simple(self, scope: Scope, mount: Mount, rest: str) -> Response:
        query = scope["query_string"].decode("latin-1")
        if not rest:
            return _moved("simple/", query)
        name = ""
        if rest != "/":
            if not (project := _PROJECT.fullmatch(rest)):
                return PlainTextResponse("That is not a project's name.\n", 404)
            name = canonicalize_name(project["name"])
            if rest != f"/{name}/":
                return _moved(f"../{name}/" if rest.endswith("/") else f"{name}/", query)
            if scope["method"] == "GET":
                self._counter.count_lookup(name)
        request = _headers(scope)
        if query and (formats := parse_qs(query).get("format")):
            # A browser can't set Accept, so this stands in for it. A + that was typed arrives as a space.
            request["accept"] = formats[0].replace(" ", "+")
        return await self._index.respond(request, mount, name)


def _headers(scope: Scope) -> dict[str, str]:
    """A request's headers by their lower-case names. A header that is repeated is one list."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


def _moved(location: str, query: str) -> Response:
    """A relative redirect, which is right under any host name and path prefix."""
    return RedirectResponse(f"{location}?{quote(query, safe='%&=+/')}" if query else location, 301)
