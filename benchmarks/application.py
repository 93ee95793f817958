"""What the owner of an application waits for, against the last release, `status`, and uv on this PC.

    python -m benchmarks.application [-r FILE] [--target T] [--cache FOLDER] [--keep FOLDER] [PART ...]

The parts are `first-lock`, `first-try`, `again` and `edit`, and the requirements are Moonraker's. Untimed
runs make the roots and the layers of both releases. With --keep, a later run finds that done.
"""

import argparse
import contextlib
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import show
from tests.support.clients import install_clients
from tests.support.commands import wheelfarm
from wheelfarm_master.config.settings import configured_index

LAST_RELEASE = "d738889"
MOONRAKER = (
    *("apprise==1.9.8", "dbus-fast==3.1.2", "distro==1.9.0", "importlib-metadata==8.7.1"),
    *("inotify-simple==2.0.1", "jinja2==3.1.6", "ldap3==2.9.1", "libnacl==2.1.0", "paho-mqtt==2.1.0"),
    *("pillow==12.2.0", "preprocess-cancellation==0.2.1", "pyserial==3.4", "python-periphery==2.4.1"),
    *("streaming-form-data==1.19.1", "tornado==6.5.6", "ifaddr==0.2.0"),
)
"""The newest that its file allowed in June 2026. It ships its own wheel of zeroconf, which needs ifaddr."""
REPEATS = 7
LOCKING = ("build", "-r", "requirements.txt", "--lock", "requirements.lock")
TRYING = ("try", "-r", "requirements.lock", "--", "true")

PART = """
#include <regex>
#include <string>
extern "C" long part{number}(const char *s) {{ return std::regex_search(s, std::regex("a{edit}b")); }}
"""
MODULE = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "parts"};
PyMODINIT_FUNC PyInit_parts() { return PyModule_Create(&definition); }
"""
SETUP = """
import glob, setuptools
parts = setuptools.Extension("parts", sorted(glob.glob("*.cpp")))
setuptools.setup(name="parts", version="1.0", ext_modules=[parts])
"""


class Taken(NamedTuple):
    wall: float
    processor: float
    """Of the command and its children. The database's server and what runs in a sandbox are left out."""


def timed(work):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began, before = time.monotonic(), used()
    work()
    return Taken(time.monotonic() - began, used() - before)


def in_turns(*works, repeats=REPEATS):
    """Each one's medians. They take turns, so that a slow minute of the machine's slows them all."""
    rounds = [[timed(work) for work in works] for _ in range(repeats)]
    return [Taken(*map(statistics.median, zip(*each, strict=True))) for each in zip(*rounds, strict=True)]


def compare(what, taken, baseline, name, goal=None):
    text = f"{taken / baseline:.2f}x {name} ({baseline:.2f} s)" + (f", at most {goal:.2g}x" if goal else "")
    show(what, f"{taken:.2f} s", text, goal and taken <= goal * baseline)


def compare_both(what, taken, baseline, name, goal):
    compare(what, taken.wall, baseline.wall, name, goal)
    compare("  in processor time", taken.processor, baseline.processor, name)


class Farm:
    def __init__(self, home, cache, target, **variables):
        self.home, self.cache, self.target = home, cache, target
        self.variables = {"WHEELFARM_HOME": str(home), "WHEELFARM_CACHE": str(cache), **variables}
        self.variables |= {"WHEELFARM_DEFAULT_TARGET": target, "PYTHONDONTWRITEBYTECODE": ""}

    def run(self, *arguments):
        return wheelfarm(self.variables, *arguments, timeout=None).stdout

    def command(self, *arguments):
        return lambda: self.run(*arguments)

    def without_installed_wheels(self, cache):
        """The same farm, with a cache that shares all but the layers of wheels."""
        for kind in self.cache.glob("v*/*"):
            link = cache / kind.relative_to(self.cache)
            link.parent.mkdir(parents=True, exist_ok=True)
            if kind.name != "installed":
                link.symlink_to(kind)
        return Farm(self.home, cache, self.target)

    def results(self, *options):
        return json.loads(self.run(*LOCKING, "--json", *options))

    def processor_seconds(self):
        """Of the application's runs of pip, as their logs give it."""
        total = 0.0
        for result in self.results():
            if result["attempt"]:
                log = self.run("log", f"{result['name']}=={result['version']}")
                total += sum(map(float, re.findall(r"processor time of the build: ([\d.]+) s", log)))
        return total


def last_release(farm, folder):
    """A farm of the last release, on today's libraries."""
    if not (code := folder / "code").exists():
        code.mkdir(parents=True)
        archive = subprocess.check_output(["git", "archive", LAST_RELEASE], cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "x"], input=archive, cwd=code, check=True)
    path = os.pathsep.join(str(code / part) for part in ("common", "master", "migrations", "slave"))
    return Farm(folder / "home", folder / "cache", farm.target, PYTHONPATH=path)


