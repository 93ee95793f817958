"""Running the real commands, as a user would."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.forked_commands import Fork, can_fork, run_forked

PROGRAMS = Path(sys.executable).parent


def wait_for(condition, timeout=60, interval=0.05):
    """The first true value that `condition` returns. In a test, a long wait asks less often."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"{condition} was still false after {timeout} s"
        slower = min(waited / 10, 0.25) if "PYTEST_CURRENT_TEST" in os.environ else 0
        time.sleep(max(interval, slower))
    return value


_reserved = []


def free_port():
    """A loopback port that the system gives to nobody else for as long as this process runs.

    It stays bound without listening. So it refuses connections, and a server with SO_REUSEADDR can take it.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _reserved.append(holder)
    return holder.getsockname()[1]


def wheelfarm(environment, *arguments, status=0, prefix=(), timeout=540, **options):
    """Run `wheelfarm`, and check its exit status (unless that is None) and that it shows no traceback.

    In a test it is a fork, unless it needs more than a fork can have. In a benchmark, Python starts anew.
    """
    command, variables = [*prefix, PROGRAMS / "wheelfarm", *map(str, arguments)], os.environ | environment
    if options.keys() <= {"input", "cwd"} and can_fork(command, environment):
        done = run_forked(command, variables, timeout, **options)
    else:
        options = {"input": ""} | options
        done = subprocess.run(
            command, env=variables, capture_output=True, text=True, timeout=timeout, **options
        )
    assert "Traceback (most recent call last)" not in done.stderr or status == 1, done.stderr
    assert 'wheelfarm_master/cli/main.py", line' not in done.stderr, done.stderr
    assert status is None or done.returncode == status, f"{done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def wheelfarm_json(environment, *arguments, **options):
    return json.loads(wheelfarm(environment, *arguments, "--json", **options).stdout)


@contextlib.contextmanager
def running(environment, *arguments, program="wheelfarm", prefix=(), echo=True):
    """A command in the background. `process.output()` is what it has printed so far."""
    command, variables = [*prefix, PROGRAMS / program, *map(str, arguments)], os.environ | environment
    with tempfile.NamedTemporaryFile() as output:
        if can_fork(command, environment):
            process = Fork(command, variables, [os.devnull, output.name, output.name])
        else:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.STDOUT}
            process = subprocess.Popen(command, env=variables, start_new_session=True, **streams)
        process.output = lambda: Path(output.name).read_text(errors="replace")
        try:
            yield process
        finally:
            process.send_signal(signal.SIGCONT)
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()
                if echo:
                    print(f"--- {program} {' '.join(map(str, arguments))}\n{process.output()[-6000:]}")
