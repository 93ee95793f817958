"""A stand-in for a user's device: the target's compiler-free root, with pip and the host's network."""

import os
import sys
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from wheelfarm_common.model.targets import Target
from wheelfarm_slave.building.downloads import Downloads
from wheelfarm_slave.building.environments import own_pip
from wheelfarm_slave.building.python_archive import fetch_python
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox import machine, runner
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.root import ENVIRONMENT

_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_NAME_SERVICE_FILES = (Path("/etc/resolv.conf"), Path("/etc/hosts"))
_PASSED_VARIABLES = ("TERM", "http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_CHANGES_MB = 4096
_WHEELS = "/opt/wheelfarm-wheels"
_START = Mount(Path(__file__).with_name("building") / "inside/device_start.py", "/opt/wheelfarm-start.py")


def run_on_device(
    target: Target,
    cache: Path,
    command: Sequence[str],
    *,
    debian_packages: Sequence[str] = (),
    folder: Path | None = None,
    wheels: Path | None = None,
    imports: Sequence[str] = (),
    offline: bool = False,
) -> int:
    """Run a command as on a fresh device, on this process's standard streams, and return its exit status.

    `python` and `pip` are those of an empty virtual environment, which is thrown away afterwards. The folder
    is writable, has the same path as on the host, and is where the command starts. The command can reach
    whatever this machine can, so this is no place for a stranger's code, unless it is `offline`.

    `wheels` is a folder with a hashed requirements.txt and its wheels, which are installed first. Then the
    modules of the projects in `imports` are imported.
    """
    mounts, environment = ([], {}) if offline else network_access()
    if wheels:
        mounts += [Mount(wheels, _WHEELS), _START]
        command = ["python3", "-I", _START.destination, _WHEELS, *imports, "--", *command]
    if folder:
        mounts.append(Mount(folder, str(folder.resolve()), writable=True))
    with Cache(cache) as held, closing(Downloads(upstream="")) as downloads:
        roots = Roots(
            target, held, lambda text: print(text, file=sys.stderr), partial(fetch_python, downloads, None)
        )
        return runner.run(
            roots.runtime(debian_packages).with_layers(own_pip(roots, ENVIRONMENT)),
            command,
            output=None,
            mounts=mounts,
            environment=environment,
            directory=str(folder.resolve()) if folder else "/tmp",
            network=not offline,
            changes_mb=_CHANGES_MB,
        ).exit_status


def network_access() -> tuple[list[Mount], dict[str, str]]:
    """The mounts and variables with which pip in a root reaches what this machine reaches."""
    mounts = [Mount(path, str(path)) for path in _NAME_SERVICE_FILES if path.exists()]
    environment = {name: os.environ[name] for name in _PASSED_VARIABLES if name in os.environ}
    environment["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"
    if bundle := machine.certificate_bundle():
        mounts.append(Mount(bundle, _CERTIFICATES))
        environment |= {"PIP_CERT": _CERTIFICATES, "SSL_CERT_FILE": _CERTIFICATES}
    return mounts, environment
