"""`require_token`: HTTP basic authentication in front of the whole site."""

import asyncio
import base64
import contextlib
import functools
import ipaddress
import math
import time
from collections.abc import Awaitable, Iterator
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from sqlalchemy import Engine
from sqlalchemy.exc import DBAPIError
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.tokens import TRUST_SECONDS, USER, find_token, record_use, token_hash
from wheelfarm_master.web.background_tasks import DATABASE_AWAY, DATABASE_OUTAGES, with_retries

_Headers = list[tuple[bytes, bytes]]

_CHECK_PATH = "/check-token"
"""Where nginx asks whether it may serve a file of the static export."""

CHALLENGE = {"www-authenticate": 'Basic realm="wheelfarm"', "cache-control": "no-store"}
_NO_TOKEN = PlainTextResponse(
    f"This farm is private. Log in as the user {USER}, with a token as the password.\n"
    "The farm's operator makes one with `wheelfarm token add NAME`.\n",
    401,
    CHALLENGE,
)
_BAD_TOKEN = PlainTextResponse(
    f"The farm does not accept this login. The user must be {USER}, and the password a token that has not "
    "been revoked.\n",
    401,
    CHALLENGE,
)
_ADMITTED = Response(status_code=204, headers={"cache-control": "no-store"})


@functools.lru_cache(maxsize=128)
def hash_in(authorization: bytes) -> str | None:
    """The hash of the token in an Authorization header, or None when it holds none."""
    try:
        scheme, encoded = authorization.split()
        user, _, password = base64.b64decode(encoded, validate=True).decode().partition(":")
    except ValueError:
        return None
    # A token that was pasted, or read from a file, often brings a space or a line's end with it.
    return token_hash(password.strip()) if scheme.lower() == b"basic" and user.strip() == USER else None


class TokenChecker:
    """Asks the database about a token at most twice in TRUST_SECONDS, however many requests bring it."""

    def __init__(self, database: Engine) -> None:
        self._database = database
        # Threads of its own, so that a stream of wrong tokens can't hold up pages and files.
        self._threads = ThreadPoolExecutor(2, "tokens")
        self._valid_at: dict[str, float] = {}
        self._checks: dict[str, asyncio.Task[bool]] = {}

    async def is_valid(self, digest: str) -> bool:
        now = time.monotonic()
        while (age := now - self._valid_at.get(digest, -math.inf)) >= TRUST_SECONDS:
            if not await asyncio.shield(self._start_check(digest)):
                return False
        if age >= TRUST_SECONDS / 2:
            # Renewed ahead of time, so that a busy client's requests never wait for it.
            self._start_check(digest)
        return True

    def _start_check(self, digest: str) -> asyncio.Task[bool]:
        if digest not in self._checks:
            self._checks[digest] = asyncio.create_task(self._check(digest))
            # Nobody waits for a renewal. If it fails, a later request meets the same error.
            self._checks[digest].add_done_callback(lambda check: check.cancelled() or check.exception())
        return self._checks[digest]

    async def _check(self, digest: str) -> bool:
        loop, started_at = asyncio.get_running_loop(), time.monotonic()
        try:
            is_valid = await with_retries(lambda: loop.run_in_executor(self._threads, self._look_up, digest))
        finally:
            del self._checks[digest]
        if is_valid:
            self._valid_at[digest] = started_at
        else:
            self._valid_at.pop(digest, None)
        return is_valid

    def _look_up(self, digest: str) -> bool:
        with self._database.connect() as connection:
            if not find_token(connection, digest):
                return False
            # A database that can't be written, such as one on a full disk, still admits clients.
            with contextlib.suppress(DBAPIError):
                record_use(connection, digest)
                connection.commit()
        return True


def _without(name: bytes, headers: _Headers) -> tuple[_Headers, bytes]:
    """The other headers, and the value of this one, which is empty when there is none."""
    others, value = [], b""
    for header in headers:
        if header[0] == name:
            value = header[1]
        else:
            others.append(header)
    return others, value


@functools.lru_cache(maxsize=32)
def _private(cache_control: bytes) -> bytes:
    others = (part.strip() for part in cache_control.split(b","))
    return b", ".join([b"private", *(part for part in others if part not in (b"", b"public", b"private"))])


def _for_this_client_only(send: Send) -> Send:
    """No shared cache may keep a response, not even a redirect or an error."""

    def send_private(message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            # Cached pages are sent again and again, so their own list of headers must not change.
            headers, caching = _without(b"cache-control", message["headers"])
            message["headers"] = [*headers, (b"cache-control", _private(caching))]
        return send(message)

    return send_private


class RequireToken:
    """Passes a request on to the site only with a valid token, and never passes the token on."""

    def __init__(self, site: ASGIApp, database: Engine) -> None:
        self._site = site
        self._checker = TokenChecker(database)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["headers"], given = _without(b"authorization", scope["headers"])
        responder = self._site if scope["path"] == "/healthz" else await self._responder(scope["path"], given)
        await responder(scope, receive, _for_this_client_only(send))

    async def _responder(self, path: str, authorization: bytes) -> ASGIApp:
        if not authorization:
            return _NO_TOKEN
        digest = hash_in(authorization)
        try:
            if digest is None or not await self._checker.is_valid(digest):
                return _BAD_TOKEN
        except DATABASE_OUTAGES:
            return DATABASE_AWAY
        return _ADMITTED if path == _CHECK_PATH else self._site


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


EXPORT_WARNING = (
    "require_token does not cover the static export. Serve it only through nginx with "
    "deploy/nginx/wheelfarm-tokens.conf."
)


def clear_text_warnings(settings: Settings, *, has_uploads: bool = False) -> Iterator[str]:
    if not settings.require_token and not has_uploads:
        return
    public = urlsplit(settings.public_url or "")
    if not settings.tls_certificate and not is_loopback(settings.http.host):
        yield (
            f"Tokens cross the network in clear text, because {settings.http} serves plain HTTP. Set "
            "tls_certificate and tls_key, or listen on 127.0.0.1 behind a proxy that serves HTTPS."
        )
    elif public.scheme == "http" and not is_loopback(public.hostname or ""):
        yield (
            "Tokens cross the network in clear text, because public_url starts with http://. Serve HTTPS "
            "at that address, and change the setting."
        )
