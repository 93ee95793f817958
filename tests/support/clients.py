"""Real installers and pypiserver, at pinned versions, in a virtual environment of their own."""

import compileall
import fcntl
import functools
import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.slots import shared_cache

_TESTS = Path(__file__).parent.parent
_CONSTRAINTS = _TESTS / "clients-constraints.txt"


def install_clients():
    """The folder of their programs. The first caller installs them, while any others wait."""
    folder = (_TESTS.parent / ".tools" / "installers").resolve()
    folder.parent.mkdir(exist_ok=True)
    recipe = f"{folder} {sys.version} {_CONSTRAINTS.read_text()}"
    finished = folder / hashlib.sha256(recipe.encode()).hexdigest()
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            shutil.rmtree(folder, ignore_errors=True)
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
            # Resolving the pins again, and compiling modules that never run, took most of the time.
            command = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install"]
            command += ["--quiet", "--no-deps", "--no-compile", "--requirement", _CONSTRAINTS]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[-4000:]
            finished.touch()
    return folder / "bin"


@functools.cache
def debian_pip(suite):
    """The pip that a Debian release puts in a virtual environment, as a path that Python can run."""
    folder = shared_cache() / "tests" / f"pip-{suite}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            options = [
                "--quiet",
                "--mode=chrootless",
                "--variant=extract",
                "--skip=check/empty,check/chrootless",
            ]
            subprocess.run(["mmdebstrap", *options, "--include=python3-pip-whl", suite, folder], check=True)
            [wheel] = folder.glob("usr/share/python-wheels/pip-*.whl")
            # Unpacked, it keeps its byte code.
            shutil.unpack_archive(wheel, folder / "unpacked", "zip")
            compileall.compile_dir(folder / "unpacked", quiet=1)
            (folder / "ready").touch()
    return folder / "unpacked" / "pip"


@pytest.fixture(scope="session")
def clients():
    return install_clients()
