"""Real installers and pypiserver, at pinned versions, in a virtual environment of their own."""

import fcntl
import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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


@pytest.fixture(scope="session")
def clients():
    return install_clients()
