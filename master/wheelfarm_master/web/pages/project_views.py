"""A project's page, and its badge."""

from urllib.parse import quote

from packaging.utils import canonicalize_name
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import State
from wheelfarm_master.audits.records import findings_of
from wheelfarm_master.index.contents import wheel_records, with_libraries
from wheelfarm_master.index.page import QUARANTINED, ProjectPage, as_listed
from wheelfarm_master.index.reading import applications_wheels
from wheelfarm_master.index.render import Form, render_project
from wheelfarm_master.index.stored_wheels import damaged_filenames
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.reports.projects import (
    Coverage,
    Grid,
    Offer,
    ReleaseReport,
    coverage_of,
    offers_without_a_build,
    project_grid,
    releases_of,
    releases_with_wheels,
)
from wheelfarm_master.reports.sbom import MEDIA_TYPE, sbom_of
from wheelfarm_master.reports.search import MAX_QUERY_LENGTH, parse_version, search_projects
from wheelfarm_master.storage.blobs import SHA256
from wheelfarm_master.web.pages.install_lines import describe_target
from wheelfarm_master.web.pages.piwheels_api import upstream_page
from wheelfarm_master.web.pages.request_context import RequestContext

_GREEN, _RED, _BLUE, _GREY = "#1a7f45", "#c4320a", "#1f63c6", "#6b6670"
_BADGE_CHARACTER_WIDTH = 6.6


@frozen
class System:
    """What a project's page says to a visitor who has chosen this target."""

    target: str
    description: str | None
    offer: Offer | None
    lines: dict[str, str]
    """By installer. Empty when there is no offer."""
    lacking: JobResult | None


def _systems(context: RequestContext, project: str, grid: Grid, offers: dict[str, Offer]) -> list[System]:
    """Every target has one, so that a visitor never takes another system's lines for want of their own."""
    descriptions = {target.name: describe_target(target) for target in context.targets}
    systems = []
    for target in dict.fromkeys([*descriptions, *offers]):
        lines = {}
        if offer := offers.get(target):
            packages = offer.runtime_packages
            lines = context.install_lines(target).install(f"{project}=={offer.release.version}", packages)
        systems.append(System(target, descriptions.get(target), offer, lines, grid.lacking.get(target)))
    return systems


def project_page(context: RequestContext) -> Response:
    """All of a project's releases or, when the path has a version, that one."""
    settings, page = context.farm.settings, context.number("page") or 1
    asked, version = context.request.path_params["name"], context.request.path_params.get("version")
    with context.farm.database.connect() as connection:
        project = context.project(connection)
        if project is None:
            query = asked[:MAX_QUERY_LENGTH]
            hits = search_projects(connection, query, settings.keep_deleted, thorough=False)
            return context.page("search.html", 404, query=query, hits=hits, missing=canonicalize_name(query))
        releases, path = releases_of(connection, project), f"/project/{project.name}/"
        others = {}
        if version is not None:
            others = releases_with_wheels(connection, project)
            wanted = parse_version(version)
            releases = [release for release in releases if release.version == wanted]
            if not releases:
                return context.page(
                    "no_release.html", 404, project=project, version=version[:MAX_QUERY_LENGTH], others=others
                )
            version = str(releases[0].version)
            path += f"{version}/"
        if context.request.scope["path"] != path:
            return RedirectResponse(
                context.root + quote(path, "/!+") + (f"?page={page}" if page > 1 else ""), 301
            )
        grid = project_grid(connection, project, releases, settings.default_target, page)
        untried = [each for each in context.targets if each.name not in {*grid.offers, *grid.lacking}]
        offers = grid.offers | offers_without_a_build(connection, project, grid.offers.values(), untried)
        damaged = damaged_filenames(connection, project.id)
        findings = findings_of(connection, project.name, [str(release.version) for release, _ in grid.rows])
    if page > grid.pages:
        raise HTTPException(404, "This project has no such page of releases.")
    return context.page(
        "project.html",
        project=project,
        version=version,
        grid=grid,
        damaged=damaged,
        findings=findings,
        page=page,
        systems=_systems(context, project.name, grid, offers),
        others=others,
        upstream_page=upstream_page(settings, project.name),
    )


def sbom(context: RequestContext) -> Response:
    """Targets may share a file, so the query can name the one whose build is meant."""
    farm, sha256 = context.farm, context.request.path_params["sha256"]
    target = context.request.query_params.get("target")
    with farm.database.connect() as connection:
        project = context.project(connection)
        is_known = project and SHA256.fullmatch(sha256)
        found = list(wheel_records(connection, farm.settings.keep_deleted, sha256=sha256)) if is_known else []
    offered = (each for each in found if each.withdrawal is None and target in (None, each.target))
    if (wheel := next(offered, None)) is None:
        raise HTTPException(404, "The farm offers no such wheel.")
    document = sbom_of(
        with_libraries(farm.database, farm.files, wheel), farm.settings.targets.get(wheel.target)
    )
    return JSONResponse(document, media_type=MEDIA_TYPE)


def _badge_text(coverage: Coverage, releases: list[ReleaseReport]) -> tuple[str, str]:
    """The words and the colour."""
    newest = coverage.newest(releases)
    if newest is None:
        return "no wheel", _GREY
    if coverage.installs(newest):
        return str(newest.version), _GREEN
    state = coverage.states[newest.id]
    if state is State.BUILT or newest.is_withdrawn:
        return f"{newest.version} removed", _GREY
    return f"{newest.version} {state}", {State.FAILED: _RED, State.SKIPPED: _GREY}.get(state, _BLUE)


def applications(context: RequestContext) -> Response:
    """For installers, which choose among these wheels by a lock's hashes."""
    settings, target = context.farm.settings, context.request.path_params["target"]
    if target not in settings.targets:
        raise HTTPException(404, "The farm has no such target.")
    with context.farm.database.connect() as connection:
        wheels = applications_wheels(connection, target, settings.keep_deleted)
    files = tuple(as_listed(wheel, project_deleted=False) for wheel in wheels)
    return HTMLResponse(render_project(ProjectPage("applications", "", None, (), files), Form.HTML, "../../"))


def badge(context: RequestContext) -> Response:
    target = context.request.query_params.get("target", context.farm.settings.default_target)
    if target not in context.farm.settings.targets:
        raise HTTPException(404, "The farm has no such target.")
    with context.farm.database.connect() as connection:
        project = context.project(connection)
        if project is None:
            words, colour = "unknown", _GREY
        elif project.is_withdrawn:
            words, colour = "deleted" if project.status != QUARANTINED else QUARANTINED, _GREY
        else:
            coverage = coverage_of(connection, project).get(target, Coverage())
            words, colour = _badge_text(coverage, releases_of(connection, project))
    left, right = (round(len(part) * _BADGE_CHARACTER_WIDTH) for part in (target, words))
    image = context.html("badge.svg", label=target, words=words, colour=colour, left=left, right=right)
    return Response(image, 200 if project else 404, {"cache-control": "max-age=300"}, "image/svg+xml")
