"""The CI how-to, run as it is written, and `wheelfarm try`."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import PROGRAMS, wheelfarm

pytest_plugins = ["tests.support.workshop"]

MANUAL = (Path(__file__).parents[2] / "docs/how-to/ci.md").read_text()
PACKAGES = Path(__file__).parents[1] / "packages"
DEVICE_TEST = """\
import pathlib, shutil, unittest
import pure_setuptools

class Device(unittest.TestCase):
    def test_it(self):
        pathlib.Path("report").write_text(f"compiler: {shutil.which('cc')}")
"""


def block(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1].replace("\\\n", " ")


@pytest.mark.slow
def test_the_second_ci_run_builds_nothing(upstream, environment, tmp_path):
    del environment["WHEELFARM_DATABASE_URL"]
    upstream.pass_through("pip", "setuptools", "wheel")
    project = tmp_path / "project"
    shutil.copytree(PACKAGES / "pure-setuptools", project / "driver")
    (project / "tests").mkdir()
    (project / "tests/test_device.py").write_text(DEVICE_TEST)
    (project / "requirements.txt").write_text("./driver\n")
    variables = os.environ | environment | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}"}

    def run(*command, cwd=project):
        done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    first = run("sh", "-ec", block("console").removeprefix("$ "))
    assert "building on" in first and "No master" not in first and "No slave" not in first
    lock = (project / "requirements.lock").read_text()
    run(
        "sh",
        "-ec",
        "tar cf home.tar home; rm -r home; tar xf home.tar",
        cwd=tmp_path,
    )
    assert "building on" not in run("sh", "-ec", block("sh"))
    assert (project / "requirements.lock").read_text() == lock
    assert (project / "report").read_text() == "compiler: None"

    install = re.search(r"pip install .*", block("dockerfile"))[0].replace("/wheels", "wheels")
    device = ["wheelfarm-slave", "run", "--target", "bookworm-x86_64", "--folder", project]
    assert "Successfully installed pure-setuptools-1.0" in run(*device, "--", "sh", "-c", install)


def test_the_dockerfile_finds_the_debian_packages(workshop, tmp_path):
    workshop.sdist("lib", packages=("libyaml-0-2", "libogg0"))
    workshop.run("build", "lib", "--target", "bookworm-armv7l", "--lock", tmp_path / "requirements.lock")
    sed = re.search(r"\$\((sed .*)\)", block("dockerfile"))[1]
    assert subprocess.check_output(sed, shell=True, cwd=tmp_path).split() == [b"libogg0", b"libyaml-0-2"]


def test_try_has_only_the_debian_packages_that_the_farm_names(workshop, environment):
    opens = "import ctypes; ctypes.CDLL('libyaml-0.so.2')"
    workshop.sdist("named", files={"space/named/__init__.py": opens}, packages=("libyaml-0-2",))
    workshop.sdist("unnamed", files={"unnamed.py": opens})
    environment["WHEELFARM_REQUIRE_TOKEN"] = "true"
    assert wheelfarm(environment, "try", "named").stdout == "import space.named: ok\n"
    failed = wheelfarm(environment, "try", "unnamed", status=1)
    assert failed.stdout == "import unnamed: failed\n" and "libyaml-0.so.2" in failed.stderr


def test_try_returns_the_commands_status_and_runs_nothing_after_a_failure(workshop, environment, tmp_path):
    workshop.wheel("app", "1.0", "lib")
    workshop.wheel("lib")
    code = "import app, lib, sys; print(sys.argv[1:]); sys.exit(7)"
    done = wheelfarm(
        environment, "try", "app", "--", "python", "-c", code, "--", "-r", status=7, cwd=tmp_path
    )
    assert done.stdout == "['--', '-r']\n"
    done = wheelfarm(environment, "try", "app", "absent", "--", "echo", "ran", status=1, cwd=tmp_path)
    assert done.stdout == "" and "no project named absent" in done.stderr


def test_try_hides_the_home_and_gives_a_plain_virtual_environment(workshop, environment, farm, tmp_path):
    workshop.wheel("app")
    (tmp_path / "data").mkdir()
    home = tmp_path / "data/home"
    shutil.copytree(farm.settings.home, home)
    assert (home / "keys/master.key").exists()
    environment["WHEELFARM_HOME"] = str(home)
    script = """
        ls -A data/home; mv data elsewhere 2>/dev/null || echo stays; touch data/writable
        python -c 'import ctypes, sys; ctypes.CDLL("libyaml-0.so.2"); print("dist-packages" in str(sys.path))'
        pip freeze --all | cut -d= -f1
    """
    done = wheelfarm(
        environment, "try", "app", "--apt", "libyaml-0-2", "--", "sh", "-ec", script, cwd=tmp_path
    )
    assert done.stdout.split() == ["stays", "False", "app", "pip", "setuptools"]
    refused = wheelfarm(environment, "try", "app", "--", "cat", "master.key", cwd=home / "keys", status=2)
    assert "the farm keeps its own files" in refused.stderr
