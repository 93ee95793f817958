"""What every view has at hand: the farm, the site's address, and templates that escape what they print."""

import functools
import hashlib
import re
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

import jinja2
from packaging.utils import canonicalize_name
from sqlalchemy import Connection
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from wheelfarm_common import __version__
from wheelfarm_common.model import text
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import iso_time, printable, without_credentials
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.pacing import Memo
from wheelfarm_master.index.page import file_path
from wheelfarm_master.reports import status_formats
from wheelfarm_master.reports.projects import ProjectReport, find_project
from wheelfarm_master.web.pages.install_lines import InstallLines
from wheelfarm_master.web.pages.reason_texts import reason_title, visitor_advice

STATIC_FOLDER = Path(__file__).with_name("static")


def _as_text(value: object) -> object:
    if value is None:
        return ""
    if isinstance(value, str) and not hasattr(value, "__html__"):
        return without_credentials(printable(value))
    return value


@functools.cache
def _static(name: str) -> str:
    """A file's path, which changes with its content so that browsers can keep it."""
    return f"static/{name}?v={hashlib.sha256((STATIC_FOLDER / name).read_bytes()).hexdigest()[:10]}"


def _day(moment: datetime) -> str:
    return moment.astimezone(UTC).date().isoformat()


def _clock(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%H:%M:%S} UTC"


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("wheelfarm_master.web.pages"),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_ENVIRONMENT.globals.update(
    static=_static,
    file_path=file_path,
    status_formats=status_formats,
    reason_title=reason_title,
    visitor_advice=visitor_advice,
    wheelfarm_version=__version__,
)
_ENVIRONMENT.filters.update(
    ago=text.ago,
    apt_line=text.apt_line,
    clock=_clock,
    counted=text.counted,
    day=_day,
    duration=text.duration,
    iso_time=iso_time,
    megabytes=text.megabytes,
    size=text.size,
    thousands="{:,}".format,
)


def render(template: str, **values: object) -> str:
    return _ENVIRONMENT.get_template(template).render(values)


_HOST = re.compile(r"(?:[A-Za-z0-9._-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])(?::[0-9]{1,5})?")
_PREFIX = re.compile(r"(?:/[A-Za-z0-9_~-][A-Za-z0-9._~-]{0,99}){1,10}")
_NAME = re.compile(r"[A-Za-z0-9._-]{1,200}")
_NUMBER = re.compile(r"[0-9]{1,18}")


@frozen
class RequestContext:
    """One request to the site."""

    farm: Farm
    request: Request
    memo: Memo

    @property
    def url(self) -> str:
        """The site's address with no slash at its end. It goes into commands, so an odd Host is ignored."""
        settings = self.farm.settings
        if settings.public_url:
            return without_credentials(settings.public_url).rstrip("/")
        host = self.request.headers.get("host", "")
        scheme = "https" if self.request.scope["scheme"] == "https" else "http"
        return f"{scheme}://{host if _HOST.fullmatch(host) else settings.http.from_this_machine}{self.root}"

    @property
    def root(self) -> str:
        """The path that links start with. It is empty unless a proxy serves the site below a prefix."""
        if self.farm.settings.public_url:
            return urlsplit(self.farm.settings.public_url).path.rstrip("/")
        prefix = self.request.headers.get("x-forwarded-prefix", "").rstrip("/")
        return prefix if _PREFIX.fullmatch(prefix) else ""

    @property
    def targets(self) -> list[Target]:
        """The farm's targets, the default one first."""
        settings = self.farm.settings
        return sorted(settings.targets.values(), key=lambda target: target.name != settings.default_target)

    def install_lines(self, target: str) -> InstallLines:
        settings = self.farm.settings
        known = settings.targets.get(target)
        python = f"python{known.python_minor}" if known and known.has_own_python else "python3"
        return InstallLines(self.url, target, merged=settings.merge_upstream, python=python)

    def number(self, key: str) -> int | None:
        """A whole number from the path or the query, if it is there."""
        word = self.request.path_params.get(key) or self.request.query_params.get(key)
        if word is None:
            return None
        if not _NUMBER.fullmatch(word):
            raise HTTPException(404, f"The {key} in this address is not a number that the farm uses.")
        return int(word)

    def project(self, connection: Connection) -> ProjectReport | None:
        """The project that the path names, in any spelling."""
        name = self.request.path_params["name"]
        if not _NAME.fullmatch(name):
            return None
        return find_project(connection, canonicalize_name(name), self.farm.settings.keep_deleted)

    def html(self, template: str, **values: object) -> str:
        return render(template, root=self.root, settings=self.farm.settings, **values)

    def page(self, template: str, status_code: int = 200, **values: object) -> Response:
        return HTMLResponse(self.html(template, **values), status_code)
