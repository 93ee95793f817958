"""The JSON API that piwheels' clients read."""

import functools
import gzip
from datetime import UTC
from typing import Any
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name
from starlette.responses import JSONResponse, Response

from wheelfarm_common.model.specs import read_requirement
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import without_credentials
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.index.reading import snapshot
from wheelfarm_master.reports.projects import (
    OfferedWheel,
    download_counts_json,
    releases_of,
    skip_reasons,
    wheels_by_filename,
)
from wheelfarm_master.web.pages.request_context import RequestContext

_OPEN_TO_ALL = {"access-control-allow-origin": "*"}


def upstream_page(settings: Settings, name: str) -> str:
    """Upstream's page for people if it is laid out as PyPI is, and else its index page."""
    index = without_credentials(settings.upstream)
    if urlsplit(index).path == "/simple/":
        return f"{index.removesuffix('simple/')}project/{name}/"
    return f"{index}{name}/"


@functools.lru_cache(maxsize=8192)
def _needed_name(dependency: str, target: Target | None) -> str | None:
    """The project that a Requires-Dist brings in on the target when no extra is asked for."""
    try:
        requirement = read_requirement(dependency)
        markers = (target.markers if target else {}) | {"extra": ""}
        is_needed = requirement.marker is None or requirement.marker.evaluate(markers)
    except (ValueError, KeyError, RecursionError):
        return None
    return canonicalize_name(requirement.name) if is_needed else None


def _file(wheel: OfferedWheel, target: Target | None, site: str) -> dict[str, object]:
    *_, abi, platform = wheel.filename.removesuffix(".whl").split("-")
    return {
        "file_url": f"{site}/{wheel.path}",
        "filehash": wheel.sha256,
        "filesize": wheel.size,
        "builder_abi": target.abi if target else abi,
        "file_abi_tag": abi,
        "platform": platform,
        "requires_python": wheel.requires_python,
        "apt_dependencies": sorted(wheel.runtime_packages),
        "pip_dependencies": sorted(
            {name for each in wheel.dependencies if (name := _needed_name(each, target))}
        ),
        "target": wheel.target,
    }


def project_json(context: RequestContext) -> Response:
    settings, site = context.farm.settings, context.url
    with snapshot(context.farm.database) as connection:
        project = context.project(connection)
        if project is None:
            return JSONResponse({"error": "The farm has no such project."}, 404, _OPEN_TO_ALL)
        releases = releases_of(connection, project)
        wheels = wheels_by_filename(connection, project, settings.default_target)
        skips = skip_reasons(connection, project, settings.default_target)
    files: dict[int, dict[str, Any]] = {release.id: {} for release in releases}
    for wheel in wheels:
        files[wheel.release_id][wheel.filename] = _file(wheel, settings.targets.get(wheel.target), site)
    described = {
        str(release.version): {
            "released": release.released_at and release.released_at.astimezone(UTC).isoformat(" ")[:19],
            "prerelease": release.version.is_prerelease,
            "yanked": release.yank is not None,
            "skip_reason": skips.get(release.id, ""),
            "files": files[release.id],
        }
        for release in releases
    }
    answer = {
        "package": project.name,
        "summary": project.summary or "",
        "pypi_url": upstream_page(settings, project.name),
        "piwheels_url": f"{site}/project/{project.name}/",
        "releases": described,
    }
    return JSONResponse(answer, headers=_OPEN_TO_ALL)


def packages_json(context: RequestContext) -> Response:
    def compute() -> bytes:
        with context.farm.database.connect() as connection:
            return gzip.compress(download_counts_json(connection).encode(), compresslevel=3)

    packed = context.memo.get("packages", compute)
    if "gzip" not in context.request.headers.get("accept-encoding", ""):
        return Response(gzip.decompress(packed), headers=_OPEN_TO_ALL, media_type="application/json")
    headers = _OPEN_TO_ALL | {"content-encoding": "gzip", "vary": "Accept-Encoding"}
    return Response(packed, headers=headers, media_type="application/json")
