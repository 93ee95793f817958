"""What a version of wheelfarm offers, and what it says about a home, seen only from outside."""

import contextlib
import hashlib
import json
import os
import re
import subprocess
from datetime import UTC, datetime

import requests

from tests.support.commands import PROGRAMS, free_port, running, wait_for, wheelfarm
from tests.support.projects import write_sdist
from tests.support.wheels import make_wheel

TARGET = "bookworm-x86_64"
UPLOADED = datetime(2024, 1, 1, tzinfo=UTC)
_WITH_SDISTS = ("plain", "skipped", "yanked", "removed", "supplied", "pending", "fallback", "reserved")
PROJECTS = (*_WITH_SDISTS, "linked", "broken", "imported", "examined", "own")
WRAPPER = {"wrapper.py": "import ctypes\nctypes.CDLL('libyaml-0.so.2')\n"}
_PLAIN = "from setuptools import setup\nsetup(name={!r}, version='1.0', py_modules=['module'])\n"
_LINKED = {
    "setup.py": "from setuptools import Extension, setup\n"
    "setup(name='linked', version='1.0', ext_modules=[Extension('linked', ['m.c'], libraries=['yaml'])])\n",
    "m.c": "#include <Python.h>\n#include <yaml.h>\n"
    'static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "linked"};\n'
    "PyMODINIT_FUNC PyInit_linked(void) { yaml_get_version_string(); return PyModule_Create(&module); }\n",
}
# These differ from one run to the next, or by design from one version to the next.
_CHANGING = {"disk_free_mb", "last_hour", "poll", "remedy", "file_url", "pypi_url", "piwheels_url"}
_CHANGING |= {"upload-time"}


def fill_upstream(upstream, folder):
    upstream.pass_through("pip", "setuptools", "wheel")
    sources = {name: {"setup.py": _PLAIN.format(name), "module.py": ""} for name in _WITH_SDISTS}
    sources |= {"linked": _LINKED, "broken": {"setup.py": "print 'Python 2'\n"}}
    for name, files in sources.items():
        upstream.add(write_sdist(folder, name, "1.0", files), uploaded=UPLOADED)
    wheels = [
        make_wheel(folder, "supplied"),
        make_wheel(folder, "examined", files=WRAPPER),
        # Only other PCs get its extension, and a build of its sdist makes none.
        make_wheel(folder, "fallback"),
        make_wheel(folder, "fallback", tag="cp311-cp311-musllinux_1_2_x86_64"),
    ]
    for wheel in wheels:
        upstream.add(wheel, uploaded=UPLOADED)


class Installation:
    """The commands in one folder of programs, on one home."""

    def __init__(self, programs, environment):
        self._programs, self.environment = programs, environment

    def run(self, *arguments, program="wheelfarm", statuses=(0,)):
        command = [self._programs / program, *map(str, arguments)]
        if command[0] == PROGRAMS / "wheelfarm":
            done = wheelfarm(self.environment, *arguments, status=None)
        else:
            done = subprocess.run(command, env=os.environ | self.environment, capture_output=True, text=True)
        assert done.returncode in statuses, f"{arguments}: {done.stdout}{done.stderr}"
        return done.stdout

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json", statuses=(0, 1)))

    def running(self, *arguments):
        return running(self.environment, *arguments, program=self._programs / "wheelfarm")

    @contextlib.contextmanager
    def serving(self):
        address = f"127.0.0.1:{free_port()}"
        with self.running("web", "--http", address) as web:
            wait_for(lambda: "Serving" in web.output())
            yield f"http://{address}"


def offered(checkout):
    """The commands with their flags, and the keys of each table, as a checkout's reference lists them."""
    reference = checkout / "docs/reference"
    sections = re.findall(
        r"^##+ ([\w-]+)\n\n```\n(.*?)```", (reference / "commands.md").read_text(), re.M | re.S
    )
    found = {name: sorted(set(re.findall(r"(?:^  |, )(--?[\w-]+)", text, re.M))) for name, text in sections}
    for page in ("settings", "recipes", "protocol"):
        found[f"{page}.md"] = re.findall(r"^\| `([\w-]+)", (reference / f"{page}.md").read_text(), re.M)
    return found


def answers(farm, projects):
    """What the commands and the routes say about the home. Nothing here changes a job or a wheel."""
    found = {f"show {name}": farm.json("show", name) for name in projects}
    found |= {command: farm.json(command) for command in ("status", "history", "check")}
    found |= {f"log {name}": _digest(farm.run("log", name).encode()) for name in ("linked", "broken")}
    found |= {command: farm.run(command) for command in ("watch", "private")}
    found["token list"] = [line.split()[0] for line in farm.run("token", "list").splitlines()]
    found["list"] = farm.json("list")
    with farm.serving() as site:
        files = []
        for name in projects:
            path = f"/{TARGET}/simple/{name}/?format=application/vnd.pypi.simple.v1%2Bjson"
            page = requests.get(site + path, timeout=60).json()
            page["files"] = [file for file in page["files"] if file["url"].startswith("../")]
            files += [file["url"].removeprefix("../../..") for file in page["files"]]
            found[path] = page
        for path in ("/packages.json", *(f"/project/{name}/json" for name in projects)):
            found[path] = requests.get(site + path, timeout=60).json()
        for path in (*files, *(f"{file}.metadata" for file in files), "/build/1/log/1.txt"):
            found[path] = _digest(requests.get(site + path, timeout=60).content)
        for path in (
            *("/", "/healthz", "/search?q=plain", "/farm", "/farm/", "/simple/", "/simple/Plain"),
            *("/project/plain", "/project/plain/", "/project/plain/json/", "/project/plain/badge.svg"),
            *("/build/1", "/build/1/", "/simple/unknown/", "/project/unknown/json"),
        ):
            reply = requests.get(site + path, allow_redirects=False, timeout=60)
            found[path] = [reply.status_code, reply.headers.get("content-type", "").partition(";")[0]]
        found["/build/1/live"] = sorted(requests.get(f"{site}/build/1/live?offset=0", timeout=60).json())
        metrics = requests.get(f"{site}/metrics", timeout=60).text
        found["/metrics"] = re.findall(r"^# TYPE (.*)", metrics, re.M)
    return found


def _digest(content):
    return hashlib.sha256(content).hexdigest()


def losses(old, new, where=""):
    """Whatever the old value held that the new one lacks. New keys and new items are no loss."""
    if where.endswith(".warnings"):
        # A warning may be reworded, but not dropped.
        return [] if len(new) >= len(old) else [f"{where} was {old!r}, and is {new!r}"]
    if isinstance(old, dict) and isinstance(new, dict):
        lost = [f"{where}.{key} is gone" for key in old if key not in new]
        kept = [key for key in old if key in new and key not in _CHANGING]
        return lost + [loss for key in kept for loss in losses(old[key], new[key], f"{where}.{key}")]
    if isinstance(old, list) and new and isinstance(new, list):
        return [loss for item in old for loss in min((losses(item, each, where) for each in new), key=len)]
    return [] if old == new else [f"{where} was {old!r}, and is {new!r}"]
