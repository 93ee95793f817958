"""The how-to for a team's own code, as it is written: from a folder to an install over HTTPS."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.certificates import make_certificates
from tests.support.commands import PROGRAMS, wheelfarm
from tests.support.repositories import commit, pyproject
from tests.support.site import web_process
from tests.support.wheels import make_wheel

pytest_plugins = ["tests.support.s3"]

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/how-to/own-code.md").read_text()


def block(containing):
    return next(each for each in re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL) if containing in each)


def walk_through(environment, folder):
    """Returns what the commands printed. `environment` decides the target, the upstream and the store."""
    project = folder / "sensor"
    commit(shutil.copytree(ROOT / "tests/packages/team-project", project), {})
    commit(folder / "units.git", {"pyproject.toml": pyproject("units"), "units.py": "KILO = 1000"}, "v1")
    (folder / "gitconfig").write_text(f'[url "file://{folder}/"]\ninsteadOf = https://code.example/team/\n')
    variables = os.environ | environment | {"GIT_CONFIG_GLOBAL": str(folder / "gitconfig")}
    variables["PATH"] = f"{PROGRAMS}:{os.environ['PATH']}"

    def run(*command):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, cwd=project, env=variables, **options)
        assert done.returncode == 0, done.stdout
        return done.stdout

    printed = run("sh", "-ec", block("--lock"))
    assert "sudo apt install libyaml-0-2" in printed and "Ran 1 test" in printed
    lock = (project / "requirements.lock").read_text()
    assert re.findall(r"^\w+==\S+", lock, re.MULTILINE) == ["sensor==1.0", "six==1.17.0", "units==1.0"]

    # The device has neither the repository nor git, so every wheel must come from the index.
    shutil.rmtree(folder / "units.git")
    private = environment | make_certificates(project / "tls") | {"WHEELFARM_REQUIRE_TOKEN": "true"}
    token = wheelfarm(private, "token", "add", "pi-1").stdout.strip()
    target = environment["WHEELFARM_DEFAULT_TARGET"]
    with web_process(private) as site:
        apt, install = block("--require-hashes").split("\n", 1)
        install = install.replace("farm.example:8443/bookworm-armv7l", f"{site.url.split('/')[2]}/{target}")
        (project / "netrc").write_text(f"machine 127.0.0.1 login __token__ password {token}")
        # The authority is added to those that the device trusts, since upstream's wheels come from upstream.
        script = 'cat "$PIP_CERT" tls/authority.crt > trusted.crt\n'
        script += f"export NETRC=netrc PIP_CERT=trusted.crt\n{install}"
        script += "python -m unittest discover -s tests"
        device = ["wheelfarm-slave", "run", "--target", target, "--folder", project, "--apt", apt.split()[-1]]
        installed = run(*device, "--", "sh", "-ec", script)
    assert "Successfully installed sensor-1.0 six-1.17.0 units-1.0" in installed and "Ran 1 test" in installed
    return printed + installed


@pytest.mark.slow
def test_a_team_project_reaches_a_device_through_a_bucket(s3, upstream, environment, tmp_path):
    environment["WHEELFARM_STORE_URL"] = s3.store_url
    upstream.pass_through("pip", "setuptools")
    upstream.add(make_wheel(tmp_path, "six", "1.17.0"))
    walk_through(environment, tmp_path)
    assert s3.keys("files") and not (tmp_path / "home/files").exists()
