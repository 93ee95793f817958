"""`outdated`, `watch` and `export`, for the files of one application."""

import os
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.clients import install_clients
from tests.support.repositories import pyproject, write_files
from tests.support.site import publish
from tests.support.upstream_catalogue import query
from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.states import Reason

pytest_plugins = ["tests.support.workshop"]
PI, PC = "bookworm-armv7l", "bookworm-x86_64"


def requirements(folder, text):
    return write_files(folder, {"app.txt": text}) / "app.txt"


def test_outdated_says_how_the_farm_stands_with_each_newer_release(workshop, farm, tmp_path):
    for version in ("1.0", "2.0", "4.0", "5.0rc1"):
        workshop.sdist("gpio", version)
    workshop.sdist("gpio", "3.0", fails=Reason.COMPILE_ERROR)
    workshop.wheel("web", "1.0")
    workshop.wheel("web", "2.0")
    workshop.wheel("web", "3.0", listed={"yank": "broken"})
    workshop.wheel("current", "1.0")
    workshop.wheel("ours", "99.0")
    workshop.run("private", "ours")
    publish(farm, "ours", "1.1")
    workshop.run("build", "gpio==2.0", "gpio==3.0")
    before = [query(farm, f"SELECT count(*) FROM {table}") for table in ("projects", "jobs", "actions")]

    file = requirements(tmp_path, "gpio==1.0\nweb==1.0\ncurrent==1.0\nours==1.0\nloose>=1")
    run = workshop.run("outdated", "-r", file, "--json")
    assert {
        pin["name"]: [(each["version"], each["state"]) for each in pin["newer"]] for pin in run.results
    } == {
        "gpio": [("4.0", "untried"), ("3.0", "failed"), ("2.0", "built")],
        "ours": [("1.1", "built")],
        "web": [("2.0", "upstream")],
    }
    assert run.status == 0 and "not pinned: loose" in run.stderr
    rows = [
        " ".join(line.split())
        for line in workshop.run("outdated", "-r", file, "--target", PI, "--target", PC).stdout.splitlines()
    ]
    assert rows[1:3] == [
        f"gpio 1.0 {PI} 4.0 untried 3.0 untried, 2.0 untried",
        f"gpio 1.0 {PC} 4.0 untried 3.0 failed (compile-error), 2.0 built",
    ]
    assert [
        query(farm, f"SELECT count(*) FROM {table}") for table in ("projects", "jobs", "actions")
    ] == before

    workshop.upstream.fail(403)
    unreachable = workshop.run("outdated", "-r", requirements(tmp_path, "current==1.0"))
    assert (unreachable.status, unreachable.stdout) == (1, "")


def test_watch_follows_what_a_file_takes_from_upstream_on_the_targets_that_need_it(idle_workshop, tmp_path):
    for name in ("gpio", "web", "ours", "local"):
        idle_workshop.sdist(name)
    idle_workshop.run("private", "ours")
    lines = "gpio==0.1 ; platform_machine == 'armv7l'\nweb\nours==1\nlocal @ git+https://code.example/local"
    run = idle_workshop.run("watch", "-r", requirements(tmp_path, lines), "--target", PI, "--target", PC)
    assert (run.status, idle_workshop.run("watch").stdout) == (0, f"gpio: {PI}\nweb: {PI}, {PC}\n")


@pytest.fixture
def static_host(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as host:
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{host.server_port}"
        host.shutdown()


def test_an_applications_export_is_the_only_index_that_pip_and_uv_need(workshop, static_host, tmp_path):
    workshop.sdist("gpio", "1.0+pi", "web")
    workshop.wheel("web", "1.0")
    workshop.sdist("unrelated")
    workshop.run("build", "unrelated")
    folder, lock = tmp_path / "fleet" / "greenhouse", tmp_path / "app.lock"
    workshop.run("build", "gpio", "--lock", lock, "--target", PC)
    workshop.run("export", folder, "-r", lock, "--target", PC)
    assert sorted(path.name for path in folder.iterdir()) == [
        ".wheelfarm-application",
        PC,
        "files",
        "provenance.pub",
        "simple",
    ]
    assert [path.name for path in folder.glob("files/*/*.sigstore.json")] == [
        "gpio-1.0+pi-py3-none-any.whl.sigstore.json"
    ]
    assert "0 changes" in workshop.run("export", folder, "-r", lock, "--target", PC).stdout

    workshop.upstream.fail(403)
    index = ["--index-url", f"{static_host}/fleet/greenhouse/{PC}/simple/", "--no-cache-dir"]
    clients = install_clients()
    commands = {
        "pip": [clients / "pip", "install", "--require-hashes", "-r", lock, "--disable-pip-version-check"],
        "uv": [clients / "uv", "pip", "install", "--python", sys.executable, "--no-config", "gpio"],
    }
    for name, command in commands.items():
        subprocess.run(
            [*command, *index, "--target", tmp_path / name], env={"PIP_CONFIG_FILE": os.devnull}, check=True
        )
        assert sorted(path.name for path in (tmp_path / name).glob("*.py")) == ["gpio.py", "web.py"]


def test_an_export_follows_its_file_and_a_failure_leaves_it_as_it_was(workshop, tmp_path):
    app = write_files(tmp_path / "app", {"pyproject.toml": pyproject("app")})
    folder = app / "index"
    workshop.plan("app")
    workshop.wheel("old")
    workshop.sdist("broken", fails=Reason.COMPILE_ERROR)
    for lines in (f"{app}\nold", f"{app}"):
        workshop.run("export", folder, "-r", requirements(tmp_path, lines))
    assert workshop.built == ["app 1.0"]
    with pytest.raises(FarmError, match="was not written"):
        workshop.run("export", folder, "-r", requirements(tmp_path, "broken\nold"))
    assert [path.name for path in folder.glob("files/*/*.whl")] == ["app-1.0-py3-none-any.whl"]
    for mount in ("simple", f"{PC}/simple"):
        assert [path.name for path in (folder / mount).iterdir() if path.is_dir()] == ["app"]

    workshop.run("export", tmp_path / "whole")
    with pytest.raises(UsageError, match="not from a wheelfarm export of this kind"):
        workshop.run("export", tmp_path / "whole", "-r", tmp_path / "app.txt")
