"""The real slave, with a worker that builds nothing: python -m benchmarks.no_op_slave CONFIG CACHE [WHEEL]

Its link, its folders and its delivery are the product's. It makes up a log and a wheel from the order, or
delivers the given wheel.
"""

import contextlib
import random
import socket
import sys
import threading
import time
from pathlib import Path

from tests.support.wheels import make_wheel
from wheelfarm_common.model.builds import BuildReport, WheelFile
from wheelfarm_common.model.states import State
from wheelfarm_common.protocol import messages
from wheelfarm_common.protocol.enrolment import SlaveConfig
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_common.system.systemd import start_logging
from wheelfarm_slave.service import held_attempts
from wheelfarm_slave.service.loop import Slave
from wheelfarm_slave.service.workers import PREFETCH, Pipe, Worker, WorkerPool


def log_parts(project):
    return [f"{project}: part {part} {'.' * 3000}\n".encode() for part in range(5)]


def content(project):
    chance = random.Random(project)
    return chance.randbytes(chance.choice([100, 10_000, 300_000]))


class IdleWorker(Worker):
    def __init__(self, folder, assign):
        self.assign, self.folder, self.started = assign, folder, time.monotonic()
        self.question, self.has_hung_up = None, False
        ours, theirs = socket.socketpair()
        self.pipe = Pipe(ours)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._work, args=(theirs,), daemon=True)
        self._thread.start()

    def _work(self, end):
        with end, contextlib.suppress(ConnectionError):
            if self.assign.attempt != PREFETCH and (path := self._make_wheel()):
                report = BuildReport(
                    State.BUILT, (WheelFile(path.name, hash_file(path), path.stat().st_size),)
                )
                finish = messages.Finish(self.assign.attempt, report, self.folder.log.stat().st_size)
                self.folder.save_result(finish)
                Pipe(end).send(finish)

    def _make_wheel(self):
        order = self.assign.order
        for given in map(Path, sys.argv[3:]):
            (self.folder.output / given.name).hardlink_to(given)
            return self.folder.output / given.name
        for part in log_parts(order.project):
            with self.folder.log.open("ab") as log:
                log.write(part)
            if self._stopping.wait(0.1):
                return None
        return make_wheel(
            self.folder.output, order.project, order.version, files={"x": content(order.project)}
        )

    def stop(self):
        self._stopping.set()

    def exit_status(self):
        return None if self._thread.is_alive() else 0


class IdlePool(WorkerPool):
    def start(self, folder, assign):
        return IdleWorker(folder, assign)

    def release(self, worker):
        worker.stop()
        worker.pipe.close()


if __name__ == "__main__":
    held_attempts.WorkerPool = IdlePool
    start_logging("slave")
    Slave(SlaveConfig.read(Path(sys.argv[1])), Path(sys.argv[2])).run()
