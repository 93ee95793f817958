"""The master and its database die at the worst moments."""

import contextlib
import os
import signal

import requests
from sqlalchemy import text

from tests.support.commands import wait_for
from tests.support.rig import Rig, open_gate
from wheelfarm_master.db.cluster import USER, PrivateCluster

STALL_COMMITS = """
    CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON {table} INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION stall()
"""
BLOCKED_BY_US = "SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"


def kill(process):
    process.kill()
    process.wait()


@contextlib.contextmanager
def killed_when_blocked(rig, master, lock):
    """Hold a lock, and kill the master once it waits for that."""
    with rig.farm.database.begin() as connection:
        connection.execute(text(lock))
        yield
        wait_for(lambda: connection.scalar(text(BLOCKED_BY_US)), 300)
        kill(master)


def killed_as_it_commits(rig, master, table):
    """The commit of a new row in the table goes through, and the master never hears that it has."""
    with rig.farm.database.begin() as connection:
        connection.execute(text(STALL_COMMITS.format(table=table)))
    return killed_when_blocked(rig, master, "SELECT pg_advisory_xact_lock(1)")


def test_master_killed_while_it_dispatches(rig):
    master, slave = rig.start_master(), rig.start_slave()
    with killed_as_it_commits(rig, master, "attempts"):
        rig.queue()
    wait_for(lambda: rig.outcomes() == ["running"])
    rig.start_master()
    open_gate(slave)
    rig.assert_finished_once(["returned", "built"])


def test_master_killed_during_a_log(rig):
    master, slave = rig.start_master(), rig.start_slave()
    rig.queue()
    rig.wait_for_half_the_log()
    kill(master)
    open_gate(slave)
    rig.start_master()
    rig.assert_finished_once()


def test_master_killed_during_an_upload(rig, network, link):
    link.crawl("1mbit")
    master, slave = rig.start_master(prefix=network.prefix), rig.start_slave(rig.enrol("pi", link.address))
    rig.queue(padding=4_000_000)
    open_gate(slave)
    wait_for(lambda: rig.spooled() > 100_000)
    kill(master)
    assert rig.spooled() < 4_000_000
    link.crawl("100mbit")
    rig.start_master(prefix=network.prefix)
    rig.assert_finished_once()


def test_master_killed_between_store_and_commit(rig):
    master, slave = rig.start_master(), rig.start_slave()
    rig.queue()
    with killed_when_blocked(rig, master, "LOCK TABLE wheels IN SHARE MODE"):
        open_gate(slave)
    assert (len(list(rig.farm.files)), rig.outcomes()) == (1, ["running"])
    rig.start_master()
    rig.assert_finished_once()


def test_master_killed_between_commit_and_acknowledgement(rig):
    master, slave = rig.start_master(), rig.start_slave()
    rig.queue()
    with killed_as_it_commits(rig, master, "wheels"):
        open_gate(slave)
    rig.start_master()
    wait_for(lambda: "no longer wants" in slave.output())
    rig.assert_finished_once()


def test_a_standby_takes_over_and_the_build_carries_on(rig):
    other = rig.reserve_address()
    first = rig.start_master()
    standby = rig.start_master(other, until="Standing by")
    slave = rig.start_slave(rig.enrol("pi", other, rig.address))
    rig.queue()
    rig.wait_for_half_the_log()
    assert "Listening" not in standby.output()
    kill(first)
    open_gate(slave)
    rig.assert_finished_once()


def test_master_and_web_wait_for_postgres_and_carry_on(tmp_path, tools_upstream):
    (tmp_path / "server").mkdir()
    with PrivateCluster(tmp_path / "server") as server:
        url = f"postgresql://{USER}@/postgres?host={server.host}"
        with Rig(tmp_path, tools_upstream, WHEELFARM_DATABASE_URL=url) as rig:
            http = rig.reserve_address()
            master, slave = rig.start_master(), rig.start_slave()
            rig.start("web", "--http", http, until=http)
            rig.queue()
            rig.wait_for_half_the_log()
            pid_file = server.data / "postmaster.pid"
            os.kill(int(pid_file.read_text().split()[0]), signal.SIGQUIT)
            open_gate(slave)
            wait_for(lambda: "Waiting for it" in master.output() and "Attempt 1: built" in slave.output())
            wait_for(lambda: not pid_file.exists())
            server.revive()
            rig.farm.database.dispose()
            rig.assert_finished_once()
            wait_for(lambda: "gated-1.0-py3" in requests.get(f"http://{http}/simple/gated/", timeout=30).text)
