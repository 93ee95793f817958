"""A master in this process, a real slave, and ones that speak the real protocol but build nothing."""

import contextlib
import hashlib
import tempfile
import threading
from pathlib import Path

import pytest
import zmq
from packaging.version import Version
from sqlalchemy import select, update

from tests.support.commands import running, wait_for
from tests.support.wheels import make_wheel
from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.builds import BuildReport, Diagnosis, Sdist, WheelFile
from wheelfarm_common.model.records import to_json
from wheelfarm_common.model.states import State
from wheelfarm_common.model.targets import ARCHITECTURES
from wheelfarm_common.protocol import messages
from wheelfarm_common.protocol.enrolment import SlaveConfig
from wheelfarm_master.catalogue.releases import ensure_release
from wheelfarm_master.db.tables import jobs, releases
from wheelfarm_master.queue.job_types import Priority
from wheelfarm_master.queue.jobs import NewJob, renew_jobs
from wheelfarm_master.queue.results import results_of
from wheelfarm_master.queue.slaves import KeyPair, enroll, master_keys, read_presence
from wheelfarm_master.runtime.master import Master


@contextlib.contextmanager
def running_master(farm, port=0):
    """A serving master without a poller. `master.address` is where it listens."""
    with Master(farm, Address("127.0.0.1", port)) as master:
        wait_for(lambda: master.check() or master.address, interval=0.005)
        yield master
        master.check()


def enrol(farm, name, *addresses, **fields):
    keys = KeyPair.generate()
    with farm.database.begin() as connection:
        enroll(connection, name, keys.public, replace=True)
    master_key = master_keys(farm.settings.home).public
    return SlaveConfig(name, tuple(map(str, addresses)), master_key, keys.public, keys.secret, **fields)


@pytest.fixture
def building_farm(farm):
    """A master and a real slave, for a test whose commands would each start a farm of their own."""
    config = farm.settings.home / "pi.toml"
    config.touch(mode=0o600)
    with running_master(farm) as master:
        config.write_text(enrol(farm, "pi", master.address, roots_from_master=False).as_toml())
        with running({}, "--config", config, program="wheelfarm-slave"):
            wait_for(lambda: _is_present(farm, "pi"))
            yield


def _is_present(farm, name):
    """Commands learn of a slave from the database, which the master writes after its welcome."""
    with farm.database.connect() as connection:
        return read_presence(connection, name)


def queue_job(farm, name, version="1.0", *, target=None, priority=Priority.OPERATOR, turn=0):
    """Queue a made-up release without asking upstream, and return its job's id."""
    target = target or farm.settings.default_target
    sdist = Sdist(f"{name}-{version}.tar.gz", f"http://127.0.0.1:1/{name}-{version}.tar.gz")
    with farm.database.begin() as connection:
        project_id, release_id = ensure_release(connection, name, Version(version))
        connection.execute(update(releases).filter_by(id=release_id).values(sdist=to_json(sdist)))
        renew_jobs(connection, [NewJob(project_id, release_id, target, priority, turn=turn)])
        return connection.scalar(
            select(jobs.c.id).filter_by(release_id=release_id, target=target, newest=True)
        )


def write_recipe(farm, filename, text):
    file = farm.settings.home / "recipes" / filename
    file.parent.mkdir(exist_ok=True)
    file.write_text(text)
    return file


def result_of(farm, job_id):
    with farm.database.connect() as connection:
        return results_of(connection, [job_id])[0]


def wait_for_state(farm, job_id, *states):
    return wait_for(lambda: (found := result_of(farm, job_id)).state in states and found, interval=0.02)


def wheel_file(path, **fields):
    data = path.read_bytes()
    return WheelFile(path.name, hashlib.sha256(data).hexdigest(), len(data), **fields)


