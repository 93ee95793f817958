"""What the master does while its database keeps it waiting, or gives its place to another."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import event, text

from tests.support.commands import wait_for
from tests.support.processes import command_of, descendants
from tests.support.slaves import FakeSlave
from wheelfarm_common.protocol import messages
from wheelfarm_master.runtime.local_slaves import LocalSlaves


def test_hellos_that_were_given_up_during_an_outage_leave_the_database_no_work(farm, connect):
    first, lookups = connect(), []

    @event.listens_for(farm.database, "before_cursor_execute")
    def count(_connection, _cursor, _statement, values, *_):
        lookups.append(isinstance(values, dict) and values.get("slave") == first.config.name)

    with contextlib.ExitStack() as stack:
        calls = [stack.enter_context(FakeSlave(first.config)) for _ in range(20)]
        with farm.database.begin() as connection:
            connection.execute(text("LOCK TABLE attempts"))
            for earlier, call in zip([first, *calls], calls, strict=False):
                call.dial()
                call.send(messages.Hello("first", (), 1, 1))
                earlier.expect(messages.Refusal)
        calls[-1].expect(messages.Welcome)
    assert 0 < sum(lookups) < len(calls) / 2


def test_local_slaves_stop_when_another_master_takes_charge(farm, master):
    def slaves():
        local_slaves.supervise()
        return [pid for pid in descendants(os.getpid()) if "wheelfarm_slave" in command_of(pid)]

    with (
        LocalSlaves(farm, master, 1) as local_slaves,
        farm.database.connect() as rival,
        ThreadPoolExecutor() as pool,
    ):
        wait_for(slaves)
        locks = "FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE datname = current_database()"
        holder, key = rival.execute(text(f"SELECT pid, objid {locks} AND locktype = 'advisory'")).one()
        taken = pool.submit(rival.execute, text("SELECT pg_advisory_xact_lock(:key)"), {"key": key})
        with farm.database.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            wait_for(lambda: connection.scalar(text(f"SELECT count(*) {locks} AND NOT granted")))
            connection.execute(text("SELECT pg_terminate_backend(:pid)"), {"pid": holder})
        taken.result()
        wait_for(lambda: not slaves())
