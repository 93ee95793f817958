"""The operator's commands: cancel, skip, unskip, requeue, yank and remove."""

import shutil

from sqlalchemy import select

from tests.support.commands import wait_for, wheelfarm, wheelfarm_json
from tests.support.slaves import queue_job, result_of
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.protocol import messages
from wheelfarm_master.db.tables import actions, jobs, releases


def newest_states(farm):
    with farm.database.connect() as connection:
        return connection.scalars(select(jobs.c.state).where(jobs.c.newest).order_by(jobs.c.release_id)).all()


def test_cancel_stops_a_running_build_and_refuses_its_result(farm, connect, environment):
    job, slave = queue_job(farm, "my-project"), connect()
    assign = slave.take()
    done = wheelfarm(environment, "cancel", "nothing", "My_Project", "bad spec!", status=2)
    assert "my-project 1.0 on bookworm-x86_64: skipped (cancelled)" in done.stdout
    assert done.stderr.count("Error: ") == 2
    assert slave.expect(messages.Superseded).attempt == assign.attempt
    assert isinstance(slave.fail(assign, Reason.UNKNOWN), messages.Superseded)
    assert result_of(farm, job).state is State.SKIPPED


def test_skipping_a_name_covers_future_releases_until_it_is_lifted(farm, environment):
    queue_job(farm, "a", "1")
    wheelfarm(environment, "skip", "a", "--reason", "too \x1b[31mbig")
    assert result_of(farm, queue_job(farm, "a", "2")).note == "too big"
    assert newest_states(farm) == ["skipped", "skipped"]
    assert "wider skip" in wheelfarm(environment, "unskip", "a==1", status=1).stderr
    wheelfarm(environment, "unskip", "a")
    assert newest_states(farm) == ["queued", "queued"]
    with farm.database.connect() as connection:
        assert connection.scalars(select(actions.c.command).order_by(actions.c.id)).all() == [
            "skip",
            "unskip",
        ]


def test_skipping_a_range_leaves_other_releases_and_a_dry_run_changes_nothing(farm, environment):
    queue_job(farm, "a", "1")
    queue_job(farm, "a", "2")
    assert "a 1 on" in wheelfarm(environment, "skip", "a<2", "--reason", "old", "--dry-run").stdout
    assert newest_states(farm) == ["queued", "queued"]
    wheelfarm(environment, "skip", "a<2", "--reason", "old")
    assert newest_states(farm) == ["skipped", "queued"]


def test_requeue_takes_the_newest_match_or_a_whole_class_of_failures(farm, connect, environment):
    slave = connect()
    for version, reason in (("1", Reason.TIMEOUT), ("2", Reason.COMPILE_ERROR), ("10", Reason.UNKNOWN)):
        queue_job(farm, "a", version)
        slave.fail(slave.take(), reason)
    slave.send(messages.Goodbye())
    (timed_out,) = wheelfarm_json(environment, "requeue", "--failed", "--reason", "timeout")
    (newest,) = wheelfarm_json(environment, "requeue", "a")
    assert (timed_out["version"], newest["version"], newest["state"]) == ("1", "10", "queued")
    assert newest_states(farm) == ["queued", "failed", "queued"]


def test_requeue_inherits_force(upstream, farm, environment):
    upstream.add("a-1.tar.gz", b"sdist")
    upstream.add("a-1-py3-none-any.whl", b"wheel")
    assert wheelfarm_json(environment, "add", "a")[0]["state"] == "upstream"
    assert wheelfarm_json(environment, "requeue", "a")[0]["state"] == "upstream"
    assert wheelfarm_json(environment, "add", "a", "--force")[0]["state"] == "queued"
    wheelfarm(environment, "cancel", "a")
    assert wheelfarm_json(environment, "requeue", "a")[0]["state"] == "queued"


def test_a_yank_is_recorded_with_its_reason_and_can_be_lifted(farm, environment):
    def yanks():
        with farm.database.connect() as connection:
            return connection.scalars(select(releases.c.operator_yank).order_by(releases.c.id)).all()

    queue_job(farm, "a", "1")
    queue_job(farm, "a", "2")
    wheelfarm(environment, "yank", "a==1", "--reason", "it hangs")
    assert yanks() == ["it hangs", None]
    wheelfarm(environment, "unyank", "a")
    assert yanks() == [None, None]


def test_remove_asks_first(farm, connect, environment):
    job, slave = queue_job(farm, "a"), connect()
    slave.succeed(slave.take())
    assert "--yes" in wheelfarm(environment, "remove", "a", status=2).stderr
    wheelfarm(environment, "remove", "a", input="n\n", status=1)
    assert result_of(farm, job).wheels
    wheelfarm(environment, "remove", "a", input="y\n")
    assert (result_of(farm, job).wheels, result_of(farm, job).note) == ((), "removed")


def test_cancel_frees_a_farm_that_has_no_room_for_a_wheel(farm, connect, environment, monkeypatch):
    usage = shutil.disk_usage(farm.files.spool)._replace(free=2**30)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    queue_job(farm, "huge")
    slave = connect()
    slave.send(messages.Offer(slave.take().attempt, "0" * 64, 2**31))
    wait_for(lambda: "make room" in wheelfarm(environment, "status").stdout)
    queue_job(farm, "small")
    wheelfarm(environment, "cancel", "huge")
    assert slave.take().order.project == "small"


def test_requeue_frees_a_job_whose_recipe_asked_for_too_much_memory(farm, connect, environment):
    (farm.settings.home / "recipes").mkdir()
    (farm.settings.home / "recipes/a.toml").write_text("memory_mb = 300000")
    job, slave = queue_job(farm, "a"), connect()
    wait_for(lambda: result_of(farm, job).attempt)
    (farm.settings.home / "recipes/a.toml").unlink()
    wheelfarm(environment, "requeue", "a")
    assert slave.take().order.project == "a"


def test_requeue_builds_a_yanked_release_only_on_a_pin(upstream, environment):
    upstream.add("a-1.tar.gz", b"sdist")
    wheelfarm(environment, "add", "a")
    upstream.yank("a", "1")
    wheelfarm(environment, "poll")
    assert "yanked" in wheelfarm(environment, "requeue", "a", status=1).stderr
    assert wheelfarm_json(environment, "requeue", "a==1")[0]["state"] == "queued"
