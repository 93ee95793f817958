"""A slave needs nothing that Debian does not ship for a Pi."""

import ast
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
# urllib3 comes with requests, whose streams raise its errors.
LIBRARIES = {"elftools", "packaging", "requests", "urllib3", "zmq"}
ON_A_PI = {*sys.stdlib_module_names, *LIBRARIES, "wheelfarm_common"}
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
