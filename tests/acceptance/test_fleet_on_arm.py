"""A team's path, with a real build: from a requirements file to a device that has no compiler."""

import os
import subprocess

import pytest

from tests.support.commands import PROGRAMS, free_port, running, wait_for, wheelfarm_json
from tests.support.projects import make_sdist
from tests.support.wheels import make_wheel


@pytest.mark.emulated
def test_a_requirements_file_fills_a_wheelhouse_and_installs_from_one_url(upstream, environment, tmp_path):
    del environment["WHEELFARM_DEFAULT_TARGET"]
    upstream.pass_through("pip", "setuptools", "wheel", "packaging")
    upstream.add(make_sdist("c-extension", tmp_path))
    needs = ["c-extension; platform_machine == 'armv7l'", "absent; platform_machine == 'x86_64'"]
    upstream.add(
        make_wheel(tmp_path, "app", dependencies=needs, files={"app.py": "from c_extension import *"})
    )
    device = tmp_path / "device"
    device.mkdir()
    (device / "requirements.txt").write_text("# The sensors\nApp>=1\n", encoding="utf-16", newline="\r\n")

    arguments = ["-r", device / "requirements.txt", "--with-deps", "--out", device / "wheels"]
    results = wheelfarm_json(environment, "build", *arguments)
    assert [(each["name"], each["state"]) for each in results] == [
        ("app", "upstream"),
        ("c-extension", "built"),
    ]
    assert results[1]["wheels"] == ["c_extension-1.0-cp311-cp311-linux_armv7l.whl"]
    delivered = sorted(file.name for file in device.glob("wheels/*.whl"))
    assert delivered == ["app-1.0-py3-none-any.whl", *results[1]["wheels"]]

    http = f"127.0.0.1:{free_port()}"
    script = f"""set -e
        test -z "$(command -v gcc)"
        pip install -r requirements.txt --index-url http://{http}/simple/ --only-binary :all:
        python -c 'import app, os; print("the answer is", app.ANSWER, "on", os.uname().machine)'
    """
    command = [PROGRAMS / "wheelfarm-slave", "run", "--folder", device, "--", "sh", "-c", script]
    with running(environment, "web", "--http", http) as web:
        wait_for(lambda: http in web.output())
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.stdout.endswith("the answer is 42 on armv7l\n"), done.stdout + done.stderr
