"""A project is locked before its releases and jobs, so that no command is ever a deadlock's victim."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from packaging.version import Version
from sqlalchemy import text

from tests.support.commands import wait_for
from tests.support.refreshing import refresh_project
from tests.support.slaves import queue_job, result_of
from tests.support.wheels import make_wheel
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import State
from wheelfarm_common.protocol import messages
from wheelfarm_master.catalogue.due_projects import ROOT
from wheelfarm_master.catalogue.watching import unwatch_all, watch_all
from wheelfarm_master.db.state import write_state
from wheelfarm_master.index.withdrawals import remove_wheels, set_yank
from wheelfarm_master.operations.importing import Importer
from wheelfarm_master.operations.requesting import Requests
from wheelfarm_master.queue import decisions
from wheelfarm_master.queue.job_types import Priority
from wheelfarm_master.queue.waiting import wake_waiting_jobs
from wheelfarm_master.web.downloads.demand import promote_projects

WAITERS = text("""
    SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'
""")


def waiters(farm):
    with farm.database.connect() as connection:
        return connection.scalar(WAITERS)


def test_an_import_that_meets_the_publishing_of_its_release_waits_its_turn(farm, connect, tmp_path):
    job, slave, wheel = queue_job(farm, "a"), connect(), make_wheel(tmp_path, "a")
    with ThreadPoolExecutor() as pool, farm.database.begin() as connection:
        # Publishing writes to this table once it has the job, and so stands still as on a slow disk.
        connection.execute(text("LOCK TABLE wheels IN SHARE MODE"))
        answer = pool.submit(slave.succeed, slave.take(), wheel)
        wait_for(lambda: waiters(farm) == 1)
        is_new = pool.submit(Importer(farm).publish, wheel, wheel.name, farm.settings.target())
        wait_for(lambda: waiters(farm) == 2)
    assert (type(answer.result()), is_new.result()) == (messages.Accepted, False)
    assert result_of(farm, job).state is State.BUILT


def test_publishing_waits_for_its_project_before_it_takes_the_job(farm, connect):
    queue_job(farm, "a")
    slave = connect()
    assign = slave.take()
    with ThreadPoolExecutor() as pool, farm.database.begin() as poller:
        poller.execute(text("SELECT FROM projects FOR NO KEY UPDATE"))
        answer = pool.submit(slave.succeed, assign)
        wait_for(lambda: waiters(farm))
        poller.execute(text("SELECT FROM jobs FOR NO KEY UPDATE NOWAIT"))
    assert isinstance(answer.result(), messages.Accepted)


def test_every_change_waits_for_its_project_before_it_takes_a_release_or_a_job(upstream, farm, tmp_path):
    def in_transaction(change, *arguments):
        def run():
            with farm.database.begin() as connection:
                change(connection, *arguments)

        return run

    upstream.add("a-1.0.tar.gz", b"sdist")
    project, target, spec = refresh_project(farm, "a"), farm.settings.target(), Spec.parse("a==1.0")
    job, wheel = queue_job(farm, "a", priority=Priority.BACKLOG), make_wheel(tmp_path, "a", "2.0")
    Importer(farm).publish(wheel, wheel.name, target)
    changes = {
        "demand": in_transaction(promote_projects, [project.id]),
        "add": in_transaction(
            lambda db: Requests(db, farm.settings, farm.files).release(
                project.listing, Version("1.0"), target, pinned=True
            )
        ),
        "cancel": in_transaction(decisions.cancel, spec, ()),
        "requeue --failed": in_transaction(decisions.requeue, [job], Priority.FRESH),
        "requeue": in_transaction(decisions.requeue_release, Spec.parse("a==2.0"), ()),
        "skip": in_transaction(decisions.skip, Spec.parse("a"), (), "why not"),
        "unskip": in_transaction(decisions.unskip, Spec.parse("a"), ()),
        "yank": in_transaction(set_yank, spec, ""),
        "remove": in_transaction(remove_wheels, Spec.parse("a"), ()),
    }
    for name, change in changes.items():
        with ThreadPoolExecutor() as pool, farm.database.begin() as poller:
            poller.execute(text("SELECT FROM projects FOR NO KEY UPDATE"))
            done = pool.submit(change)
            wait_for(lambda done=done: waiters(farm) or done.done())
            if done.done():
                pytest.fail(f"{name} did not wait for its project: {done.exception()}")
            for table in ("releases", "jobs", "wheels"):
                poller.execute(text(f"SELECT FROM {table} FOR NO KEY UPDATE NOWAIT"))
        done.result()


def test_waking_passes_over_a_job_that_a_command_holds(farm):
    held, _ = queue_job(farm, "a"), queue_job(farm, "b")
    with farm.database.begin() as connection:
        connection.execute(text("UPDATE jobs SET state = 'waiting'"))
    with farm.database.begin() as master:
        master.execute(text("SET LOCAL lock_timeout = '10s'"))
        with farm.database.begin() as command:
            command.execute(text("SELECT FROM jobs WHERE id = :id FOR NO KEY UPDATE"), {"id": held})
            assert wake_waiting_jobs(master) == 1
        assert wake_waiting_jobs(master) == 1


def test_unwatching_everything_waits_for_a_poll_of_the_root_page(farm):
    def unwatch():
        with farm.database.begin() as connection:
            return unwatch_all(connection, [])

    with farm.database.begin() as connection:
        watch_all(connection, [farm.settings.default_target])
        write_state(connection, ROOT, {})
        connection.execute(text("INSERT INTO due_projects (name) VALUES ('a')"))
    with ThreadPoolExecutor() as pool, farm.database.begin() as poll:
        poll.execute(text("UPDATE due_projects SET tries = 0"))
        was_on = pool.submit(unwatch)
        wait_for(lambda: waiters(farm) == 1)
        write_state(poll, ROOT, {})
    assert was_on.result()
