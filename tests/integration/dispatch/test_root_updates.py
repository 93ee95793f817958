"""Orders tell slaves when their roots are due for the archives' updates."""

import time

from tests.support.commands import wheelfarm
from tests.support.slaves import enrol, queue_job
from wheelfarm_master.dispatch.assignments import Assigner, FreeSlot
from wheelfarm_master.queue.claims import Capacity


def test_roots_are_due_once_a_period_and_after_the_command(farm, environment):
    assigner = Assigner(farm.database, farm.settings)

    def due_in_an_order_for(name):
        enrol(farm, name, "127.0.0.1:1")
        queue_job(farm, name)
        [assignment] = assigner.fill([FreeSlot(name, "x", Capacity((farm.settings.default_target,), 1000))])
        return assignment.task.order.updated_to

    started, week = int(time.time()), 7 * 86400
    scheduled = due_in_an_order_for("first")
    assert scheduled % week == 0 and scheduled > started - week
    wheelfarm(environment, "refresh")
    requested = due_in_an_order_for("second")
    assert requested >= started
    assert due_in_an_order_for("third") == requested
