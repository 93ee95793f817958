"""Which job goes next, and to whom."""

from tests.support.commands import wait_for, wheelfarm
from tests.support.slaves import FakeSlave, enrol, queue_job, result_of, wait_for_state
from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.protocol import messages
from wheelfarm_master.queue.claims import BACKLOG_SHARE
from wheelfarm_master.queue.job_types import Priority
from wheelfarm_master.runtime.master import Master


def build_in_turn(slave, count):
    built = []
    for _ in range(count):
        assign = slave.take()
        slave.succeed(assign)
        built.append(f"{assign.order.project} {assign.order.version}")
    return built


def test_operators_go_first_then_requirements_then_fresh_releases_then_the_backlog(farm, connect):
    for priority in reversed(Priority):
        queue_job(farm, priority.name.lower(), priority=priority)
    assert build_in_turn(connect(), 4) == ["operator 1.0", "requirement 1.0", "fresh 1.0", "backlog 1.0"]


def test_a_project_with_many_releases_does_not_hold_up_the_others(farm, connect):
    for turn in range(5):
        queue_job(farm, "many", f"{9 - turn}", priority=Priority.BACKLOG, turn=turn)
    queue_job(farm, "single", priority=Priority.BACKLOG)
    assert build_in_turn(connect(), 3) == ["many 9", "single 1.0", "many 8"]


def test_fresh_releases_never_starve_the_backlog(farm, connect):
    queue_job(farm, "old", priority=Priority.BACKLOG)
    for number in range(BACKLOG_SHARE + 2):
        queue_job(farm, f"new{number}", priority=Priority.FRESH)
    assert build_in_turn(connect(), BACKLOG_SHARE)[-1] == "old 1.0"


def test_a_slave_gets_only_the_targets_that_it_offers(farm, connect):
    jobs = [
        queue_job(farm, "a", target=name) for name in ("trixie-aarch64", "bookworm-armv7l", "trixie-armv7l")
    ]
    slave = connect(architectures=("armv7l",), targets=("trixie-armv7l", "trixie-aarch64"), slots=3)
    assign = slave.take()
    slave.succeed(assign)
    assert assign.order.target.name == "trixie-armv7l"
    assert [result_of(farm, job).state for job in jobs] == [State.QUEUED, State.QUEUED, State.BUILT]


def test_a_slave_gets_one_job_for_each_slot_and_a_hint_of_the_next(farm, connect):
    jobs = [queue_job(farm, name) for name in "abc"]
    slave = connect(slots=2)
    assert [slave.take().memory_mb, slave.take().memory_mb] == [512, 512]
    assert slave.expect(messages.Upcoming).task.order.project == "c"
    assert result_of(farm, jobs[2]).state is State.QUEUED


def test_out_of_memory_moves_the_job_to_a_larger_slave_and_the_next_release_starts_there(farm, connect):
    small = connect("small", memory_mb=500)
    job = queue_job(farm, "big")
    assign = small.take()
    large = connect("large", memory_mb=4000, slots=8)
    wait_for(lambda: "large" in connected_slaves(farm))
    small.fail(assign, Reason.OUT_OF_MEMORY)
    again = large.take()
    assert again.memory_mb == 1000
    large.succeed(again)
    assert result_of(farm, job).state is State.BUILT
    queue_job(farm, "big", "2.0")
    assert large.take().memory_mb == 1000


def connected_slaves(farm):
    with farm.database.connect() as connection:
        return connection.exec_driver_sql("SELECT name FROM slaves WHERE connected").scalars().all()


def test_out_of_memory_on_the_largest_slave_is_final(farm, connect):
    job, slave = queue_job(farm, "big"), connect()
    slave.fail(slave.take(), Reason.OUT_OF_MEMORY)
    assert result_of(farm, job).reason is Reason.OUT_OF_MEMORY


def test_a_recipe_travels_with_the_job_and_its_memory_chooses_the_slave(farm, connect):
    (farm.settings.home / "recipes").mkdir()
    (farm.settings.home / "recipes" / "big.toml").write_text("memory_mb = 3000\ntimeout = 77")
    queue_job(farm, "big")
    queue_job(farm, "little")
    assert connect("small").take().order.project == "little"
    assign = connect("large", memory_mb=4000, slots=4).take()
    assert (assign.order.project, assign.memory_mb, assign.order.limits.timeout) == ("big", 3000, 77)


def test_a_broken_recipe_fails_only_its_own_job(farm, connect):
    (farm.settings.home / "recipes").mkdir()
    (farm.settings.home / "recipes" / "a.toml").write_text("timeot = 1")
    job = queue_job(farm, "a")
    queue_job(farm, "b")
    assert connect().take().order.project == "b"
    assert "Did you mean timeout" in result_of(farm, job).diagnosis.advice


def test_a_drained_slave_finishes_its_job_and_gets_no_more_until_it_is_resumed(farm, connect, environment):
    first, slave = queue_job(farm, "a"), connect()
    assign = slave.take()
    wheelfarm(environment, "drain", "pi")
    # A master that knows a later key has heard of the drain too.
    connect("later", architectures=())
    second = queue_job(farm, "b")
    slave.succeed(assign)
    wait_for_state(farm, first, State.BUILT)
    assert slave.poll(messages.Assign, 0.5) is None
    wheelfarm(environment, "resume", "pi")
    slave.succeed(slave.take())
    assert result_of(farm, second).state is State.BUILT


def test_a_temporary_master_builds_only_for_the_targets_that_commands_wait_for(farm):
    wanted = {"bookworm-x86_64"}
    queue_job(farm, "other", target="trixie-armv7l")
    queue_job(farm, "wanted")
    with (
        Master(farm, Address("127.0.0.1", 0), only_targets=lambda: wanted) as master,
        FakeSlave(enrol(farm, "pi", wait_for(lambda: master.address))).connect(slots=2) as slave,
    ):
        assert slave.take().order.project == "wanted"
        wanted = {"bookworm-x86_64", "trixie-armv7l"}
        assert slave.take().order.project == "other"
