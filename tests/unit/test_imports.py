"""A slave needs nothing that Debian does not ship for a Pi."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from wheelfarm_slave.main import LIBRARIES

CHECKOUT = Path(__file__).parents[2]
# urllib3 comes with requests, whose streams raise its errors.
ON_A_PI = {*sys.stdlib_module_names, *LIBRARIES, "urllib3", "wheelfarm_common"}
# These files run in the sandbox, on a build's own Python, and never in the slave.
INSIDE = CHECKOUT / "slave" / "wheelfarm_slave" / "building" / "inside"


def imports_in(folder):
    """Each file with each top-level name that it imports, inside functions too."""
    found = set()
    for file in (CHECKOUT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                found |= {(file, alias.name.partition(".")[0]) for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                found.add((file, node.module.partition(".")[0]))
    assert found
    return found


@pytest.mark.parametrize(
    ("folder", "allowed"), [("common", ON_A_PI), ("slave", ON_A_PI | {"wheelfarm_slave"})]
)
def test_a_pi_has_all_that_its_code_imports(folder, allowed):
    outside = {(file, name) for file, name in imports_in(folder) if file.parent != INSIDE}
    assert {(file, name) for file, name in outside if name not in allowed} == set()


def test_the_installer_brings_each_library():
    assert set(LIBRARIES.values()) <= set((CHECKOUT / "deploy/install-slave").read_text().split())


def test_the_doctor_names_the_packages_of_missing_libraries():
    hide = "import sys; sys.modules.update(cattrs=None, resolvelib=None)"
    code = f"{hide}; from wheelfarm_slave.main import main; main()"
    result = subprocess.run([sys.executable, "-c", code, "doctor"], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.endswith("sudo apt-get install python3-cattr python3-resolvelib\n")


@pytest.mark.parametrize("command", ["status", "try"])
def test_a_command_starts_without_the_libraries_that_it_may_not_use(command):
    find = f"from wheelfarm_master.cli.main import wheelfarm; wheelfarm.get_command(None, {command!r})"
    code = f"import sys; {find}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    slow = {"alembic", "boto3", "cattrs", "jinja2", "requests", "rich", "starlette", "zmq"}
    assert slow.isdisjoint(loaded)


def test_a_device_starts_without_an_http_client():
    code = "import sys, wheelfarm_slave.device; print(*sys.modules)"
    assert "requests" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
