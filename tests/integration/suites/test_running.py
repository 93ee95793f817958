"""A project's own tests, run for real against its wheel."""

import pytest

from tests.support.broken_projects import BUILD_TOOLS
from tests.support.projects import order_for, project_files, write_sdist
from tests.support.slots import NATIVE, LocalFarm, make_slot
from tests.support.upstream import MockUpstream
from tests.support.wheels import make_wheel
from wheelfarm_common.model.builds import GivenWheel, Limits
from wheelfarm_common.model.suites import Counts
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_common.protocol.tasks import BuildTask, SuiteTask
from wheelfarm_slave.pipeline import run_task
from wheelfarm_slave.suites import running


@pytest.fixture(scope="module")
def upstream():
    with MockUpstream() as upstream:
        upstream.pass_through(*BUILD_TOOLS, "pytest", "pluggy", "iniconfig", "pygments")
        yield upstream


def run_its_tests(upstream, folder, name, files, target, wheel=None):
    sdist, farm = write_sdist(folder, name, "1.0", files), LocalFarm()
    upstream.add(sdist)
    order = order_for(sdist, f"{upstream.origin}/files/{sdist.name}", upstream.url, target)
    if wheel is None:
        slot = make_slot(folder / "build")
        wheel = slot.output / run_task(BuildTask(order), slot).wheels[0].filename
    slot = make_slot(folder / "test", farm=farm)
    report = run_task(SuiteTask(order, GivenWheel(wheel.name, imported=farm.publish(wheel))), slot)
    print(slot.log.read_text())
    return report


@pytest.mark.emulated
def test_a_wrong_sign_and_a_crash_count_because_a_build_for_a_pc_has_neither(upstream, tmp_path):
    target = BUILT_IN_TARGETS["bookworm-armv7l"]
    report = run_its_tests(upstream, tmp_path, "narrow-machine", project_files("narrow-machine"), target)
    assert (report.tests.counts, report.warning_codes) == (Counts(1, 2, 1, 0), ("tests-fail",))
    assert "tests/test_probes.py::test_frost (assert 253 == -3)" in report.warnings[0]


def test_they_see_the_wheel_and_no_network_and_a_hang_costs_one_test(upstream, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "_SHARE_OF_ONE_TEST", 5 / Limits().test_seconds)
    code = """
import socket, time, gadget, wires
def test_hang(): time.sleep(600)
def test_wheel(): assert gadget.ORIGIN == 'wheel'
def test_offline(): assert [name for _, name in socket.if_nameindex()] == ['lo']
"""
    files = {"src/gadget/__init__.py": "ORIGIN = 'source'", "src/gadget/tests/__init__.py": ""}
    files |= {"src/gadget/tests/test_it.py": code, "requirements-test.txt": "wires==9\npytest-cov"}
    files |= {"pytest.ini": "[pytest]\naddopts = --cov"}
    upstream.add(make_wheel(tmp_path, "wires"))
    wheel = make_wheel(tmp_path, "gadget", files={"gadget/__init__.py": "ORIGIN = 'wheel'"})
    report = run_its_tests(upstream, tmp_path, "gadget", files, NATIVE, wheel)
    assert (report.tests.counts, report.warnings) == (Counts(2, 0, 0, 1), ())
