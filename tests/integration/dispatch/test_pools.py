"""Slaves that share one key."""

import pytest

from tests.support.commands import wait_for
from tests.support.slaves import FakeSlave, queue_job, result_of, running_master
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.states import State
from wheelfarm_common.protocol import messages
from wheelfarm_common.protocol.enrolment import SlaveConfig
from wheelfarm_slave.service.folders import WorkFolder

pytest_plugins = ["tests.support.workshop"]


@pytest.fixture
def members(farm, idle_workshop, tmp_path):
    with running_master(farm) as master:
        idle_workshop.run(
            "enroll", "pods", "--pool", "--master", master.address, "--out", tmp_path / "pods.toml"
        )
        config = SlaveConfig.read(tmp_path / "pods.toml")
        with (
            FakeSlave(config).connect(instance="a") as first,
            FakeSlave(config).connect(instance="b <i>") as second,
        ):
            yield first, second


def listed(workshop):
    return {each["name"]: each["state"] for each in workshop.run("status", "--json").results["slaves"]}


def test_each_member_has_its_own_name_and_attempts_and_is_forgotten_when_it_leaves(
    members, farm, idle_workshop
):
    first, second = members
    jobs = [queue_job(farm, name) for name in ("x", "y")]
    mine, theirs = first.take(), second.take()
    first.send(messages.HandBack(theirs.attempt, "not mine"))
    assert first.expect(messages.Superseded).attempt == theirs.attempt
    first.succeed(mine)
    second.succeed(theirs)
    assert {result_of(farm, job).slave for job in jobs} == {"pods/a", "pods/b--i-"}
    second.send(messages.Goodbye())
    wait_for(lambda: listed(idle_workshop) == {"pods/a": "idle"})


def test_a_member_is_drained_alone_and_a_pool_is_revoked_as_one(members, farm, idle_workshop):
    _, second = members
    with pytest.raises(UsageError, match="wheelfarm revoke pods"):
        idle_workshop.run("revoke", "pods/a")
    idle_workshop.run("drain", "pods/a")
    wait_for(lambda: listed(idle_workshop).get("pods/a") == "draining")
    job = queue_job(farm, "x")
    second.take()
    idle_workshop.run("revoke", "pods")
    assert [member.expect(messages.Refusal).final for member in members] == [True, True]
    wait_for(lambda: result_of(farm, job).state is State.QUEUED)
    assert listed(idle_workshop) == {}


def test_members_on_one_machine_have_a_work_folder_each(tmp_path):
    first, second = (WorkFolder(tmp_path, "key", is_shared=True) for _ in range(2))
    assert first.path != second.path
    first.close()
    second.close()
