"""Running `wheelfarm` in a fork of a process that has done its imports, which take most of a command's time.

The fork has its own variables, folder and streams, and starts at the real entry point.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from wheelfarm_master.cli.main import COMMANDS, main

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [__name__, *sorted({f"wheelfarm_master.cli.{entry.module}" for entry in COMMANDS.values()})]
)
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_")


def can_fork(environment):
    """Python reads some variables only as it starts."""
    return not any(name.startswith(_READ_AT_START) for name in environment)


def run_forked(command, env, timeout, input="", cwd="."):
    """As `subprocess.run`, with the output captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_text(input)
        fork = _FORKS.Process(target=_run, args=(list(map(str, command)), env, Path(cwd).absolute(), streams))
        fork.start()
        try:
            fork.join(timeout)
            if fork.exitcode is None:
                raise subprocess.TimeoutExpired(command, timeout)
        finally:
            fork.kill()
        return subprocess.CompletedProcess(
            command, fork.exitcode, *(file.read_text() for file in streams[1:])
        )


def _run(command, variables, folder, streams):
    os.environ.clear()
    os.environ.update({name: os.fspath(value) for name, value in variables.items()})
    os.chdir(folder)
    for number, file in enumerate(streams):
        with file.open("a" if number else "r") as opened:
            os.dup2(opened.fileno(), number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    sys.argv = command
    main()
