"""Headless Chromium, and a web process for it to visit."""

import contextlib
import os
import shutil

import requests
from selenium import webdriver

from tests.support.commands import free_port, running, wait_for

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
def web_process(environment):
    """`wheelfarm web`, once it answers. Yields its address, with no slash at the end."""
    address = f"127.0.0.1:{free_port()}"

    def answers():
        assert process.poll() is None, process.output()
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"http://{address}/healthz", timeout=30).ok

    with running(environment, "web", "--http", address) as process:
        wait_for(answers)
        yield f"http://{address}"
        assert "Traceback" not in process.output()
