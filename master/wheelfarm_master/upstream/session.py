"""HTTP sessions for upstream and its file hosts."""

import functools
import os
import ssl
from http.cookiejar import DefaultCookiePolicy
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth
from requests.utils import get_environ_proxies, get_netrc_auth
from urllib3.util import Retry

from wheelfarm_common import __version__

USER_AGENT = f"wheelfarm/{__version__} (wheel build farm)"
PASSING_STATUSES = (408, 429, 500, 502, 503, 504, 520, 527)
SILENCE_SECONDS = 30
_LONGEST_PAUSE = 60
_CONNECTIONS = 64


class _BoundedRetry(Retry):
    def parse_retry_after(self, retry_after: str) -> float:
        return min(super().parse_retry_after(retry_after), _LONGEST_PAUSE)


def _origin(url: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2].lower()
    return f"{parts.scheme}://{host.removesuffix(':443' if parts.scheme == 'https' else ':80')}"


def _certificates() -> str | bool:
    """The system's bundle, where private authorities are added, rather than the one inside requests."""
    chosen = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    return chosen or ssl.get_default_verify_paths().cafile or True


def _skip_redirect_body(response: requests.Response, **_: object) -> None:
    # requests would otherwise read it into memory, however long it is.
    if response.is_redirect:
        response.raw.close()


class _UpstreamSession(requests.Session):
    def __init__(self, upstream: str) -> None:
        super().__init__()
        parts = urlsplit(upstream)
        login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        login = login or get_netrc_auth(upstream)
        self._login = HTTPBasicAuth(login[0].encode(), login[1].encode()) if login else None
        self._origin = _origin(upstream)
        # Reading the environment takes longer than a request on a fast link, so it is read once a host.
        self.trust_env = False
        self._proxies_for = functools.lru_cache(maxsize=64)(get_environ_proxies)
        self.verify = _certificates()
        self.auth = self._authorize
        self.headers["User-Agent"] = USER_AGENT
        self.hooks["response"].append(_skip_redirect_body)
        # Cookies are the only state that threads would share.
        self.cookies.set_policy(DefaultCookiePolicy(allowed_domains=()))

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers.pop("Authorization", None)
        if self._login and _origin(request.url or "") == self._origin:
            self._login(request)
        return request

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        self._authorize(prepared_request)

    def send(self, request: requests.PreparedRequest, **kwargs: Any) -> requests.Response:
        kwargs["timeout"] = kwargs.get("timeout") or SILENCE_SECONDS
        kwargs["proxies"] = self._proxies_for(_origin(request.url or ""))
        return super().send(request, **kwargs)


def make_session(upstream: str, retries: int = 4) -> requests.Session:
    """A session that threads may share. Only upstream's own host gets the credentials in its URL."""
    session = _UpstreamSession(upstream)
    retry = _BoundedRetry(
        retries, backoff_factor=0.25, status_forcelist=PASSING_STATUSES, raise_on_status=False
    )
    adapter = HTTPAdapter(pool_maxsize=_CONNECTIONS, max_retries=retry if retries else 0)
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    return session
