"""The distribution holds all that the commands need, and they work away from the checkout."""

import os
import site
import subprocess
import sys
import zipfile
from pathlib import Path

PROJECT = Path(__file__).parents[2]


def test_the_wheel_has_every_source_file_and_runs_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, PROJECT], check=True
    )
    (wheel,) = tmp_path.glob("wheelfarm-*.whl")
    sources = {
        str(path.relative_to(package.parent))
        for package in PROJECT.glob("*/wheelfarm_*")
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert sources <= set(zipfile.ZipFile(wheel).namelist())

    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    install = ["pip", "--python", venv / "bin/python", "install", "-q", "--no-deps", wheel]
    subprocess.run([sys.executable, "-m", *install], check=True)
    # A plain path brings the dependencies, without the link to the checkout that lies among them.
    (next(venv.glob("lib/*/site-packages")) / "dependencies.pth").write_text(site.getsitepackages()[0])
    environment = os.environ | {"WHEELFARM_HOME": str(tmp_path / "home")}
    for command in (["wheelfarm", "status"], ["wheelfarm-slave", "doctor"]):
        subprocess.run([venv / "bin" / command[0], *command[1:]], cwd=tmp_path, env=environment, check=True)
