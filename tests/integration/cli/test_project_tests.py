"""`build --test`, and the tests that idle slaves run, with a slave that only answers."""

import pytest

from tests.support.slaves import answering_slave, running_master
from wheelfarm_common.model.builds import BuildReport
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.suites import Counts, SuiteResult
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_common.protocol.tasks import SuiteTask
from wheelfarm_master.queue.suites import request_idle_tests

pytest_plugins = ["tests.support.workshop"]

TWO_FAIL = BuildReport(
    State.UPSTREAM,
    tests=SuiteResult("pytest ran tests.", Counts(5, 2, 1, 0)),
    warnings=(WheelWarning(WarningCode.TESTS_FAIL, "Two fail."),),
)


@pytest.fixture
def tested(idle_workshop, farm):
    """The tasks of tests that the slave has had."""
    tasks = []

    def answer(slave, assign):
        if not isinstance(assign.task, SuiteTask):
            idle_workshop.answer(slave, assign)
        elif assign.order.project == "unlucky":
            slave.fail(assign, Reason.OUT_OF_DISK)
        else:
            tasks.append(assign.task)
            slave.finish(assign.attempt, TWO_FAIL)

    with running_master(farm) as master, answering_slave(farm, master, answer):
        yield tasks


def test_a_wheel_is_tested_once_and_its_result_keeps_what_that_showed(idle_workshop, tested):
    run = idle_workshop.run
    idle_workshop.sdist("built", packages=("libyaml-0-2",))
    idle_workshop.wheel("given")
    assert run("build", "built", "--strict", "--json").results[0]["tests"] is None
    strict = run("build", "built", "given", "--test", "--strict", "--json")
    assert (strict.status, strict.states) == (1, ["built 1.0 built", "given 1.0 upstream"])
    for result in (*strict.results, *run("show", "built", "--json").results):
        assert result["tests"] == {"passed": 5, "failed": 2, "failed_on_pc": 1, "skipped": 0}
        assert result["warning_codes"] == ["tests-fail"]
    again = run("build", "built", "--test")
    assert (again.status, again.stdout.count("Two fail.")) == (0, 1)
    assert "Tests: pytest ran tests." in again.stdout
    assert [task.order.recipe.runtime_packages for task in tested] == [("libyaml-0-2",), ()]
    assert idle_workshop.built == ["built 1.0"]


def test_tests_that_the_farm_cannot_run_fail_no_build(idle_workshop, tested):
    idle_workshop.sdist("unlucky")
    (result,) = idle_workshop.run("build", "unlucky", "--test", "--json").results
    assert (result["state"], result["tests"], result["warning_codes"]) == ("built", None, ["not-checked"])
    assert idle_workshop.run("build", "unlucky", "--strict").status == 0


def test_an_idle_farm_tests_each_published_build_once(idle_workshop, tested, farm):
    idle_workshop.sdist("built")
    target = idle_workshop.run("build", "built", "--json").results[0]["target"]
    with farm.database.begin() as connection:
        assert request_idle_tests(connection, target)
    idle_workshop.run("build", "built", "--test")
    with farm.database.begin() as connection:
        assert not request_idle_tests(connection, target)
    assert len(tested) == 1
