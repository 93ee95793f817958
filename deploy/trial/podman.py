"""Podman with a store and a network of its own, so that it changes nothing of the host's."""

import contextlib
import os
import resource
import shlex
import subprocess
import tempfile
from pathlib import Path

from deploy.trial.machines import CACHE, CHECKOUT, SLIRP_NAME_SERVER, background, debian_image
from tests.support.commands import wait_for
from wheelfarm_master.config.settings import configured_index

BASE = "localhost/debian-base"
# These suit any host: crun refuses hybrid cgroups, and process 1 need not be systemd.
_SETTINGS = """
[containers]
default_ulimits = ["nofile={files}:{files}", "nproc={processes}:{processes}"]
log_driver = "k8s-file"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "{folder}/tmp"
[network]
network_backend = "netavark"
network_config_dir = "{folder}/networks"
"""
_STORAGE = '[storage]\ndriver = "overlay"\ngraphroot = "{store}"\nrunroot = "{folder}/run"\n'
_CLEAR_UP = """
set +e
podman pod rm -af -t 1; podman rm -af -t 1; podman secret rm -a
podman volume ls -q | grep -vx wheelfarm-cache | xargs -r podman volume rm
"""


class Podman:
    def __init__(self, holder, folder):
        self._enter = ["nsenter", f"--target={holder}", "--net", "--mount"]
        self._variables = os.environ | {
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
        }
        self.folder = folder

    def run(self, script, *, cwd=CHECKOUT, check=True):
        """Run a shell script in which `podman` is this one. Returns its exit status and output."""
        command = [*self._enter, "bash", "-ec", f"cd {shlex.quote(str(cwd))}\n{script}"]
        done = subprocess.run(
            command, env=self._variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert not (check and done.returncode), f"{script}\n{done.stdout}\n{done.stderr}"
        return done

    def output(self, script, **options):
        return self.run(script, **options).stdout.strip()

    def import_base(self):
        """Debian from mmdebstrap, with the host's way to the package archives. No image registry is asked."""
        if self.run(f"podman image exists {BASE}", check=False).returncode:
            pip = f"[global]\nindex-url = {configured_index()}\ncert = /etc/ssl/certs/ca-certificates.crt\n"
            (self.folder / "pip.conf").write_text(pip)
            self.run(f"""
                podman import {debian_image("bookworm", system=("ca-certificates",))} {BASE}
                podman run --name base --network host -v /usr/local/share/ca-certificates:/mnt:ro \\
                    -v {self.folder}/pip.conf:/opt/pip.conf:ro {BASE} sh -ec \\
                    'cp -rL /mnt/. /usr/local/share/ca-certificates; cp /opt/pip.conf /etc
                    update-ca-certificates'
                podman commit base {BASE}; podman rm base
            """)


@contextlib.contextmanager
def private_podman():
    """Its containers reach what the host does, but not the host's loopback. Images and build roots stay."""
    limits = {"files": resource.RLIMIT_NOFILE, "processes": resource.RLIMIT_NPROC}
    limits = {name: min(resource.getrlimit(kind)[1] % 2**63, 2**15) for name, kind in limits.items()}
    holding = ["unshare", "--net", "--mount", "cat"]
    with (
        tempfile.TemporaryDirectory(prefix="wheelfarm-podman-") as name,
        background(holding, stdin=subprocess.PIPE) as holder,
    ):
        folder, process = Path(name), Path(f"/proc/{holder.pid}")
        (folder / "containers.conf").write_text(_SETTINGS.format(folder=folder, **limits))
        (folder / "resolv.conf").write_text(f"nameserver {SLIRP_NAME_SERVER}\n")
        store = (CACHE / "trial/podman").resolve()
        (folder / "storage.conf").write_text(_STORAGE.format(folder=folder, store=store))
        wait_for(lambda: (process / "comm").read_text() == "cat\n")
        slirp = ["slirp4netns", "--configure", "--mtu=65520", "--disable-host-loopback", "--netns-type=path"]
        with background([*slirp, process / "ns/net", "tap0"], stdout=subprocess.DEVNULL):
            wait_for(lambda: "tap0" in (process / "net/route").read_text())
            podman = Podman(holder.pid, folder)
            podman.run(f"mount --bind {folder}/resolv.conf /etc/resolv.conf")
            try:
                yield podman
            finally:
                podman.run(_CLEAR_UP, check=False)
