"""A stand-in for a user's device: the target's compiler-free root, with pip and the host's network."""

import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Tarball, Target
from wheelfarm_common.protocol.enrolment import SlaveConfig
from wheelfarm_slave.building.device_environment import device_root
from wheelfarm_slave.building.wheel_layers import CERTIFICATES
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox import machine, runner
from wheelfarm_slave.sandbox.isolation import Mount

_NAME_SERVICE_FILES = (Path("/etc/resolv.conf"), Path("/etc/hosts"))
_PASSED_VARIABLES = ("TERM", "http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_CHANGES_MB = 4096
_START = Mount(Path(__file__).with_name("building") / "inside/device_start.py", "/opt/wheelfarm-start.py")


@frozen
class DeviceSetup:
    target: Target
    debian_packages: Sequence[str] = ()
    wheels: Path | None = None
    """A folder with a hashed requirements.txt and its wheels, to install."""
    folder: Path | None = None
    """The host's folder that it may write to. It has the same path there, and commands start in it."""
    hidden: Sequence[Path] = ()
    """Files and folders of the host that it must not see, should they lie in that folder."""
    offline: bool = False


def run_on_device(
    device: DeviceSetup, cache: Path, command: Sequence[str], imports: Sequence[str] = ()
) -> int:
    """Import the projects' modules, and then run the command on this process's standard streams.

    Returns the exit status. All that it changes outside the device's folder is thrown away. Unless the device
    is offline it can reach whatever this machine can, so this is no place for a stranger's code.
    """
    mounts, environment = ([], {}) if device.offline else network_access()
    # A shell gives the usual message and status for a command that is not there.
    command = ["/bin/sh", "-c", 'exec "$@"', "device", *command]
    if imports:
        mounts.append(_START)
        command = ["python3", "-I", _START.destination, *imports, "--", *command]
    with (
        Cache(cache, SlaveConfig.cache_limit_mb) as held,
        tempfile.TemporaryDirectory() as empty,
    ):
        if device.folder:
            mounts += shared_folder(device.folder, [*device.hidden, cache], Path(empty))
        roots = Roots(device.target, held, lambda text: print(text, file=sys.stderr), _fetch_tarball)
        return runner.run(
            device_root(roots, device.debian_packages, device.wheels),
            command,
            output=None,
            mounts=mounts,
            environment=environment,
            directory=str(device.folder.resolve()) if device.folder else "/tmp",
            network=not device.offline,
            changes_mb=_CHANGES_MB,
        ).exit_status


def _fetch_tarball(tarball: Tarball, destination: Path) -> None:
    # Few runs get here, and importing an HTTP client would take a third of the others' time.
    from wheelfarm_slave.building.downloads import Downloads
    from wheelfarm_slave.building.python_archive import fetch_python

    with closing(Downloads(upstream="")) as downloads:
        fetch_python(downloads, None, tarball, destination)


def shared_folder(folder: Path, hidden: Sequence[Path], empty: Path) -> list[Mount]:
    """The mounts that give a sandbox the folder, with an empty one in place of all that is hidden."""
    folder = folder.resolve()
    secrets = {path.resolve() for path in hidden}
    writable, covers = {folder}, []
    for secret in sorted(secrets):
        if folder.is_relative_to(secret):
            raise UsageError(
                f"The device can't be given {folder}, since the farm keeps its own files in {secret}",
                "Start in your project's folder, and keep that outside the farm's home and cache.",
            )
        if secret.is_relative_to(folder) and secrets.isdisjoint(secret.parents) and secret.exists():
            covers.append(Mount(empty if secret.is_dir() else Path(os.devnull), str(secret)))
            # A mount point can't be renamed, so no command can move the secret into the sight of the next.
            writable.update(parent for parent in secret.parents if parent.is_relative_to(folder))
    return [*(Mount(path, str(path), writable=True) for path in sorted(writable)), *covers]


def network_access() -> tuple[list[Mount], dict[str, str]]:
    """The mounts and variables with which pip in a root reaches what this machine reaches."""
    mounts = [Mount(path, str(path)) for path in _NAME_SERVICE_FILES if path.exists()]
    environment = {name: os.environ[name] for name in _PASSED_VARIABLES if name in os.environ}
    environment["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"
    if bundle := machine.certificate_bundle():
        mounts.append(Mount(bundle, CERTIFICATES))
        environment |= {"PIP_CERT": CERTIFICATES, "SSL_CERT_FILE": CERTIFICATES}
    return mounts, environment
