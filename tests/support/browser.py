"""Visiting the pages: headless Chromium, a plain client, and servers for them."""

import contextlib
import http.server
import os
import shutil
import socket
import threading
from urllib.parse import urljoin

import requests
import uvicorn
from selenium import webdriver

from tests.support.pi_shell import HOST
from wheelfarm_master.web.pages.routes import pages_app

FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    # Chromium trusts loopback as it trusts HTTPS, and this name as it does any other machine.
    f"--host-resolver-rules=MAP {HOST} 127.0.0.1",
    "--no-proxy-server",
    "--window-size=1200,900",
)


def _program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on PATH: sudo apt install chromium chromium-driver"
    return path


def chromium():
    """A driver, to use in a `with` statement."""
    options = webdriver.ChromeOptions()
    options.binary_location = _program("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(options, webdriver.ChromeService(_program("chromedriver")))


@contextlib.contextmanager
def visitor(farm):
    """The pages alone, served from this process. Yields a function that gets a path."""
    server = uvicorn.Server(uvicorn.Config(pages_app(farm), lifespan="off", ws="none", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        site = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield lambda path, **options: requests.get(site + path, timeout=60, **options)
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


class Proxy(http.server.ThreadingHTTPServer):
    """Serves a site below /pi/ and nothing elsewhere. While `failure` is a status, it answers with that."""

    def __init__(self, site):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.site, self.failure, self.strays = site, None, []
        self.url = f"http://{HOST}:{self.server_port}/pi"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()


class _Forwarder(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        proxy = self.server
        if not self.path.startswith("/pi/"):
            proxy.strays.append(self.path)
            return self.send_error(404)
        if proxy.failure:
            return self.send_error(proxy.failure)
        headers = {"host": self.headers["host"], "x-forwarded-prefix": "/pi", "accept-encoding": "identity"}
        answer = requests.get(urljoin(proxy.site, self.path[3:]), headers=headers, allow_redirects=False)
        self.send_response_only(answer.status_code)
        for name, value in answer.headers.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(answer.content)
        return None

    def log_message(self, *details):
        pass
