"""The one stand-in of the tests: an upstream index, as a real HTTP server on loopback."""

import base64
import contextlib
import functools
import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

import pytest
import requests
from packaging.utils import canonicalize_name

from tests.support.upstream_contents import Contents
from tests.support.upstream_pages import JSON, feed_page, project_page, root_page
from wheelfarm_master.config.settings import configured_index
from wheelfarm_master.upstream import client

PINNED_AT = "2026-12-31"
"""Tests see no later upload to the real index, so a new setuptools can't fail them."""


class Request(NamedTuple):
    method: str
    path: str
    headers: dict


class Reply(NamedTuple):
    status: int
    body: bytes = b""
    headers: tuple = ()


@dataclass
class _Fault:
    kind: int | str | Reply
    path: str
    times: int | None
    retry_after: int | None


class MockUpstream(Contents):
    """Serves its contents while it is entered. Its attributes choose what kind of index it is."""

    def __init__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.upstream = self
        super().__init__(f"http://127.0.0.1:{self._server.server_port}")
        self.url = f"{self.origin}/simple/"
        self.speaks_json = True
        self.hash_name = "sha256"
        self.serials = True
        self.etags = True
        self.feed = True
        self.requests = []
        self.closing = threading.Event()
        self._authorization = None
        self._passed_through = set()
        self._faults = []
        self._roots = {}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def pass_through(self, *names):
        """Take these projects, and no others, from the real index as it was at PINNED_AT. For build tools."""
        self._passed_through.update(map(canonicalize_name, names))

    def require_login(self, user, password):
        """Refuse requests without these credentials, and return the URL that holds them."""
        self._authorization = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
        return self.url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@")

    def fail(self, fault, path="/", times=None, retry_after=None):
        """Spoil the answers below a path, for ever or a number of times.

        A fault is an HTTP status, a Reply, "half", "garbage", "empty", "drop", "stall" or "endless".
        """
        with self.lock:
            self._faults.append(_Fault(fault, path, times, retry_after))

    def recover(self):
        with self.lock:
            self._faults.clear()

    def cache_page(self, project=None, times=None):
        """Keep serving a project's page, or the root page, as it is now: a stale cache."""
        path = f"/simple/{project}/" if project else "/simple/$"
        self.fail(self.answer(Request("GET", path.rstrip("$"), {"Accept": JSON})), path, times)

    def prepare_root(self):
        """Render the root page ahead of a timed request, as a real index's cache has."""
        self.answer(Request("GET", "/simple/", {"Accept": JSON}))

    def page_requests(self):
        """The projects whose pages were asked for, in order."""
        paths = (request.path.split("/") for request in list(self.requests))
        return [parts[2] for parts in paths if parts[1] == "simple" and len(parts) > 3]

    def take_fault(self, path):
        with self.lock:
            for fault in self._faults:
                if fault.times != 0 and f"{path}$".startswith(fault.path):
                    fault.times = fault.times and fault.times - 1
                    return fault
        return None

    def answer(self, request):
        if self._authorization and request.headers.get("Authorization") != self._authorization:
            return Reply(401, headers=(("WWW-Authenticate", 'Basic realm="index"'),))
        with self.lock:
            match request.path.strip("/").split("/"):
                case ["simple"]:
                    return self._root(request)
                case ["simple", name]:
                    return self._project(request, canonicalize_name(name))
                case ["rss", "updates.xml"] if self.feed:
                    return Reply(200, feed_page(self), (("Content-Type", "text/xml"),))
                case ["files", filename] if (content := self.download(filename)) is not None:
                    return Reply(200, content, (("Content-Type", "application/octet-stream"),))
        return Reply(404)

    def _wants_json(self, request):
        return self.speaks_json and JSON in request.headers.get("Accept", "")

    def _root(self, request):
        key = (self._wants_json(request), self.serials, self.serial)
        if key not in self._roots:
            self._roots = {key: root_page(self, key[0])}
        return self._page(request, self._roots[key], self.serial)

    def _project(self, request, name):
        if project := self.project(name):
            return self._page(request, project_page(self, project, self._wants_json(request)), project.serial)
        if name in self._passed_through:
            return _real_page(name)
        return Reply(404)

    def _page(self, request, body, serial):
        headers = {"Content-Type": JSON if self._wants_json(request) else "text/html; charset=utf-8"}
        if self.serials:
            headers["X-PyPI-Last-Serial"] = str(serial)
        if self.etags:
            headers["ETag"] = f'"{hashlib.sha1(body).hexdigest()}"'
            if request.headers.get("If-None-Match") == headers["ETag"]:
                return Reply(304, headers=tuple(headers.items()))
        return Reply(200, body, tuple(headers.items()))


@functools.cache
def _real_page(name):
    url = f"{configured_index().rstrip('/')}/{name}/"
    answer = requests.get(url, headers={"Accept": JSON}, timeout=60)
    answer.raise_for_status()
    if JSON not in answer.headers["Content-Type"]:
        # Such a mirror gives no dates.
        return Reply(302, headers=(("Location", url),))
    files = [
        file | {"url": urljoin(answer.url, file["url"])}
        for file in answer.json()["files"]
        if (file.get("upload-time") or "") < PINNED_AT
    ]
    page = {"meta": {"api-version": "1.0"}, "name": name, "files": files}
    return Reply(200, json.dumps(page).encode(), (("Content-Type", JSON),))


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        upstream = self.server.upstream
        headers = {name.title(): value for name, value in self.headers.items()}
        request = Request(self.command, unquote(urlsplit(self.path).path), headers)
        upstream.requests.append(request)
        if upstream.closing.is_set():
            self.close_connection = True
        elif fault := upstream.take_fault(request.path):
            self._misbehave(fault, upstream.answer(request._replace(headers=headers | {"If-None-Match": ""})))
        else:
            self._send(upstream.answer(request))

    do_HEAD = do_GET

    def _misbehave(self, fault, reply):
        self.close_connection = True
        reply = reply._replace(headers=(*reply.headers, ("Connection", "close")))
        match fault.kind:
            case int(status):
                pause = (("Retry-After", str(fault.retry_after)),) if fault.retry_after else ()
                self._send(Reply(status, b"Not now", (*pause, ("Connection", "close"))))
            case Reply():
                self.close_connection = False
                self._send(fault.kind)
            case "half":
                self._send(reply._replace(body=reply.body[: len(reply.body) // 2]), len(reply.body))
            case "garbage":
                self._send(reply._replace(status=200, body=bytes(range(256))))
            case "empty":
                self._send(reply._replace(status=200, body=b""))
            case "stall":
                self.server.upstream.closing.wait(120)
            case "endless":
                self._send(reply._replace(body=b""), length=False)
                for _ in range(16384):
                    self.wfile.write(b" " * 65536)
            case other:
                assert other == "drop", f"{other} is not a fault"

    def _send(self, reply, length=None):
        lines = [f"HTTP/1.1 {reply.status} Mock", *(f"{name}: {value}" for name, value in reply.headers)]
        if length is not False:
            lines.append(f"Content-Length: {length or len(reply.body)}")
        head = "\r\n".join([*lines, "", ""]).encode()
        self.wfile.write(head if self.command == "HEAD" else head + reply.body)


@pytest.fixture
def upstream(environment):
    """An empty index, as the upstream of `environment`. Name it before `farm`, which reads that."""
    with MockUpstream() as mock:
        environment["WHEELFARM_UPSTREAM"] = mock.url
        yield mock


@pytest.fixture
def short_back_off(monkeypatch):
    monkeypatch.setattr(client, "FIRST_PAUSE", 0.002)
