"""What the owner of an application waits for, with uv on this PC and `wheelfarm status` as the baselines.

    python -m benchmarks.application [-r FILE] [--target T] [--cache FOLDER] [--skip-edit]

The requirements are Moonraker's. An untimed lock in another home first makes the roots and the layers of
build requirements, unless a cache is given that has served such a lock.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.figures import show
from benchmarks.latency import seconds
from tests.support.clients import install_clients
from tests.support.commands import PROGRAMS, wheelfarm
from wheelfarm_master.config.settings import configured_index

MOONRAKER = (
    *("apprise==1.9.8", "dbus-fast==3.1.2", "distro==1.9.0", "importlib-metadata==8.7.1"),
    *("inotify-simple==2.0.1", "jinja2==3.1.6", "ldap3==2.9.1", "libnacl==2.1.0", "paho-mqtt==2.1.0"),
    *("pillow==12.2.0", "preprocess-cancellation==0.2.1", "pyserial==3.4", "python-periphery==2.4.1"),
    *("streaming-form-data==1.19.1", "tornado==6.5.6", "ifaddr==0.2.0"),
)
"""The newest that its file allowed in June 2026. It ships its own wheel of zeroconf, which needs ifaddr."""
REPEATS = 5

PART = """
#include <regex>
#include <string>
extern "C" long part{number}(const char *s) {{ return std::regex_search(s, std::regex("a{{{edit}}}b")); }}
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


def median(work, *arguments):
    return statistics.median(seconds(work, *arguments) for _ in range(REPEATS))


def idle_seconds():
    """Of this machine's average core, since it started."""
    return float(Path("/proc/uptime").read_text().split()[1]) / os.cpu_count()


def at_most(what, taken, baseline, name, goal):
    ratio = taken / baseline
    show(
        what, f"{taken:.2f} s", f"{ratio:.2f}x {name} ({baseline:.2f} s), at most {goal:.2g}x", ratio <= goal
    )


class Farm:
    def __init__(self, home, cache, target):
        self.home, self.cache, self.target = home, cache, target
        self.variables = {"WHEELFARM_HOME": str(home), "WHEELFARM_CACHE": str(cache)}
        self.variables["WHEELFARM_DEFAULT_TARGET"] = target

    def run(self, *arguments):
        return wheelfarm(self.variables, *arguments, timeout=None).stdout

    def without_installed_wheels(self, cache):
        """The same farm, with a cache that shares all but the layers of wheels."""
        for kind in self.cache.glob("v*/*"):
            link = cache / kind.relative_to(self.cache)
            link.parent.mkdir(parents=True, exist_ok=True)
            if kind.name != "installed":
                link.symlink_to(kind)
        return Farm(self.home, cache, self.target)

    def processor_seconds(self, requirements):
        """Of the application's runs of pip, as their logs give it."""
        total = 0.0
        for result in json.loads(self.run("build", "-r", requirements, "--with-deps", "--json")):
            if result["attempt"]:
                log = self.run("log", f"{result['name']}=={result['version']}")
                total += sum(map(float, re.findall(r"processor time of the build: ([\d.]+) s", log)))
        return total

    def pip_on_a_device(self, lock):
        self.run("build", "-r", lock, "--out", lock.parent / "wheels")
        command = [
            PROGRAMS / "wheelfarm-slave",
            "run",
            "--target",
            self.target,
            "--folder",
            lock.parent,
            "--",
        ]
        command += ["pip", "install", "--quiet", "--no-index", "--find-links", "wheels", "-r", lock.name]
        return seconds(lambda: subprocess.run(command, env=os.environ | self.variables, check=True))


def uv_on_this_pc(folder):
    """With a warm cache: the seconds to lock again, and to make a fresh environment from the lock."""
    variables = {"UV_CACHE_DIR": str(folder / "uv"), "UV_DEFAULT_INDEX": configured_index()}
    variables |= {"UV_PYTHON": sys.executable, "UV_NATIVE_TLS": "1"}

    def uv(*arguments):
        command = [install_clients() / "uv", "--quiet", *arguments]
        subprocess.run(command, cwd=folder, env=os.environ | variables, check=True)

    def lock():
        uv("pip", "compile", "requirements.txt", "--generate-hashes", "--output-file", "uv.txt")

    def install():
        uv("venv", "--clear", "venv")
        uv("pip", "sync", "--python", "venv/bin/python", "uv.txt")

    lock()
    install()
    return median(lock), median(install)


