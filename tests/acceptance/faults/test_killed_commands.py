"""A command is killed while it stops the private database, and the next one comes at once."""

import contextlib
import os
import re
import signal
from pathlib import Path

import pytest

from tests.support.commands import running, wait_for
from tests.support.processes import command_of, descendants


def checkpointer_of(server):
    return next(pid for pid in descendants(server) if "checkpointer" in "".join(command_of(pid)))


@contextlib.contextmanager
def held_still(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def assert_waits(command):
    waiting = re.compile(rf"-> FLOCK .* {command.pid} ")
    wait_for(lambda: command.poll() is not None or waiting.search(Path("/proc/locks").read_text()))
    assert command.poll() is None, command.output()


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT])
def test_the_next_command_waits_for_the_stop_that_a_killed_one_began(tmp_path, blow):
    private = {"WHEELFARM_HOME": str(tmp_path), "WHEELFARM_UPSTREAM": "http://127.0.0.1:1/simple/"}
    pid_file = tmp_path / "postgres/postmaster.pid"
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(running(private, "web", "--http", "127.0.0.1:0"))
        wait_for(lambda: "http://" in first.output())
        with held_still(checkpointer_of(int(pid_file.read_text().split()[0]))):
            first.terminate()
            wait_for(lambda: "stopping" in pid_file.read_text())
            first.send_signal(blow)
            first.wait(60)
            second = stack.enter_context(running(private, "history"))
            assert_waits(second)
        assert second.wait(120) == 0
    assert not pid_file.exists()