def uv_on_this_pc():
    """With a warm cache: locking again, and making a fresh environment from the lock."""
    variables = {"UV_CACHE_DIR": "uv", "UV_DEFAULT_INDEX": configured_index()}
    variables |= {"UV_PYTHON": sys.executable, "UV_NATIVE_TLS": "1"}
    program = install_clients() / "uv"

    def uv(*arguments):
        subprocess.run([program, "--quiet", *arguments], env=os.environ | variables, check=True)

    def lock():
        uv("pip", "compile", "requirements.txt", "--generate-hashes", "--output-file", "uv.txt")

    def install():
        uv("venv", "--clear", "venv")
        uv("pip", "sync", "--python", "venv/bin/python", "uv.txt")

    return lock, install


def idle_seconds():
    """Of this machine's average core, since it started."""
    return float(Path("/proc/uptime").read_text().split()[1]) / os.cpu_count()


def time_first_lock(farm, _kept, scratch):
    farm = Farm(scratch / "new-home", farm.cache, farm.target)
    (scratch / "requirements.txt").write_text(Path("requirements.txt").read_text())
    farm.run("status")
    with contextlib.chdir(scratch):
        before = idle_seconds()
        taken = timed(farm.command(*LOCKING)).wall
        idle = (idle_seconds() - before) / taken
        ideal = farm.processor_seconds() / os.cpu_count()
    goal = f"{taken / ideal:.2f}x its builds' processor time over the cores ({ideal:.0f} s), at most 1.2x"
    show("the first lock", f"{taken:.0f} s", goal, taken <= 1.2 * ideal)
    show("  the share of it for which a core was idle", f"{idle:.0%}", "")


def time_again(farm, kept, _scratch):
    old = last_release(farm, kept / LAST_RELEASE)
    works = [old.command("status"), farm.command("status"), farm.command(*LOCKING), farm.command(*TRYING)]
    works += uv_on_this_pc()
    # Untimed, for the roots and the byte code. The lock also renews what upstream has listed.
    in_turns(*works, repeats=1)
    old_status, status, lock, trial, uv_lock, uv_install = in_turns(*works)
    compare_both("wheelfarm status", status, old_status, LAST_RELEASE, 1 / 2)
    compare_both("build --lock, with nothing to do", lock, status, "status", 2)
    compare("  against uv", lock.wall, uv_lock.wall, "uv pip compile")
    compare_both("try -r LOCK -- true, again", trial, status, "status", 2)
    compare("  against uv", trial.wall, uv_install.wall, "uv venv and uv pip sync")


def time_first_try(farm, kept, scratch):
    """The last release installs everything in each trial, so only its roots need an untimed one."""
    old = last_release(farm, kept / LAST_RELEASE)
    if not (is_warm := kept / LAST_RELEASE / "warm").exists():
        built = [f"wheels/{name}" for each in farm.results("--out=wheels") for name in each["wheels"]]
        old.run("import", *built)
        old.run(*TRYING)
        is_warm.touch()
    farm.run(*TRYING)
    # A device's Debian packages and its pip are there, and none of the lock's wheels.
    farm = farm.without_installed_wheels(scratch / "device-cache")
    farm.run("try", "six", "--", "true")
    first, old_first = in_turns(farm.command(*TRYING), old.command(*TRYING), repeats=1)
    compare("try -r LOCK -- true, the first time", first.wall, old_first.wall, LAST_RELEASE, 1 / 3)


def time_an_edit(farm, _kept, scratch):
    (project := scratch / "parts").mkdir()
    (project / "setup.py").write_text(SETUP)
    (project / "module.cpp").write_text(MODULE)
    # The compiler cache has the objects of earlier runs, so each run has other code.
    for number in range(11):
        (project / f"part{number}.cpp").write_text(PART.format(number=number, edit=time.time_ns()))
    first = timed(farm.command("build", project)).wall
    (project / "part0.cpp").write_text(PART.format(number=0, edit=time.time_ns()))
    again = timed(farm.command("build", project)).wall
    compare("12 C++ files, after an edit to one", again, first, "the first", 1 / 4)
    # This builds it without that cache.
    is_same = wheelfarm(farm.variables, "reproduce", "parts", status=None, timeout=None).returncode == 0
    show("  its bytes, against a build without the cache", "the same" if is_same else "others", "", is_same)


PARTS = {
    "first-lock": time_first_lock,
    "first-try": time_first_try,
    "again": time_again,
    "edit": time_an_edit,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-r", dest="file", type=Path, help="a requirements file, in place of Moonraker's")
    parser.add_argument("--target", default="bookworm-armv7l")
    parser.add_argument("--cache", type=Path, help="a cache of roots, in place of a new one")
    parser.add_argument("--keep", type=Path, help="a folder for the homes, which later runs use again")
    parser.add_argument("parts", nargs="*", metavar="PART")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}")
    requirements = arguments.file.read_text() if arguments.file else "\n".join(MOONRAKER)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        kept = (arguments.keep or scratch / "kept").absolute()
        farm = Farm(kept / "home", (arguments.cache or kept / "cache").absolute(), arguments.target)
        (kept / "application").mkdir(parents=True, exist_ok=True)
        os.chdir(kept / "application")
        Path("requirements.txt").write_text(requirements)
        print(f"{len(farm.results())} releases for {farm.target}", flush=True)
        for part in arguments.parts or PARTS:
            PARTS[part](farm, kept, scratch)


if __name__ == "__main__":
    main()
