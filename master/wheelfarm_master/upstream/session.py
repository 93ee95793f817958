"""HTTP sessions for upstream and its file hosts."""

import functools
import os
import ssl
import threading
from http.cookiejar import DefaultCookiePolicy
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth
from requests.utils import get_environ_proxies, get_netrc_auth
from urllib3 import BaseHTTPResponse, HTTPConnectionPool
from urllib3.util import Retry, create_urllib3_context

from wheelfarm_common import __version__

USER_AGENT = f"wheelfarm/{__version__} (wheel build farm)"
PASSING_STATUSES = (408, 429, 500, 502, 503, 504, 520, 527)
SILENCE_SECONDS = 30
_LONGEST_PAUSE = 60
_CONNECTIONS = 64


class Located(NamedTuple):
    """A response whose body is yet to be read, and where it came from."""

    response: BaseHTTPResponse
    url: str
    is_redirected: bool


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


@functools.cache
def _tls_context(bundle: str) -> ssl.SSLContext:
    context = create_urllib3_context()
    context.load_verify_locations(bundle)
    return context


class _Adapter(HTTPAdapter):
    """Reads the bundle of certificates once, and not for each connection. That takes 50 ms."""

    _turn = threading.Lock()

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        with self._turn:
            if "ssl_context" in conn.conn_kw:
                return
            super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]
            # A proxy's own certificate is checked against the file, whatever context there is.
            if conn.ca_certs and not conn.proxy:
                conn.conn_kw["ssl_context"], conn.ca_certs = _tls_context(conn.ca_certs), None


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


class IndexConnections:
    """Requests for pages on upstream's own host. Threads may share it.

    They go straight to the session's pool, since the rest of requests took a third of a first sync's time.
    """

    def __init__(self, upstream: str, accept: str) -> None:
        self._session = make_session(upstream, retries=0)
        self._origin = _origin(upstream)
        self._headers = {"Accept": accept}
        self._template = self._session.prepare_request(requests.Request("GET", self._origin, self._headers))

    @functools.cached_property
    def _pool(self) -> HTTPConnectionPool:
        # The redirects go through another adapter, which may close pools to make room for other hosts.
        adapter: Any = _Adapter(pool_maxsize=_CONNECTIONS)
        verify, proxies = self._session.verify, get_environ_proxies(self._origin)
        pool: HTTPConnectionPool = adapter.get_connection_with_tls_context(self._template, verify, proxies)
        adapter.cert_verify(pool, self._origin, verify, None)
        return pool

    def open(self, method: str, url: str, headers: dict[str, str], silence: float) -> Located:
        # A proxy must be told the whole URL, unless it only tunnels TLS.
        is_forwarded = self._pool.proxy and self._origin.startswith("http:")
        response = self._pool.urlopen(
            method,
            url if is_forwarded else "/" + url.split("/", 3)[3],
            headers={**self._template.headers, **headers},
            timeout=silence,
            retries=False,
            redirect=False,
            assert_same_host=False,
            preload_content=False,
        )
        if not (location := response.get_redirect_location()):
            return Located(response, url, is_redirected=False)
        response.close()
        response.release_conn()
        followed = self._session.request(
            method, urljoin(url, location), headers=self._headers | headers, stream=True, timeout=silence
        )
        return Located(followed.raw, followed.url, is_redirected=True)


def make_session(upstream: str, retries: int = 4) -> requests.Session:
    """A session that threads may share. Only upstream's own host gets the credentials in its URL."""
    session = _UpstreamSession(upstream)
    retry = _BoundedRetry(
        retries, backoff_factor=0.25, status_forcelist=PASSING_STATUSES, raise_on_status=False
    )
    adapter = _Adapter(pool_maxsize=_CONNECTIONS, max_retries=retry if retries else 0)
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    return session
