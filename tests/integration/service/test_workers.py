"""Worker processes, on a task that has nothing to fetch ahead."""

import time

from tests.support.slots import NATIVE
from wheelfarm_common.model.builds import BuildOrder, Sdist
from wheelfarm_common.protocol import messages
from wheelfarm_common.protocol.enrolment import SlaveConfig
from wheelfarm_common.protocol.tasks import MetadataTask
from wheelfarm_slave.service.folders import AttemptFolder
from wheelfarm_slave.service.workers import PREFETCH, WorkerPool

ORDER = BuildOrder("a", "1", NATIVE, Sdist("a-1.tar.gz", ""), "http://127.0.0.1:1/simple/")


def test_a_process_takes_task_after_task_until_it_is_stopped_or_idle(tmp_path):
    config = SlaveConfig("pi", ("127.0.0.1:1",), "a" * 40, "b" * 40, "c" * 40, roots_from_master=False)
    pool = WorkerPool(config, tmp_path)

    def run_task(*, is_stopped=False):
        worker = pool.start(AttemptFolder(tmp_path), messages.Assign(PREFETCH, MetadataTask(ORDER), 256))
        assert (worker.hear(), worker.exit_status()) == (None, 0)
        if is_stopped:
            worker.stop()
        pool.release(worker)
        return worker.process.handle

    first = run_task()
    assert run_task(is_stopped=True) is first
    second = run_task()
    assert (first.poll() is None, second.poll() is None) == (False, True)
    pool.close_spares(time.monotonic() + 60)
    assert second.poll() is not None