def time_application(farm, folder):
    requirements, lock = folder / "requirements.txt", folder / "requirements.lock"
    locking = ["build", "-r", requirements, "--lock", lock]
    farm.run("status")
    before = idle_seconds()
    first_lock = seconds(farm.run, *locking)
    idle = (idle_seconds() - before) / first_lock
    ideal = farm.processor_seconds(requirements) / os.cpu_count()
    status, lock_again = median(farm.run, "status"), median(farm.run, *locking)
    # A device's Debian packages and its pip are there, and none of the lock's wheels.
    farm.run("try", "-r", lock, "--", "true")
    farm = farm.without_installed_wheels(folder.parent / "device-cache")
    farm.run("try", "six", "--", "true")
    first_try = seconds(farm.run, "try", "-r", lock, "--", "true")
    try_again = median(farm.run, "try", "-r", lock, "--", "true")
    uv_lock, uv_install = uv_on_this_pc(folder)
    python = median(subprocess.run, [sys.executable, "-c", "pass"])

    print(f"{len(re.findall(r'^[a-z0-9]', lock.read_text(), re.MULTILINE))} releases for {farm.target}")
    show("wheelfarm status", f"{status:.2f} s", f"{status / python:.0f}x Python's own start")
    at_most("the first lock", first_lock, ideal, "its builds' processor time over the cores", 1.2)
    show("  the share of it for which a core was idle", f"{idle:.0%}", "")
    at_most("build --lock, with nothing to do", lock_again, status, "status", 2)
    show("  against uv pip compile", f"{lock_again / uv_lock:.1f}x", f"uv: {uv_lock:.2f} s")
    at_most("try -r LOCK -- true, the first time", first_try, farm.pip_on_a_device(lock), "pip there", 1 / 3)
    at_most("try -r LOCK -- true, again", try_again, status, "status", 2)
    show("  against uv venv and uv pip sync", f"{try_again / uv_install:.1f}x", f"uv: {uv_install:.2f} s")


def time_an_edit(farm, project):
    project.mkdir()
    (project / "setup.py").write_text(SETUP)
    (project / "module.cpp").write_text(MODULE)
    for number in range(11):
        (project / f"part{number}.cpp").write_text(PART.format(number=number, edit=1))
    first = seconds(farm.run, "build", project)
    (project / "part0.cpp").write_text(PART.format(number=0, edit=2))
    at_most(
        "12 C++ files, after an edit to one", seconds(farm.run, "build", project), first, "the first", 0.25
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-r", dest="file", type=Path, help="a requirements file, in place of Moonraker's")
    parser.add_argument("--target", default="bookworm-armv7l")
    parser.add_argument("--cache", type=Path, help="a cache that has served a lock of them")
    parser.add_argument("--skip-edit", action="store_true", help="leave out the own C++ project")
    arguments = parser.parse_args()
    requirements = arguments.file.read_text() if arguments.file else "\n".join(MOONRAKER)
    with tempfile.TemporaryDirectory() as scratch:
        folder, cache = Path(scratch, "application"), (arguments.cache or Path(scratch, "cache")).absolute()
        folder.mkdir()
        os.chdir(folder)
        (folder / "requirements.txt").write_text(requirements)
        if not arguments.cache:
            warm_up = Farm(Path(scratch, "warm-up"), cache, arguments.target)
            warm_up.run("build", "-r", "requirements.txt", "--with-deps")
        farm = Farm(Path(scratch, "home"), cache, arguments.target)
        time_application(farm, folder)
        if not arguments.skip_edit:
            time_an_edit(farm, Path(scratch, "parts"))


if __name__ == "__main__":
    main()
