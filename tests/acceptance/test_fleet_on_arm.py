"""A team's path, with a real build: from a requirements file to a device that has no compiler."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import PROGRAMS, running, wait_for, wheelfarm, wheelfarm_json
from tests.support.projects import make_sdist, project_files, write_sdist
from tests.support.site import serving
from tests.support.wheels import make_wheel

PI = "bookworm-armv7l"


@pytest.mark.emulated
def test_a_requirements_file_installs_from_the_wheelhouse_and_from_one_url(
    upstream, farm, environment, tmp_path
):
    upstream.pass_through("pip", "setuptools", "wheel", "packaging")
    upstream.add(make_sdist("c-extension", tmp_path))
    needs = ["c-extension; platform_machine == 'armv7l'", "absent; platform_machine == 'x86_64'"]
    upstream.add(
        make_wheel(tmp_path, "app", dependencies=needs, files={"app.py": "from c_extension import *"})
    )
    device = tmp_path / "device"
    device.mkdir()
    (device / "requirements.txt").write_text("# The sensors\nApp>=1\n", encoding="utf-16", newline="\r\n")

    arguments = ["-r", device / "requirements.txt", "--with-deps", "--target", PI, "--out", device / "wheels"]
    results = wheelfarm_json(environment, "build", *arguments)
    assert [(each["name"], each["state"]) for each in results] == [
        ("app", "upstream"),
        ("c-extension", "built"),
    ]

    with serving(farm) as site:
        script = f"""set -e
            test -z "$(command -v gcc)"
            pip install -r requirements.txt --target offline --no-index --find-links wheels
            pip install -r requirements.txt --index-url {site.url}{PI}/simple/ --only-binary :all:
            python -c 'import app, os; print("the answer is", app.ANSWER, "on", os.uname().machine)'
        """
        command = [
            PROGRAMS / "wheelfarm-slave",
            "run",
            "--target",
            PI,
            "--folder",
            device,
            "--",
            "sh",
            "-c",
            script,
        ]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.stdout.endswith("the answer is 42 on armv7l\n"), done.stdout + done.stderr


def family(pid):
    """A process and all its descendants."""
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += listing.read_text().split()
    return [int(pid), *(each for child in children for each in family(child))]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_ctrl_c_during_a_build_leaves_no_process_and_keeps_the_job(upstream, environment, tmp_path):
    del environment["WHEELFARM_DATABASE_URL"]
    upstream.pass_through("pip")
    backend = (
        "import time\ndef build_wheel(*_, **__):\n    print('dawdling', flush=True)\n    time.sleep(600)\n"
    )
    upstream.add(
        write_sdist(tmp_path, "slow", "1.0", project_files("in-tree-backend") | {"backend.py": backend})
    )
    home = Path(environment["WHEELFARM_HOME"])
    with running(environment, "build", "slow") as process:
        wait_for(lambda: any("dawdling" in log.read_text() for log in home.glob("logs/*/*.log")), timeout=400)
        [postmaster] = home.rglob("postmaster.pid")
        started = family(process.pid) + family(postmaster.read_text().split()[0])
        assert len(family(process.pid)) > 3, "a slave, its sandbox and the build"
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(120) == 130
        assert "Traceback" not in process.output()
    wait_for(lambda: not any(map(is_alive, started)), timeout=10)
    assert "slow 1.0 on bookworm-x86_64: queued" in wheelfarm(environment, "add", "slow").stdout
