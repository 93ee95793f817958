"""What a slave is given, and what it may answer."""

from sqlalchemy import select

from tests.support.commands import wait_for
from tests.support.slaves import queue_job, result_of, write_recipe
from wheelfarm_common.model.builds import BuildReport, SourceMetadata
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.protocol import messages
from wheelfarm_master.db.tables import attempts


def attempts_at(farm, job):
    with farm.database.connect() as connection:
        return connection.scalars(select(attempts.c.outcome).filter_by(job_id=job)).all()


def test_a_slave_with_an_older_protocol_is_told_to_upgrade_and_its_job_goes_to_another(farm, connect):
    job, old = queue_job(farm, "a"), connect("old")
    held = old.take().attempt
    old.hang_up()
    old.dial()
    old.send(messages.Hello("first", ("x86_64",), 1, 1024, attempts=(held,), protocol=1))
    refusal = old.expect(messages.Refusal)
    assert refusal.final
    assert "Upgrade wheelfarm on the slave" in refusal.cause
    wait_for(lambda: attempts_at(farm, job) == ["returned"])
    assert connect("new").take().order.project == "a"


def test_metadata_is_no_result_for_a_build(farm, connect):
    job, slave = queue_job(farm, "a"), connect()
    report = BuildReport(State.BUILT, metadata=SourceMetadata("a", "1.0"))
    slave.send(messages.Finish(slave.take().attempt, report, 0))
    assert "no wheels" in slave.expect(messages.Refusal).cause
    assert result_of(farm, job).state is not State.BUILT


def test_the_operator_can_turn_off_period_tools_that_were_learned(farm, connect):
    slave = connect()
    queue_job(farm, "a")
    slave.succeed(slave.take(), learned=Recipe(debian_packages=("libffi-dev",), period_tools=True))
    write_recipe(farm, "A.TOML", "period_tools = false")
    queue_job(farm, "a")
    order = slave.take().order
    assert (order.learned, order.period_tools_allowed) == (Recipe(debian_packages=("libffi-dev",)), False)


def test_a_full_disk_is_a_result_like_any_other(farm, connect):
    job, slave = queue_job(farm, "a"), connect()
    assert isinstance(slave.fail(slave.take(), Reason.OUT_OF_DISK), messages.Accepted)
    assert result_of(farm, job).reason is Reason.OUT_OF_DISK
