"""The command line that walls a program in: an overlay in a user namespace, and bubblewrap on top."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target
from wheelfarm_slave.sandbox import machine
from wheelfarm_slave.sandbox.host_programs import require
from wheelfarm_slave.sandbox.root import ENVIRONMENT, USER_ID

HOME = "/tmp/home"
SEARCH_PATH = f"{ENVIRONMENT}/bin:/usr/local/bin:/usr/bin:/usr/local/sbin:/usr/sbin"
DISPLACED_PROC = "/.proc"
"""At the top, so that a build can't hide its processes by renaming a folder above it."""
_SHARED_MEMORY_BYTES = 64 * 2**20

# It runs in the scratch folder, where links named 0, 1, ... stand for the layers. Their real paths may hold
# commas and colons, which mount options can't. bubblewrap mounts overlays by itself only from 0.11.
_MOUNT_SCRIPT = """
set -e
rule=$1 layers=$2 size=$3
shift 3
# Before Linux 6.7 a namespace has no binfmt_misc of its own, and the host's registration serves.
if [ -n "$rule" ] && mount -t binfmt_misc binfmt_misc binfmt 2>/dev/null; then
    printf %s "$rule" > binfmt/register
fi
# Podman's filter of system calls forbids this. The container's name then stands, which is not the host's.
hostname wheelfarm 2>/dev/null || true
mount -t tmpfs -o "size=$size" tmpfs changes
mkdir changes/upper changes/work
mount -t overlay -o "lowerdir=$layers,upperdir=changes/upper,workdir=changes/work,userxattr" overlay root
# A slave that runs as root owns the host's device files, and a build must not change their modes.
mount -o remount,bind,ro /dev 2>/dev/null || true
exec "$@"
"""


@frozen
class Mount:
    source: Path
    destination: str
    writable: bool = False


def proc_folder(mounts: Sequence[Mount]) -> str:
    """Where the sandbox's real /proc is. It makes way for a mount that takes its place."""
    return DISPLACED_PROC if any(mount.destination == "/proc" for mount in mounts) else "/proc"


def prepare_scratch(scratch: Path, layers: Sequence[Path]) -> None:
    for name in ("binfmt", "changes", "root", "tmp", "tmp/home"):
        (scratch / name).mkdir()
    for number, layer in enumerate(layers):
        (scratch / str(number)).symlink_to(layer.absolute())


def namespace_command(target: Target, layer_count: int, changes_mb: int) -> list[str]:
    """The first half of the command line. It leaves the overlay at `root` in the scratch folder."""
    rule, personality = "", []
    if target.architecture != "aarch64" and (problem := machine.page_size_problem()):
        raise problem
    if machine.is_emulated(target.architecture):
        rule = machine.binfmt_rule(target.architecture) or ""
        if not rule:
            raise machine.missing_emulator()
    elif target.machine.debian == "armhf":
        personality = ["setarch", "linux32"]
    require("mount")
    layers = ":".join(map(str, range(layer_count)))
    unshare = [require("unshare"), "--user", "--map-root-user", "--mount", "--uts"]
    return [*unshare, "sh", "-c", _MOUNT_SCRIPT, "sandbox", rule, layers, f"{changes_mb}m", *personality]


def bubblewrap_command(
    mounts: Sequence[Mount], environment: Mapping[str, str], directory: str, *, network: bool
) -> list[str]:
    command = [
        *(require("bwrap"), "--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
        *("--die-with-parent", "--new-session"),
        *("--uid", str(USER_ID), "--gid", str(USER_ID)),
        *("--bind", "root", "/", "--bind", "tmp", "/tmp", "--proc", proc_folder(mounts), "--dev", "/dev"),
        *("--size", str(_SHARED_MEMORY_BYTES), "--tmpfs", "/dev/shm", "--remount-ro", "/dev"),
        *("--chdir", directory, "--clearenv"),
    ]
    if network:
        command.append("--share-net")
    for mount in mounts:
        command += [
            "--bind" if mount.writable else "--ro-bind",
            str(mount.source.absolute()),
            mount.destination,
        ]
    for name, value in environment.items():
        command += ["--setenv", name, value]
    return command


def base_environment(target: Target) -> dict[str, str]:
    environment = {"PATH": SEARCH_PATH, "HOME": HOME, "USER": "builder", "LANG": "C.UTF-8", "TZ": "UTC"}
    if machine.is_emulated(target.architecture):
        if target.machine.qemu_cpu:
            environment["QEMU_CPU"] = target.machine.qemu_cpu
    elif os.uname().machine != target.architecture:
        # A 64-bit Pi calls itself armv8l under a 32-bit root, and that name would end up in the wheel's tag.
        environment["_PYTHON_HOST_PLATFORM"] = f"linux-{target.architecture}"
    return environment