class FakeSlave:
    """Does only what the test tells it to, and sends no heartbeat unless asked."""

    def __init__(self, config):
        self.config = config
        self.socket = None
        self._unread = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()

    def hang_up(self):
        if self.socket:
            self.socket.close(linger=0)
        self.socket, self._unread = None, []

    def dial(self):
        self.hang_up()
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.curve_serverkey = self.config.master_key.encode()
        self.socket.curve_publickey = self.config.public_key.encode()
        self.socket.curve_secretkey = self.config.secret_key.encode()
        # A socket that was rejected would block in its next send for ever.
        self.socket.sndtimeo = 1000
        self.socket.connect(f"tcp://{self.config.masters[0]}")

    def connect(self, **fields):
        """Say hello until the master, which may not know the key yet, says welcome."""
        hello = {"instance": "first", "architectures": tuple(ARCHITECTURES), "slots": 1, "memory_mb": 1024}

        def is_answered():
            # Only a rejected socket takes nothing more. A second hello to a slow master would cost a job.
            if not (self.socket and self.socket.poll(0, zmq.POLLIN | zmq.POLLOUT)):
                self.dial()
                with contextlib.suppress(zmq.Again):
                    self.send(messages.Hello(**hello | fields))
            return self.socket.poll(50)

        self.hang_up()
        wait_for(is_answered, interval=0)
        self.expect(messages.Welcome)
        return self

    def send(self, message):
        self.socket.send_multipart(messages.encode(message))

    def poll(self, kinds, seconds):
        """The first message of these kinds, or None when nothing more comes. Others stay unread."""
        while not (found := [each for each in self._unread if isinstance(each, kinds)]):
            if not self.socket.poll(seconds * 1000):
                return None
            self._unread.append(messages.parse_master_message(self.socket.recv_multipart()))
        self._unread.remove(found[0])
        return found[0]

    def expect(self, kinds):
        message = self.poll(kinds, 30)
        assert message, f"no {kinds} came, only {self._unread}"
        return message

    def take(self):
        return self.expect(messages.Assign)

    def upload(self, attempt, path, **fields):
        wheel, data = wheel_file(path, **fields), path.read_bytes()
        self.send(messages.Offer(attempt, wheel.sha256, wheel.size))
        offset = self.expect(messages.WheelStored).offset
        while offset < wheel.size:
            self.send(
                messages.WheelChunk(attempt, wheel.sha256, offset, data[offset:][: messages.CHUNK_BYTES])
            )
            offset = self.expect(messages.WheelStored).offset
        return wheel

    def finish(self, attempt, report, log=b""):
        """Send a whole log and a report, and return the master's answer."""
        if log:
            self.send(messages.LogChunk(attempt, 0, log))
        self.send(messages.Finish(attempt, report, len(log)))
        while True:
            answer = self.expect(messages.Accepted | messages.Superseded | messages.Refusal)
            # An attempt that was accepted may be called superseded too, a moment later.
            if getattr(answer, "attempt", attempt) == attempt:
                return answer

    def succeed(self, assign, path=None, *, runtime_packages=(), **report):
        """Deliver the wheel at `path`, or a made-up pure one."""
        with tempfile.TemporaryDirectory() as folder:
            path = path or make_wheel(Path(folder), assign.order.project, assign.order.version)
            wheel = self.upload(assign.attempt, path, runtime_packages=runtime_packages)
        return self.finish(assign.attempt, BuildReport(State.BUILT, (wheel,), **report), b"built\n")

    def fail(self, assign, reason):
        diagnosis = Diagnosis(reason, "It did not build.", "Mend it.", ("error: it did not build",))
        report = BuildReport(State.FAILED, diagnosis=diagnosis)
        return self.finish(assign.attempt, report, b"error: it did not build\n")

    def wait_for_needs(self, assign, *needs):
        return self.finish(assign.attempt, BuildReport(State.WAITING, needs=needs))


@contextlib.contextmanager
def answering_slave(farm, master, answer=FakeSlave.succeed, *, name="fake", **hello):
    """A fake slave in a thread, which calls `answer(slave, assign)` for each job."""
    stopping = threading.Event()

    def serve():
        while not stopping.is_set():
            if assign := slave.poll(messages.Assign, 0.1):
                answer(slave, assign)
            slave.send(messages.Heartbeat(messages.Vitals()))
            slave.poll(messages.Pulse, 1)

    with FakeSlave(enrol(farm, name, master.address)).connect(**hello) as slave:
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            wait_for(lambda: _is_present(farm, name), interval=0.005)
            yield slave
        finally:
            stopping.set()
            thread.join()
