"""The units and scripts of deploy/, checked without running them. deploy/trial runs them."""

import configparser
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import PROGRAMS
from wheelfarm_master.config.loading import load_settings

DEPLOY = Path(__file__).parents[2] / "deploy"
SCRIPTS = [
    "install-master",
    "install-slave",
    "make-slave-environment",
    "steps.sh",
    "emulator.sh",
    "trial/boot",
    "wheelfarm",
]
BREAK_BUILDS = {
    *("DynamicUser", "LockPersonality", "MemoryDenyWriteExecute", "ProcSubset", "ProtectHostname"),
    *("ProtectKernelLogs", "ProtectKernelTunables", "RestrictNamespaces", "RestrictSUIDSGID"),
    "SystemCallArchitectures",
}


def test_systemd_finds_no_fault_in_the_units(tmp_path):
    (tmp_path / "bin").symlink_to(PROGRAMS)
    for unit in (DEPLOY / "systemd").iterdir():
        text = re.sub(r"/opt/wheelfarm/\w+/current", str(tmp_path), unit.read_text())
        (tmp_path / unit.name).write_text(text)
    units = list(tmp_path.glob("wheelfarm-*"))
    assert len(units) == 5
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    # It only warns of a misspelt setting, and it also remarks on the host's own units.
    assert [line for line in done.stderr.splitlines() if "wheelfarm" in line] == []
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["wheelfarm-slave@.service", "wheelfarm-packs@.service"])
def test_a_unit_that_runs_the_sandbox_has_no_setting_that_breaks_it(name):
    unit = configparser.RawConfigParser(strict=False)
    unit.optionxform = str
    unit.read(DEPLOY / "systemd" / name)
    assert not BREAK_BUILDS & set(unit["Service"])


def test_shellcheck_finds_no_fault_in_the_scripts():
    subprocess.run(["shellcheck", "-x", "--source-path=SCRIPTDIR", *SCRIPTS], cwd=DEPLOY, check=True)


@pytest.mark.parametrize("uncommented", [False, True])
def test_the_installed_settings_are_valid_and_listen_on_loopback_until_edited(tmp_path, uncommented):
    text = (DEPLOY / "wheelfarm.toml").read_text()
    (tmp_path / "wheelfarm.toml").write_text(re.sub(r"(?m)^# (?=\w+ = )", "", text) if uncommented else text)
    settings = load_settings({"WHEELFARM_HOME": str(tmp_path)})
    assert {settings.listen.host, settings.http.host} == {"0.0.0.0" if uncommented else "127.0.0.1"}
