"""Asking upstream politely: bounded in time and size, with back-off, and silent when told to wait."""

import codecs
import contextlib
import functools
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import requests
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError, InvalidHeader
from urllib3.util import Retry

from wheelfarm_common.index_pages.readers import BadAnswerError, OversizedError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.text import without_credentials
from wheelfarm_master.upstream.errors import UpstreamError
from wheelfarm_master.upstream.session import PASSING_STATUSES, SILENCE_SECONDS, IndexConnections, Located

Result = TypeVar("Result")

TRIES = 4
FIRST_PAUSE = 0.2
_LONGEST_QUIET = 3600
_CHUNK_BYTES = 2**16
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
_SYSTEM_ERROR = re.compile(r"\[(?:Errno -?\d+|SSL[^\]]*)\] ([^'\"()]+)")


@frozen
class Answer:
    """A page (200), word that it is unchanged (304), or word that there is none (404)."""

    response: BaseHTTPResponse
    url: str
    is_redirected: bool
    deadline: float
    max_bytes: int

    @property
    def is_unchanged(self) -> bool:
        return self.response.status == 304

    @property
    def is_missing(self) -> bool:
        return self.response.status in (404, 410)

    @property
    def is_json(self) -> bool:
        return "json" in self.response.headers.get("Content-Type", "").lower()

    @property
    def validators(self) -> dict[str, str]:
        """The headers that ask whether this page has changed."""
        headers = self.response.headers
        found = {"If-None-Match": headers.get("ETag", "")}
        # A date has whole seconds, so it can't vouch for a page that changed in the second it was sent.
        if not found["If-None-Match"] and headers.get("Last-Modified") != headers.get("Date"):
            found = {"If-Modified-Since": headers.get("Last-Modified", "")}
        return {name: value for name, value in found.items() if re.fullmatch(r"[!-~][ -~]{0,255}", value)}

    def chunks(self) -> Iterator[str]:
        """The body's text. The limit counts it after decompression."""
        decoder = codecs.getincrementaldecoder("utf-8-sig")(errors="replace")
        size = 0
        while data := self.response.read1(_CHUNK_BYTES, decode_content=True):
            if (size := size + len(data)) > self.max_bytes:
                raise OversizedError(f"it is larger than {self.max_bytes >> 20} MiB")
            if time.monotonic() > self.deadline:
                raise BadAnswerError("the answer takes too long")
            yield decoder.decode(data)
        if self.response.length_remaining:
            raise BadAnswerError("the answer is cut short")


class Client:
    """Threads share one, so that a Retry-After that any of them gets holds back them all."""

    def __init__(self, upstream: str, stopping: threading.Event | None = None) -> None:
        self.url = without_credentials(upstream)
        self.stopping = stopping or threading.Event()
        self._connections = IndexConnections(upstream, _ACCEPT)
        self._quiet_until = 0.0

    def get(
        self,
        url: str,
        read: Callable[[Answer], Result],
        *,
        max_bytes: int,
        timeout: float,
        headers: dict[str, str] | None = None,
        tries: int = TRIES,
    ) -> Result:
        """What `read` makes of the answer. It is called again if the answer turns out to be bad."""
        deadline = time.monotonic() + timeout
        problem = "it has asked the farm to wait"
        for number in range(tries):
            back_off = FIRST_PAUSE * 2 ** (number - 1) * random.uniform(1, 1.5) if number else 0
            if not self._pause(back_off, deadline):
                break
            try:
                with self._request("GET", url, deadline, headers) as located:
                    self._check(url, located.response)
                    return read(Answer(*located, deadline, max_bytes))
            except OversizedError as error:
                raise UpstreamError(url, str(error), "The farm reads no page beyond that limit.") from None
            except (OSError, HTTPError, ValueError) as error:
                problem = _describe(error)
        raise UpstreamError(url, problem)

    def has(self, url: str, timeout: float) -> bool:
        """Whether anything is at this address. No body is fetched."""
        try:
            with self._request("HEAD", url, time.monotonic() + timeout, None) as located:
                return located.response.status not in (401, 403, 404, 410, *PASSING_STATUSES)
        except (OSError, HTTPError, ValueError):
            return False

    def _pause(self, seconds: float, deadline: float) -> bool:
        """Wait before a request. False when there is no time left for it."""
        start = max(time.monotonic() + seconds, self._quiet_until)
        return start < deadline and not self.stopping.wait(max(0, start - time.monotonic()))

    @contextlib.contextmanager
    def _request(
        self, method: str, url: str, deadline: float, headers: dict[str, str] | None
    ) -> Iterator[Located]:
        silence = max(0.01, min(deadline - time.monotonic(), SILENCE_SECONDS))
        located = self._connections.open(method, url, headers or {}, silence)
        response = located.response
        try:
            yield located
            # Reading a short body to its end keeps the connection for the next request.
            if response.length_remaining is not None and response.length_remaining < _CHUNK_BYTES:
                response.drain_conn()
        finally:
            response.close()
            response.release_conn()

    def _check(self, url: str, response: BaseHTTPResponse) -> None:
        status = response.status
        if status in (200, 304, 404, 410):
            return
        if status in (401, 403):
            raise UpstreamError(url, f"HTTP {status}", "Check the user and password in WHEELFARM_UPSTREAM.")
        if status < 500 and status not in PASSING_STATUSES:
            raise UpstreamError(url, f"HTTP {status}", "Check that WHEELFARM_UPSTREAM is a simple index.")
        with contextlib.suppress(InvalidHeader):
            pause = min(Retry().parse_retry_after(response.headers.get("Retry-After", "0")), _LONGEST_QUIET)
            self._quiet_until = max(self._quiet_until, time.monotonic() + pause)
        raise BadAnswerError(f"HTTP {status}")


def _describe(error: Exception) -> str:
    """The cause in a few words, out of the layers that requests and urllib3 put around it."""
    if system := _SYSTEM_ERROR.search(str(error)):
        return system[1].strip()
    if "timed out" in str(error):
        return "it does not answer in time"
    if isinstance(error, HTTPError | requests.ConnectionError):
        return "the answer is cut short"
    return str(error)


@functools.lru_cache(maxsize=4)
def shared_client(upstream: str) -> Client:
    return Client(upstream)
