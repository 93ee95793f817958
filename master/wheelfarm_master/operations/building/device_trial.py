"""Installing a request's wheels into a fresh device root, and running a command there.

The master never imports the slave, so this runs `python -m wheelfarm_slave run`. The wheels go in as a
folder, so it needs neither a web process nor a token.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.targets import Target
from wheelfarm_master.config.settings import Settings


@dataclass(frozen=True)
class DeviceTrial:
    target: Target
    wheels: Path
    """A folder with the wheels, and a hashed requirements.txt that pins them."""
    debian_packages: Collection[str]
    projects: Collection[str]
    """Those to import when there is no command."""


def run_trial(settings: Settings, trial: DeviceTrial, command: Sequence[str]) -> int:
    """Returns the command's exit status."""
    arguments = [f"--install={trial.wheels}", *(f"--apt={name}" for name in sorted(trial.debian_packages))]
    if command:
        secrets = filter(None, (settings.home, settings.tls_key))
        arguments += [f"--folder={Path.cwd()}", *(f"--hide={path}" for path in secrets), "--", *command]
    else:
        arguments += ["--offline", *(f"--import={name}" for name in trial.projects)]
    with json_file(trial.target) as descriptor:
        return run_slave(
            settings.cache, ["run", f"--target-file=/dev/fd/{descriptor}", *arguments], descriptor
        )


@contextmanager
def json_file(record: object) -> Iterator[int]:
    """The descriptor of a file without a name, which no sandbox can find. A URL in it may hold a password."""
    with tempfile.TemporaryFile("w") as file:
        json.dump(to_json(record), file)
        file.flush()
        yield file.fileno()


def run_slave(cache: Path, arguments: Sequence[str], descriptor: int) -> int:
    """Run a command of the slave on this process's standard streams, and return its exit status."""
    slave = ["setpriv", "--pdeathsig", "TERM", sys.executable, "-P", "-m", "wheelfarm_slave"]
    variables = os.environ | {"WHEELFARM_CACHE": str(cache)}
    with subprocess.Popen([*slave, *arguments], env=variables, pass_fds=[descriptor]) as process:
        try:
            status = process.wait()
        finally:
            process.terminate()
    return status if status >= 0 else 128 - status
