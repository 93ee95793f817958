"""A shell as on a fresh Raspberry Pi OS: its /etc/pip.conf, an empty home, and nothing of this machine's."""

import os
import shutil
import subprocess

from bs4 import BeautifulSoup

HOST = "farm.example"
"""A name for loopback, which installers take for another machine."""


class PiShell:
    def __init__(self, folder, clients, extra_index):
        self.home, self._etc, self._clients = folder / "home", folder / "etc", clients
        self.home.mkdir(parents=True)
        self._etc.mkdir()
        (self._etc / "pip.conf").write_text(f"[global]\nextra-index-url={extra_index}\n")
        (self._etc / "hosts").write_text(f"127.0.0.1 localhost {HOST}\n")
        (self._etc / "passwd").write_text(f"pi:x:{os.getuid()}:{os.getgid()}::{self.home}:/bin/bash\n")
        (self._etc / "os-release").write_text("VERSION_CODENAME=bookworm\n")
        self._authorities = self._etc / "ssl/certs/ca-certificates.crt"
        self._authorities.parent.mkdir(parents=True)
        shutil.copy("/etc/ssl/certs/ca-certificates.crt", self._authorities)
        (self.home / ".profile").touch()

    def trust(self, authority, script):
        """Do what update-ca-certificates does, and run the script's lines that need no sudo."""
        self._authorities.write_text(self._authorities.read_text() + authority.read_text())
        self.run("\n".join(line for line in script.splitlines() if not line.startswith("sudo ")))

    def attempt(self, script):
        """Run lines in a new terminal, with the installers after the system's programs on PATH."""
        variables = {
            "PATH": f"{os.defpath}:{self._clients}",
            "HOME": str(self.home),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_INPUT": "1",
            "PDM_CHECK_UPDATE": "0",
            "UV_PYTHON_DOWNLOADS": "never",
            "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
        }
        isolation = ["bwrap", "--dev-bind", "/", "/", "--bind", self._etc, "/etc"]
        command = [*isolation, "bash", "-ec", f"source ~/.profile\n{script}"]
        return subprocess.run(command, cwd=self.home, env=variables, capture_output=True, text=True)

    def run(self, script):
        done = self.attempt(script)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def printed_lines(page, target, installer):
    """What a visitor copies from a page, having chosen a system and an installer."""
    choice = f'[name="installer-{target}"][value="{installer}"] + label + .panel code'
    return BeautifulSoup(page, "html.parser").select_one(choice).text
