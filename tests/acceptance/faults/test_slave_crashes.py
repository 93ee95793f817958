"""A slave dies, freezes or is stopped in the middle of a build."""

import signal

from tests.support.commands import wait_for
from tests.support.processes import command_of, descendants
from tests.support.rig import find_gate, open_gate


def test_a_killed_slave_takes_its_sandbox_along_and_the_job_moves_on(rig):
    rig.shorten_lease()
    rig.start_master()
    config = rig.enrol("first")
    first = rig.start_slave(config)
    rig.queue()
    find_gate(first)
    second, sandbox = rig.start_slave(rig.enrol("second")), descendants(first.pid)
    first.kill()
    wait_for(lambda: not any(map(command_of, sandbox)))
    open_gate(second)
    rig.assert_finished_once(["lost", "built"])
    # Its next start clears away what the killed build left in the cache.
    rig.start_slave(config)


def test_a_frozen_slave_comes_back_and_its_late_result_is_refused(rig):
    rig.shorten_lease()
    rig.start_master()
    first = rig.start_slave(rig.enrol("first"))
    rig.queue()
    rig.wait_for_half_the_log()
    second = rig.start_slave(rig.enrol("second"))
    first.send_signal(signal.SIGSTOP)
    open_gate(first)
    find_gate(second)
    first.send_signal(signal.SIGCONT)
    wait_for(lambda: "no longer wants attempt 1" in first.output())
    assert rig.outcomes() == ["lost", "running"]
    open_gate(second)
    rig.assert_finished_once(["lost", "built"])


def test_a_stopped_slave_hands_its_job_back_at_once(rig):
    rig.start_master()
    config = rig.enrol()
    slave = rig.start_slave(config)
    rig.queue()
    find_gate(slave)
    sandbox = descendants(slave.pid)
    slave.terminate()
    assert slave.wait(30) == 0
    wait_for(lambda: rig.outcomes() != ["running"])
    assert rig.outcomes() == ["returned"]
    wait_for(lambda: not any(map(command_of, sandbox)))
    open_gate(rig.start_slave(config))
    rig.assert_finished_once(["returned", "built"])


def test_a_slave_that_starts_while_its_last_process_is_still_leaving_waits_for_it(rig):
    """As when `build` or `up` is killed, and run again at once."""
    config = rig.enrol()
    rig.start_master()
    leaving = rig.start_slave(config)
    coming = rig.start_slave(config, until="Waiting for")
    leaving.terminate()
    wait_for(lambda: "Connected" in coming.output() or coming.poll() is not None)
    assert coming.poll() is None, coming.output()


def test_a_finished_result_outlives_a_crash_of_both_sides(rig):
    master, config = rig.start_master(), rig.enrol()
    slave = rig.start_slave(config)
    rig.queue()
    find_gate(slave)
    master.kill()
    open_gate(slave)
    wait_for(lambda: "Attempt 1: built" in slave.output())
    slave.kill()
    rig.start_master()
    rig.start_slave(config)
    rig.assert_finished_once()
