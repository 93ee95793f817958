"""The pages as an ASGI application: their routes, their headers, and their answers to trouble."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wheelfarm_master.farm import Farm
from wheelfarm_master.index.pacing import Memo
from wheelfarm_master.index.page import APPLICATIONS_PAGE
from wheelfarm_master.index.provenance import BUNDLE_SUFFIX, PUBLIC_KEY_FILE
from wheelfarm_master.storage.s3 import StorageAwayError
from wheelfarm_master.web.background_tasks import DATABASE_OUTAGES, with_retries
from wheelfarm_master.web.pages import build_views, farm_views, piwheels_api, project_views, provenance_views
from wheelfarm_master.web.pages.metrics import metrics
from wheelfarm_master.web.pages.request_context import STATIC_FOLDER, RequestContext

View = Callable[[RequestContext], Response]

_THREADS = 6
"""Fewer than the database's pool has connections, so that pages never starve the index."""

_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}
_STATIC_FILES = {path.name: path for path in STATIC_FOLDER.iterdir()}


def _static(context: RequestContext) -> Response:
    path = _STATIC_FILES.get(context.request.path_params["name"])
    if path is None:
        raise HTTPException(404)
    # Pages link to a file with its version. A script that imports another can't, so that one is not kept.
    is_versioned = "v" in context.request.query_params
    return FileResponse(path, headers={"cache-control": "max-age=604800" if is_versioned else "no-cache"})


_VIEWS: dict[str, View] = {
    "/": farm_views.home,
    "/search": farm_views.search,
    "/farm/": farm_views.overview,
    "/farm": lambda context: RedirectResponse(f"{context.root}/farm/", 301),
    "/project/{name}/": project_views.project_page,
    "/project/{name}": project_views.project_page,
    "/project/{name}/json": piwheels_api.project_json,
    "/project/{name}/json/": piwheels_api.project_json,
    "/project/{name}/badge.svg": project_views.badge,
    "/project/{name}/sbom/{sha256}.json": project_views.sbom,
    "/project/{name}/{version}/": project_views.project_page,
    "/project/{name}/{version}": project_views.project_page,
    f"/files/{{sha256}}/{{filename}}{BUNDLE_SUFFIX}": provenance_views.bundle,
    f"/{PUBLIC_KEY_FILE}": provenance_views.key,
    "/packages.json": piwheels_api.packages_json,
    "/build/{job}/": build_views.build_page,
    "/build/{job}": lambda context: RedirectResponse(f"{context.root}/build/{context.number('job')}/", 301),
    "/build/{job}/live": build_views.live,
    "/build/{job}/log/{attempt}.txt": build_views.log_file,
    "/metrics": metrics,
    "/static/{name}": _static,
    f"/{{target}}/{APPLICATIONS_PAGE}/": project_views.applications,
}


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await app(scope, receive, send_guarded)

    return guarded


def pages_app(farm: Farm) -> ASGIApp:
    threads = ThreadPoolExecutor(_THREADS, "pages")
    memo = Memo()

    def endpoint(view: View) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            loop, context = asyncio.get_running_loop(), RequestContext(farm, request, memo)
            try:
                return await with_retries(lambda: loop.run_in_executor(threads, view, context), timeout=0)
            except DATABASE_OUTAGES:
                detail = "The farm's database is away. Try again shortly."
                raise HTTPException(503, detail, {"retry-after": "2"}) from None
            except StorageAwayError:
                detail = "The farm's storage is away. Try again shortly."
                raise HTTPException(503, detail, {"retry-after": "2"}) from None

        return respond

    async def explain(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        title = HTTPStatus(error.status_code).phrase
        page = RequestContext(farm, request, memo).page(
            "error.html", error.status_code, title=title, detail=error.detail
        )
        page.headers.update(error.headers or {})
        return page

    routes = [Route(path, endpoint(view), methods=["GET"]) for path, view in _VIEWS.items()]
    app = Starlette(routes=routes, exception_handlers={HTTPException: explain})
    # Starlette would build those redirects from the Host header, and without a proxy's prefix.
    app.router.redirect_slashes = False
    return _with_headers(GZipMiddleware(app, compresslevel=4))
