"""A project's page, and its badge."""

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from wheelfarm_common.model.states import State
from wheelfarm_master.reports.projects import Coverage, ReleaseReport, coverage_of, project_grid, releases_of
from wheelfarm_master.reports.search import MAX_QUERY_LENGTH, search_projects
from wheelfarm_master.web.pages.install_lines import describe_target, pip_line
from wheelfarm_master.web.pages.piwheels_api import upstream_page
from wheelfarm_master.web.pages.request_context import RequestContext

_GREEN, _RED, _BLUE, _GREY = "#1a7f45", "#c4320a", "#1f63c6", "#6b6670"
_BADGE_CHARACTER_WIDTH = 6.6


def project_page(context: RequestContext) -> Response:
    settings, page = context.farm.settings, context.number("page") or 1
    asked = context.request.path_params["name"]
    with context.farm.database.connect() as connection:
        project = context.project(connection)
        if project is None:
            hits = search_projects(connection, asked, thorough=False)
            return context.page(
                "search.html", 404, query=asked[:MAX_QUERY_LENGTH], hits=hits, is_missing=True
            )
        path = f"/project/{project.name}/"
        if context.request.scope["path"] != path:
            return RedirectResponse(context.root + path + (f"?page={page}" if page > 1 else ""), 301)
        grid = project_grid(connection, project, settings.default_target, page)
    if page > grid.pages:
        raise HTTPException(404, "This project has no such page of releases.")
    return context.page(
        "project.html",
        project=project,
        grid=grid,
        page=page,
        systems={name: describe_target(target) for name, target in settings.targets.items()},
        pip_lines={
            target: pip_line(
                context.url,
                target,
                f"{project.name}=={offer.release.version}",
                merged=settings.merge_upstream,
            )
            for target, offer in grid.offers.items()
        },
        upstream_page=upstream_page(settings, project.name),
    )


def _badge_text(coverage: Coverage, releases: list[ReleaseReport]) -> tuple[str, str]:
    """The words and the colour for the newest release that has a job or a wheel, a final one if possible."""
    known = [
        each
        for each in releases
        if each.yank is None and (each.id in coverage.states or coverage.installs(each))
    ]
    if not known:
        return "no wheel", _GREY
    newest = min(known, key=lambda release: release.version.is_prerelease)
    if coverage.installs(newest):
        return str(newest.version), _GREEN
    state = coverage.states[newest.id]
    if state is State.BUILT:
        return f"{newest.version} removed", _GREY
    return f"{newest.version} {state}", {State.FAILED: _RED, State.SKIPPED: _GREY}.get(state, _BLUE)


def badge(context: RequestContext) -> Response:
    target = context.request.query_params.get("target", context.farm.settings.default_target)
    if target not in context.farm.settings.targets:
        raise HTTPException(404, "The farm has no such target.")
    with context.farm.database.connect() as connection:
        project = context.project(connection)
        if project is None:
            words, colour = "unknown", _GREY
        elif project.is_withdrawn:
            words, colour = project.status, _GREY
        else:
            coverage = coverage_of(connection, project).get(target, Coverage())
            words, colour = _badge_text(coverage, releases_of(connection, project))
    left, right = (round(len(part) * _BADGE_CHARACTER_WIDTH) for part in (target, words))
    image = context.html("badge.svg", label=target, words=words, colour=colour, left=left, right=right)
    return Response(image, 200 if project else 404, {"cache-control": "max-age=300"}, "image/svg+xml")
