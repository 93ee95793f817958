"""A whole ARM computer under qemu-system: Debian's kernel, 1 GB of memory, a 32-bit userland and systemd.

It reaches the host's loopback at `HOST`. The host reaches it by SSH, through a port on that loopback.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from deploy.trial.machines import CACHE, Shell, background, debian_image, user_namespace
from tests.support.commands import free_port, wait_for
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_slave.roots.apt import Apt
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.sandbox.machine import binfmt_rule

HOST = "10.0.2.2"


@dataclass(frozen=True)
class Kernel:
    machine: str
    """What `uname -m` says."""
    package: str
    emulator: tuple[str, ...]


# The processors are those of a Pi 4 and of a Pi 2.
KERNELS = {
    "64-bit": Kernel("aarch64", "linux-image-arm64", ("qemu-system-aarch64", "-cpu", "cortex-a72")),
    "32-bit": Kernel("armv7l", "linux-image-armmp-lpae", ("qemu-system-arm", "-cpu", "cortex-a7")),
}
# Raspberry Pi OS Lite comes with these. The install script has to get the rest.
_PACKAGES = ("udev", "kmod", "openssh-server", "python3", "python3-pip", "perl")
_BOOT_MODULES = ("virtio_mmio", "virtio_blk", "virtio_net", "virtio_rng", "crc32c_generic", "ext4")
_REGISTER = """
# Before Linux 6.7 a namespace has no binfmt_misc of its own, and the host's registration serves.
if mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc; then
    printf %s "$0" > /proc/sys/fs/binfmt_misc/register
fi
exec "$@"
"""
_INIT = """#!/bin/busybox sh
for module in /modules/*; do busybox insmod $module; done
busybox mount -t devtmpfs dev /dev
until busybox mount -t ext4 /dev/vda /disk; do busybox sleep 1; done
exec busybox switch_root /disk /lib/systemd/systemd
"""
_NETWORK = "[Match]\nType=ether\n[Network]\nDHCP=ipv4\nLinkLocalAddressing=no\nIPv6AcceptRA=no\n"


def _userland():
    with user_namespace() as holder:
        enter = ["nsenter", f"--target={holder}", "--user", "unshare", "--pid", "--fork", "--mount-proc"]
        return debian_image(
            *("bookworm", "--architectures=armhf", "--mode=root", "--skip=check/qemu"),
            packages=_PACKAGES,
            prefix=[*enter, "sh", "-c", _REGISTER, binfmt_rule("armv7l")],
        )


def _unpack_package(architecture, name, pattern, destination):
    """Unpack the one that matches the pattern, of a package and its dependencies."""
    with Cache(CACHE) as cache, tempfile.TemporaryDirectory(dir=CACHE) as folder:
        Apt(BUILT_IN_TARGETS[f"bookworm-{architecture}"], cache, print).download([name], None, Path(folder))
        (package,) = Path(folder).glob(pattern)
        subprocess.run(["dpkg-deb", "--extract", package, destination], check=True)


class ArmMachine(Shell):
    def __init__(self, kernel, folder):
        self.kernel = kernel
        self._folder = folder
        self._port = free_port()
        self._power = contextlib.ExitStack()

    def assemble(self):
        folder, root = self._folder, self._folder / "root"
        root.mkdir()
        subprocess.run(["tar", "-xf", _userland(), "-C", root, "--numeric-owner"], check=True)
        _unpack_package(self.kernel.machine, self.kernel.package, "linux-image-[0-9]*", folder / "kernel")
        (modules,) = (folder / "kernel/lib/modules").iterdir()
        shutil.move(modules, root / "usr/lib/modules" / modules.name)
        subprocess.run(["depmod", "--basedir", root, modules.name], check=True)
        self._write_initramfs(root, modules.name)
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
        (root / "root/.ssh").mkdir(exist_ok=True)
        shutil.copy(folder / "key.pub", root / "root/.ssh/authorized_keys")
        (root / "etc/hostname").write_text("pi-1\n")
        (root / "etc/systemd/network/wired.network").write_text(_NETWORK)
        subprocess.run(["systemctl", "--quiet", f"--root={root}", "enable", "systemd-networkd"], check=True)
        subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk", "16G"], check=True)
        shutil.rmtree(root)

    def _write_initramfs(self, root, version):
        tree = self._folder / "initramfs"
        _unpack_package("armv7l", "busybox-static", "busybox-static*", tree)
        for name in ("dev", "disk", "modules"):
            (tree / name).mkdir()
        modprobe = ["modprobe", "--dirname", root, "--set-version", version, "--all", "--show-depends"]
        lines = subprocess.check_output([*modprobe, *_BOOT_MODULES], text=True).splitlines()
        files = dict.fromkeys(line.split()[1] for line in lines if line.startswith("insmod "))
        for number, file in enumerate(files):
            shutil.copy(file, tree / "modules" / f"{number:02}.ko")
        (tree / "init").write_text(_INIT)
        (tree / "init").chmod(0o755)
        subprocess.run("find . | cpio --quiet -oH newc > ../initrd", shell=True, cwd=tree, check=True)

    def boot(self, *parameters):
        folder = self._folder
        (image,) = (folder / "kernel/boot").glob("vmlinuz-*")
        # Raspberry Pi OS does not use AppArmor. An emulator does not speculate, and is slowed by the guards.
        command_line = " ".join(["console=ttyAMA0", "quiet", "apparmor=0", "mitigations=off", *parameters])
        command = [
            *(*self.kernel.emulator, "-machine", "virt", "-m", "1024", "-nodefaults", "-display", "none"),
            *("-smp", str(min(4, len(os.sched_getaffinity(0)))), "-serial", f"file:{folder}/console"),
            *("-kernel", image, "-initrd", folder / "initrd", "-append", command_line),
            *("-drive", f"file={folder}/disk,format=raw,if=none,id=disk"),
            *("-netdev", f"user,id=net,ipv6=off,hostfwd=tcp:127.0.0.1:{self._port}-:22"),
            *("-device", "virtio-blk-device,drive=disk", "-device", "virtio-net-device,netdev=net"),
            *("-device", "virtio-rng-device"),
        ]
        emulator = self._power.enter_context(background(command))

        def is_up():
            assert emulator.poll() is None, (folder / "console").read_text(errors="replace")
            return self.run("true", check=False).returncode == 0

        wait_for(is_up, timeout=900, interval=2)

    def cut_power(self):
        """What its kernel had not yet written to the disk is lost."""
        self._power.close()

    def _command(self, script):
        options = ["BatchMode=yes", "ConnectTimeout=60", "LogLevel=error", "StrictHostKeyChecking=accept-new"]
        options += [f"UserKnownHostsFile={self._folder}/known_hosts", "KexAlgorithms=curve25519-sha256"]
        ssh = ["ssh", "-F", "none", "-i", self._folder / "key", "-p", str(self._port)]
        return [*ssh, *(f"-o{each}" for each in options), "root@127.0.0.1", f"bash -ec {shlex.quote(script)}"]


@contextlib.contextmanager
def arm_machine(kernel, *parameters):
    """A new machine, booted with those parameters on its kernel's command line."""
    with tempfile.TemporaryDirectory(prefix="wheelfarm-trial-") as folder:
        machine = ArmMachine(kernel, Path(folder))
        machine.assemble()
        try:
            machine.boot(*parameters)
            machine.settle_in()
            yield machine
        finally:
            machine.cut_power()
