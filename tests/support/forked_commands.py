"""Running a command in a fork of a process that has done its imports, which take most of a command's time.

The fork has its own variables, folder, streams and session, and starts at the real entry point.
"""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from wheelfarm_master.cli import main as master
from wheelfarm_slave import main as slave

_ENTRY_POINTS = {"wheelfarm": master.main, "wheelfarm-slave": slave.main}
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        __name__,
        *sorted({f"wheelfarm_master.cli.{entry.module}" for entry in master.COMMANDS.values()}),
        *("sqlalchemy.dialects.postgresql.psycopg2", "wheelfarm_master.runtime.master"),
        *("wheelfarm_master.web.server", "wheelfarm_master.web.app", "wheelfarm_slave.service.loop"),
    ]
)
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_")


def can_fork(command, environment):
    """Only in a test: a benchmark must start Python anew. Python reads some variables only as it starts."""
    return (
        "PYTEST_CURRENT_TEST" in os.environ
        and Path(command[0]).name in _ENTRY_POINTS
        and not any(name.startswith(_READ_AT_START) for name in environment)
    )


class Fork:
    """As `subprocess.Popen`. `streams` are the paths of its standard input, output and error."""

    def __init__(self, command, variables, streams, cwd="."):
        self._command = list(map(str, command))
        self._process = _FORKS.Process(
            target=_run, args=(self._command, variables, Path(cwd).absolute(), streams)
        )
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self._command, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run_forked(command, variables, timeout, input="", cwd="."):
    """As `subprocess.run`, with the output captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_text(input)
        fork = Fork(command, variables, streams, cwd)
        try:
            status = fork.wait(timeout)
        finally:
            fork.kill()
        return subprocess.CompletedProcess(command, status, *(file.read_text() for file in streams[1:]))


def _run(command, variables, folder, streams):
    os.setsid()
    os.environ.clear()
    os.environ.update({name: os.fspath(value) for name, value in variables.items()})
    os.chdir(folder)
    for number, file in enumerate(streams):
        with Path(file).open("a" if number else "r") as opened:
            os.dup2(opened.fileno(), number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    sys.argv = command
    _ENTRY_POINTS[Path(command[0]).name]()
