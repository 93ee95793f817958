"""A slave never gets a job with a part that it would ignore."""

from sqlalchemy import select

from tests.support.commands import wait_for
from tests.support.slaves import queue_job, result_of, write_recipe
from wheelfarm_common.model.features import FEATURES
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.protocol import messages
from wheelfarm_master.cli.progress import explain_stall
from wheelfarm_master.db.tables import attempts


def stalls(farm, job):
    """What `status` and a waiting `build` say."""
    return " ".join(explain_stall(farm, [result_of(farm, job)]))


def attempts_at(farm, job):
    with farm.database.connect() as connection:
        return connection.scalars(select(attempts.c.outcome).filter_by(job_id=job)).all()


def test_an_older_slave_builds_what_lies_behind_a_job_that_it_does_not_understand(farm, connect):
    write_recipe(farm, "special.toml", "period_tools = false")
    special = queue_job(farm, "special")
    old = connect("old", features=())
    for name in ("first", "second"):
        queue_job(farm, name)
        assign = old.take()
        assert assign.order.project == name
        old.succeed(assign)
    assert (result_of(farm, special).state, attempts_at(farm, special)) == (State.QUEUED, ["returned"])
    wait_for(
        lambda: (
            "1 queued job for bookworm-x86_64: none that could build it understands no-period-tools"
            in stalls(farm, special)
        )
    )
    assert connect("new").take().order.project == "special"


def test_a_target_that_needs_a_feature_costs_an_older_slave_no_claim(farm, connect, monkeypatch):
    monkeypatch.setitem(FEATURES, "trixie", lambda order: order.target.suite == "trixie")
    special = queue_job(farm, "special", target="trixie-armv7l")
    queue_job(farm, "plain")
    assert connect("old", features=()).take().order.project == "plain"
    assert attempts_at(farm, special) == []
    wait_for(lambda: "understands trixie" in stalls(farm, special))
    assert connect("new", features=("trixie", "from-the-future")).take().order.project == "special"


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
