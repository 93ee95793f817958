"""What the master does while its database keeps it waiting."""

import contextlib

from sqlalchemy import event, text

from tests.support.slaves import FakeSlave
from wheelfarm_common import messages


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
