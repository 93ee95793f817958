"""Installing a request's wheels into a fresh device root, and running a command there.

The master never imports the slave, so this runs `python -m wheelfarm_slave run`. The wheels go in as a
folder, so it needs neither a web process nor a token.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.targets import Target
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.manifests.manifest import Manifest
from wheelfarm_master.operations.building.deliver import BuildOutcome
from wheelfarm_master.operations.building.lock_file import lock_text


def run_trial(
    settings: Settings, manifest: Manifest, outcome: BuildOutcome, target: Target, command: Sequence[str]
) -> int:
    """The command's exit status. Without a command, the projects that the manifest names are imported.

    The outcome is that of a request with `with_deps`, `out` and `pins`.
    """
    folder = outcome.wheelhouses[target.name].folder
    locked = [each for each in outcome.locked if each.target == target]
    devices = [device for device in manifest.devices if device.target == target]
    (folder / "requirements.txt").write_text(lock_text(locked, devices), encoding="utf-8")
    arguments = [f"--install={folder}"]
    arguments += [
        f"--apt={name}" for name in sorted({name for each in locked for name in each.runtime_packages})
    ]
    if command:
        arguments += [f"--folder={Path.cwd()}", "--", *command]
    else:
        names = dict.fromkeys(want.name for want in manifest.wants[target.name])
        arguments += ["--offline", *(f"--import={name}" for name in names)]
    # Not in the folder, which the device can read: a mirror's URL may hold a password.
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(to_json(target), file)
        file.flush()
        return _run_slave(settings, [f"--target-file={file.name}", *arguments])


def _run_slave(settings: Settings, arguments: Sequence[str]) -> int:
    slave = ["setpriv", "--pdeathsig", "TERM", sys.executable, "-P", "-m", "wheelfarm_slave", "run"]
    variables = os.environ | {"WHEELFARM_CACHE": str(settings.cache)}
    with subprocess.Popen([*slave, *arguments], env=variables) as process:
        try:
            status = process.wait()
        finally:
            process.terminate()
    return status if status >= 0 else 128 - status
