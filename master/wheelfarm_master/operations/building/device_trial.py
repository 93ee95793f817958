"""Installing a request's wheels into a fresh device root, and running a command there.

The master never imports the slave, so this runs `wheelfarm-slave run`. The wheels go in as a
folder, so it needs neither a web process nor a token.
"""

import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.targets import Target
from wheelfarm_common.system.startup import python_command
from wheelfarm_master.config.settings import Settings


@frozen
class DeviceTrial:
    wheels: Path
    """A folder with the wheels, and a hashed requirements.txt that pins them."""
    debian_packages: Collection[str]
    projects: Collection[str]
    """Those to import when there is no command."""


@contextlib.contextmanager
def waiting_device(
    settings: Settings, target: Target, command: Sequence[str]
) -> Iterator[Callable[[DeviceTrial], int]]:
    """A function that runs the trial, and returns the command's exit status.

    The slave's program starts at once, so that it loads while the wheels are being chosen.
    """
    reading, writing = os.pipe()
    with os.fdopen(writing, "wb") as rest, contextlib.ExitStack() as stack:
        with os.fdopen(reading, "rb"), json_file(target) as descriptor:
            arguments = ["run", f"--target-file=/dev/fd/{descriptor}", f"--more-arguments={reading}"]
            slave = stack.enter_context(_slave(settings.cache, arguments, [descriptor, reading]))

        def run(trial: DeviceTrial) -> int:
            # A slave that has ended has said why.
            with contextlib.suppress(BrokenPipeError), rest:
                rest.write(json.dumps(_arguments(settings, trial, command)).encode())
            return _exit_status(slave)

        yield run


def _arguments(settings: Settings, trial: DeviceTrial, command: Sequence[str]) -> list[str]:
    arguments = [f"--install={trial.wheels}", *(f"--apt={name}" for name in sorted(trial.debian_packages))]
    if not command:
        return [*arguments, "--offline", *(f"--import={name}" for name in trial.projects)]
    secrets = filter(None, (settings.home, settings.tls_key))
    return [*arguments, f"--folder={Path.cwd()}", *(f"--hide={path}" for path in secrets), "--", *command]


@contextlib.contextmanager
def json_file(record: object) -> Iterator[int]:
    """The descriptor of a file without a name, which no sandbox can find. A URL in it may hold a password."""
    with tempfile.TemporaryFile("w") as file:
        json.dump(to_json(record), file)
        file.flush()
        yield file.fileno()


def run_slave(cache: Path, arguments: Sequence[str], descriptor: int) -> int:
    """Run a command of the slave on this process's standard streams, and return its exit status."""
    with _slave(cache, arguments, [descriptor]) as slave:
        return _exit_status(slave)


@contextlib.contextmanager
def _slave(
    cache: Path, arguments: Sequence[str], descriptors: list[int]
) -> Iterator[subprocess.Popen[bytes]]:
    program = ["setpriv", "--pdeathsig", "TERM", *python_command("wheelfarm_slave.main")]
    variables = os.environ | {"WHEELFARM_CACHE": str(cache)}
    with subprocess.Popen([*program, *arguments], env=variables, pass_fds=descriptors) as process:
        try:
            yield process
        finally:
            process.terminate()


def _exit_status(slave: subprocess.Popen[bytes]) -> int:
    status = slave.wait()
    return status if status >= 0 else 128 - status
