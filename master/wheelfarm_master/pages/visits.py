"""What every view has at hand: the farm, the site's own address, and the templates."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name
from sqlalchemy import Connection
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from wheelfarm_common.text import without_credentials
from wheelfarm_master.farm import Farm
from wheelfarm_master.pages.memo import Memo
from wheelfarm_master.pages.rendering import render
from wheelfarm_master.reports.projects import ProjectReport, find_project

_HOST = re.compile(r"(?:[A-Za-z0-9._-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])(?::[0-9]{1,5})?")
_NAME = re.compile(r"[A-Za-z0-9._-]{1,200}")
_NUMBER = re.compile(r"[0-9]{1,18}")


@dataclass(frozen=True)
class Visit:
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
        return f"{scheme}://{host if _HOST.fullmatch(host) else settings.http.from_this_machine}"

    @property
    def root(self) -> str:
        """The path that links start with. It is empty unless a proxy serves the site below a prefix."""
        return urlsplit(self.farm.settings.public_url or "").path.rstrip("/")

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
        return find_project(connection, canonicalize_name(name)) if _NAME.fullmatch(name) else None

    def html(self, template: str, **values: object) -> str:
        return render(template, root=self.root, settings=self.farm.settings, **values)

    def page(self, template: str, status_code: int = 200, **values: object) -> Response:
        return HTMLResponse(self.html(template, **values), status_code)
