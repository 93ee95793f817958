"""Runs inside the sandbox, on the target's Python from 3.9 on: unpacks a source, and runs its tests.

Its argument is a JSON file with the plan. It prints a line of JSON after the plan's marker for each test.
"""

from __future__ import annotations

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from typing import Any

_UNPACKED = Path("/tmp/source")
_SOURCE_FOLDERS = (".", "src", "lib", "python", "Lib")
# A project's own options ask for coverage, style checks and other plug-ins that are not installed here.
_OPTIONS = ["-qq", "--no-summary", "--tb=short", "--continue-on-collection-errors", "-pno:cacheprovider"]
_OPTIONS += ["-oaddopts=", "-ofilterwarnings=", "-orequired_plugins=", "-ominversion=0"]
_MAX_DETAIL = 1500


def unpack(archive: str) -> None:
    _UNPACKED.mkdir()
    if archive.endswith(".zip"):
        with zipfile.ZipFile(archive) as opened:
            opened.extractall(_UNPACKED)
    else:
        subprocess.run(["tar", "-xf", archive, "--no-same-owner", "-C", _UNPACKED], check=True)
    subprocess.run(["chmod", "-R", "u+rwX", _UNPACKED], check=True)


def put_wheel_in_place_of_source(project: Path, site: Path, names: list[str], tests: list[str]) -> None:
    """Tests would import the source beside them, which has no compiled code. So that becomes a link."""
    for name in names:
        for source in (project / folder / name for folder in _SOURCE_FOLDERS):
            if source.is_symlink() or not source.exists():
                continue
            for path in (project / each for each in tests):
                if source in path.parents and path.exists():
                    copy(path, site / name / path.relative_to(source))
            if (source / "conftest.py").exists():
                copy(source / "conftest.py", site / name / "conftest.py")
            source.rename(source.with_name(f".{name}.source"))
            source.symlink_to(site / name)


def copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, destination, dirs_exist_ok=True, ignore_dangling_symlinks=True)
    else:
        shutil.copyfile(source, destination)


class Plugin:
    """Runs the tests in a child, so that one which crashes or hangs costs only itself."""

    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan = plan
        self.output = os.dup(1)
        self.reports: list[Any] = []

    def say(self, name: str, outcome: str, detail: str = "") -> None:
        line = json.dumps([name[:1000], outcome, detail[-_MAX_DETAIL:]])
        os.write(self.output, f"\n{self.plan['marker']}{line}\n".encode())

    def pytest_configure(self, config: Any) -> None:
        for pattern in ("test*.py", "*_tests.py"):
            config.addinivalue_line("python_files", pattern)

    def pytest_collectstart(self, collector: Any) -> None:
        if collector.nodeid.endswith(".py"):
            self.say(collector.nodeid, "failed", "The interpreter ended while it imported this file.")

    def pytest_collectreport(self, report: Any) -> None:
        if report.nodeid.endswith(".py") or report.failed:
            self.say(report.nodeid, "collected" if report.passed else report.outcome, report.longreprtext)

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.reports.append(report)

    def pytest_runtestloop(self, session: Any) -> bool:
        only = self.plan["only"] and set(self.plan["only"])
        pending = [item for item in session.items if not only or item.nodeid[:1000] in only]
        for item in pending:
            self.say(item.nodeid, "pending")
        while pending:
            del pending[: self.run_in_child(pending)]
        return True

    def run_in_child(self, items: list[Any]) -> int:
        """Returns how many of them have ended."""
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                self.run(items, writing)
            finally:
                os._exit(0)
        os.close(writing)
        ended, deadline = 0, time.monotonic() + self.plan["seconds_each"]
        os.set_blocking(reading, False)
        # A process that a test has left behind may hold the pipe open, so only the child's own end counts.
        while not (status := os.waitpid(child, os.WNOHANG))[0]:
            time.sleep(0.05)
            if ticks := read_ticks(reading):
                ended, deadline = ended + ticks, time.monotonic() + self.plan["seconds_each"]
            elif time.monotonic() > deadline:
                os.kill(child, signal.SIGKILL)
        ended += read_ticks(reading)
        os.close(reading)
        if ended >= len(items):
            return ended
        code = os.waitstatus_to_exitcode(status[1])
        if code == -signal.SIGKILL:
            self.say(items[ended].nodeid, "too-slow")
        else:
            how = f"crashed with {signal.Signals(-code).name}" if -32 < code < 0 else "ended"
            self.say(items[ended].nodeid, "failed", f"The interpreter {how}.")
        return ended + 1

    def run(self, items: list[Any], ticks: int) -> None:
        worker = os.getpid()
        for item, following in zip(items, [*items[1:], None]):  # noqa: B905
            self.reports = []
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            if os.getpid() != worker:  # The test has forked, and this is its child.
                return
            if failures := [each for each in self.reports if each.failed]:
                self.say(item.nodeid, "failed", failures[0].longreprtext)
            else:
                self.say(item.nodeid, "skipped" if any(each.skipped for each in self.reports) else "passed")
            os.write(ticks, b".")


def read_ticks(pipe: int) -> int:
    try:
        return len(os.read(pipe, 2**16))
    except BlockingIOError:
        return 0


def main(plan_file: str) -> None:
    plan = json.loads(Path(plan_file).read_text())
    unpack(plan["archive"])
    project = _UNPACKED / plan["top"]
    put_wheel_in_place_of_source(project, Path(plan["site"]), plan["installed"], plan["paths"])
    os.chdir(project)
    # As `python -m pytest` has it. Debian's packages come last, so that they hide no wheel.
    sys.path[:] = [str(project), *sys.path, *plan["last_on_path"]]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    paths = [f"./{path}" for path in plan["paths"]]
    # Rewriting every assert is slow on a device, and only adds detail to the failures that are run again.
    options = [*_OPTIONS, f"--rootdir={project}", "--assert=rewrite" if plan["only"] else "--assert=plain"]
    status = __import__("pytest").main([*options, *paths], plugins=[Plugin(plan)])
    sys.stdout.flush()
    os._exit(status)


if __name__ == "__main__":
    main(sys.argv[1])
