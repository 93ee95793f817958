"""A Pi has older versions of resolvelib, installer and cattrs than those that the other tests run with."""

from pathlib import Path

from tests.support.slots import NATIVE, shared_cache
from wheelfarm_slave.main import LIBRARIES
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.runner import capture

CHECKOUT = Path(__file__).parents[3]
TESTS = (
    "tests/unit/building/test_requirement_resolution.py",
    "tests/unit/building/test_wheel_installation.py",
    "tests/unit/model/test_records.py",
)
SCRIPT = """
/usr/bin/python3 -c 'import wheelfarm_slave.service.loop, wheelfarm_slave.service.worker_process'
/usr/bin/python3 -m pytest -q --noconftest -p no:cacheprovider "$@"
"""


def test_the_slave_loads_and_the_code_that_uses_them_passes_its_tests_on_bookworms_versions():
    with Cache(shared_cache()) as cache:
        ending, output = capture(
            Roots(NATIVE, cache).runtime([*LIBRARIES.values(), "python3-pytest"]),
            ["sh", "-ec", SCRIPT, "sh", *TESTS],
            mounts=[Mount(CHECKOUT / name, f"/opt/{name}") for name in ("common", "slave", "tests")],
            environment={"PYTHONPATH": "/opt/common:/opt/slave"},
            directory="/opt",
        )
    assert ending.exit_status == 0, output
