"""Visiting the pages: headless Chromium, a plain client, and servers for them."""

import contextlib
import os
import shutil
import socket
import threading

import requests
import uvicorn
from selenium import webdriver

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
