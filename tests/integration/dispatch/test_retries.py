"""What is tried again and what is not, and when the slave is at fault."""

import pytest
from sqlalchemy import select

from tests.support.commands import wait_for
from tests.support.slaves import answering_slave, queue_job, result_of, wait_for_state
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.protocol import messages
from wheelfarm_master.db.tables import jobs, slaves
from wheelfarm_master.queue.job_types import Priority
from wheelfarm_master.queue.slave_health import SUSPICIOUS_RUN
from wheelfarm_master.queue.transitions import MAX_RETRIES


def test_the_packages_own_fault_is_final(farm, connect):
    job, slave = queue_job(farm, "a"), connect()
    slave.fail(slave.take(), Reason.COMPILE_ERROR)
    result = result_of(farm, job)
    assert (result.state, result.reason) == (State.FAILED, Reason.COMPILE_ERROR)
    assert farm.logs.path(result.attempt).read_bytes() == b"error: it did not build\n"


def test_a_failed_download_is_tried_again(farm, connect):
    job, slave = queue_job(farm, "a"), connect()
    slave.fail(slave.take(), Reason.DOWNLOAD_FAILED)
    slave.succeed(slave.take())
    assert result_of(farm, job).state is State.BUILT


def test_a_job_that_kills_its_slave_each_time_stops_after_a_bound(farm, connect):
    job, slave = queue_job(farm, "killer"), connect()
    for restart in range(MAX_RETRIES + 1):
        slave.take()
        slave.connect(instance=f"restart {restart}")
    assert wait_for_state(farm, job, State.FAILED).reason is Reason.LOST


def test_an_assignment_that_never_arrived_is_not_held_against_the_job(farm, connect):
    job, slave = queue_job(farm, "a"), connect()
    first = slave.take()
    assert slave.connect().take().attempt > first.attempt
    with farm.database.connect() as connection:
        assert connection.scalar(select(jobs.c.retries).filter_by(id=job)) == 0


def test_a_job_that_is_handed_back_goes_to_another_slave(farm, connect):
    queue_job(farm, "a")
    first = connect("first")
    assign = first.take()
    first.send(messages.Heartbeat(messages.Vitals(paused="disk full")))
    first.send(messages.HandBack(assign.attempt, "disk full"))
    assert connect("second").take().order.project == "a"


def test_a_slave_gets_no_job_of_a_paused_target_until_the_pause_ends(farm, connect):
    queue_job(farm, "first", target="trixie-armv7l")
    queue_job(farm, "second", priority=Priority.BACKLOG)
    slave = connect(vitals=messages.Vitals(paused_targets=dict.fromkeys(farm.settings.targets, "no archive")))
    slave.send(messages.Heartbeat(messages.Vitals(paused_targets={"trixie-armv7l": "no archive"})))
    assign = slave.take()
    assert assign.order.project == "second"
    slave.succeed(assign)
    slave.send(messages.Heartbeat(messages.Vitals()))
    assert slave.take().order.project == "first"


def test_what_repaired_one_release_is_sent_with_the_next(farm, connect):
    slave, learned = connect(), Recipe(debian_packages=("libffi-dev",))
    queue_job(farm, "a", "1")
    slave.succeed(slave.take(), learned=learned)
    queue_job(farm, "a", "2", target="trixie-armv7l")
    other_target = slave.take()
    slave.succeed(other_target)
    queue_job(farm, "a", "2")
    assert (slave.take().order.learned, other_target.order.learned) == (learned, Recipe())


def standing(farm, name):
    with farm.database.connect() as connection:
        return connection.execute(select(slaves).filter_by(name=name)).one()


@pytest.fixture
def suspect(farm, connect):
    """A slave that has failed a whole run of jobs, while another was busy."""
    queue_job(farm, "long")
    other = connect("other")
    long = other.take()
    slave = connect("suspect")
    for number in range(SUSPICIOUS_RUN):
        queue_job(farm, f"p{number}")
        slave.fail(slave.take(), Reason.COMPILE_ERROR)
    other.succeed(long)
    wait_for(lambda: standing(farm, "suspect").set_aside)
    assert slave.poll(messages.Assign, 0.3) is None
    return other


def test_a_slave_that_fails_what_others_build_stays_set_aside(farm, suspect):
    for _ in range(SUSPICIOUS_RUN):
        suspect.succeed(suspect.take())
    assert {result_of(farm, job).state for job in standing(farm, "suspect").disputed_jobs} == {State.BUILT}
    assert "8 projects in a row" in standing(farm, "suspect").set_aside


def test_a_slave_is_let_back_in_when_its_failures_fail_elsewhere_too(farm, suspect):
    for _ in range(SUSPICIOUS_RUN):
        suspect.fail(suspect.take(), Reason.COMPILE_ERROR)
    wait_for(lambda: standing(farm, "suspect").set_aside is None)
    assert standing(farm, "other").set_aside is None


def test_when_every_slave_fails_everything_no_job_is_tried_twice(farm, master):
    def fail(slave, assign):
        slave.fail(assign, Reason.COMPILE_ERROR)

    with answering_slave(farm, master, fail, name="one"), answering_slave(farm, master, fail, name="two"):
        queued = [queue_job(farm, f"p{number}") for number in range(4 * SUSPICIOUS_RUN)]
        for job in queued:
            wait_for_state(farm, job, State.FAILED)
    with farm.database.connect() as connection:
        assert connection.scalars(select(jobs.c.id).order_by(jobs.c.id)).all() == queued


def test_a_job_at_which_the_machine_keeps_failing_lets_others_go_first(farm, connect):
    queue_job(farm, "stuck")
    queue_job(farm, "next")
    slave = connect()
    for _ in range(2):
        assign = slave.take()
        assert assign.order.project == "stuck"
        slave.send(messages.HandBack(assign.attempt, "the mirror is down", fault=True))
    assert slave.take().order.project == "next"
