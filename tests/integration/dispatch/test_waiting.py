"""A job waits while the farm builds its build requirements."""

import pytest

from tests.support.refreshing import refresh_project, request_release
from tests.support.slaves import queue_job, result_of, wait_for_state, write_recipe
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.protocol import messages
from wheelfarm_master.index.withdrawals import set_yank
from wheelfarm_master.queue import transitions
from wheelfarm_master.queue.job_types import Priority


@pytest.fixture
def job(upstream, farm):
    for name in ("app-1.0", "tool-1.0", "tool-2.0"):
        upstream.add(f"{name}.tar.gz", b"sdist")
    return request_release(farm, Spec.parse("app"), farm.settings.target()).job_id


def test_the_requirement_is_built_first_and_then_the_job_goes_on(job, farm, connect):
    queue_job(farm, "bystander", priority=Priority.FRESH)
    slave = connect()
    slave.wait_for_needs(slave.take(), "tool<2")
    needed = slave.take()
    assert (needed.order.project, needed.order.version) == ("tool", "1.0")
    assert (result_of(farm, job).state, result_of(farm, job).note) == (State.WAITING, "needs tool<2")
    slave.succeed(needed)
    while result_of(farm, job).state is not State.BUILT:
        slave.succeed(slave.take())


def test_a_failed_requirement_ends_the_job_with_that_reason(job, farm, connect):
    slave = connect()
    slave.wait_for_needs(slave.take(), "tool")
    slave.fail(slave.take(), Reason.COMPILE_ERROR)
    again = slave.take()
    assert again.order.refused_requirements == {"tool": "its own build ended as failed (compile-error)"}
    slave.wait_for_needs(again, "tool")
    result = result_of(farm, job)
    assert result.reason is Reason.MISSING_BUILD_REQUIREMENT
    assert "tool" in result.diagnosis.summary
    assert "compile-error" in result.diagnosis.summary


def test_a_cycle_ends(job, farm, connect):
    slave = connect()
    slave.wait_for_needs(slave.take(), "tool")
    slave.wait_for_needs(slave.take(), "app")
    tool = slave.take()
    assert "cycle" in tool.order.refused_requirements["app"]
    slave.wait_for_needs(tool, "app")
    slave.wait_for_needs(slave.take(), "tool")
    assert wait_for_state(farm, job, State.FAILED).reason is Reason.MISSING_BUILD_REQUIREMENT


def test_a_requirement_that_upstream_lacks_is_refused(job, connect):
    slave = connect()
    slave.wait_for_needs(slave.take(), "tool>5")
    assert "no release" in slave.take().order.refused_requirements["tool>5"]


def test_a_slave_that_keeps_asking_for_what_was_built_is_not_humoured_for_ever(job, farm, connect):
    slave = connect()
    slave.wait_for_needs(slave.take(), "tool")
    slave.succeed(slave.take())
    for _ in range(2):
        slave.wait_for_needs(slave.take(), "tool")
    assert result_of(farm, job).reason is Reason.MISSING_BUILD_REQUIREMENT


def test_a_release_that_the_operator_yanked_is_not_chosen_as_a_requirement(job, farm, connect):
    refresh_project(farm, "tool")
    with farm.database.begin() as connection:
        set_yank(connection, Spec.parse("tool==2.0"), "")
    slave = connect()
    slave.wait_for_needs(slave.take(), "tool")
    assert slave.take().order.version == "1.0"


def test_a_stalled_upstream_holds_up_no_slave(upstream, farm, connect):
    upstream.fail("stall")
    for number in range(12):
        queue_job(farm, f"waits{number}")
    slave = connect(slots=12)
    for assign in [slave.take() for _ in range(12)]:
        assert isinstance(slave.wait_for_needs(assign, f"tool{assign.attempt}"), messages.Accepted)
    plain, other = queue_job(farm, "plain"), connect("other")
    other.succeed(other.take())
    assert result_of(farm, plain).state is State.BUILT


def test_a_short_outage_of_upstream_costs_a_waiting_job_no_build(job, upstream, farm, connect):
    upstream.fail(403, "/simple/tool/", times=1)
    slave = connect()
    slave.wait_for_needs(slave.take(), "tool")
    assert slave.take().order.project == "tool"


def test_a_long_outage_of_upstream_fails_a_waiting_job(job, upstream, farm, connect, monkeypatch):
    monkeypatch.setattr(transitions, "_URGENT_DOWNLOAD_DELAYS", (0,))
    upstream.fail(403, "/simple/tool/")
    slave = connect()
    slave.wait_for_needs(slave.take(), "tool")
    assert wait_for_state(farm, job, State.FAILED).reason is Reason.DOWNLOAD_FAILED


def ask_again(farm):
    return request_release(farm, Spec.parse("app"), farm.settings.target())


def test_a_malformed_recipe_of_a_requirement_fails_the_job_until_it_is_mended(job, farm, connect):
    recipe = write_recipe(farm, "tool.toml", "debian_pakages = []")
    slave = connect()
    slave.wait_for_needs(slave.take(), "tool")
    assert str(recipe) in wait_for_state(farm, job, State.FAILED).diagnosis.summary
    recipe.unlink()
    assert not ask_again(farm).state.is_final


def test_a_job_is_tried_again_once_the_recipe_of_its_failed_requirement_changes(job, farm, connect):
    slave = connect()
    slave.wait_for_needs(slave.take(), "tool")
    slave.fail(slave.take(), Reason.COMPILE_ERROR)
    slave.wait_for_needs(slave.take(), "tool")
    assert ask_again(farm).reason is Reason.MISSING_BUILD_REQUIREMENT
    write_recipe(farm, "tool.toml", "debian_packages = ['libffi-dev']")
    ask_again(farm)
    slave.wait_for_needs(slave.take(), "tool")
    assert slave.take().order.recipe.debian_packages == ("libffi-dev",)
