"""The master through its real protocol: builds a second, many slaves, and one very large upload.

    python -m benchmarks.dispatch [throughput] [crowd] [upload]

Everything is durable. The slaves, the master and PostgreSQL share this machine.
"""

import contextlib
import os
import resource
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import zmq

from benchmarks.figures import show
from benchmarks.scratch_farm import count, fill_queue, master_process, scratch_farm
from tests.support.commands import running, wait_for
from tests.support.processes import peak_memory_mb
from tests.support.slaves import FakeSlave, enrol, queue_job, wheel_file
from tests.support.wheels import make_wheel
from wheelfarm_common.model.builds import BuildReport
from wheelfarm_common.model.states import State
from wheelfarm_common.protocol import messages

LOG = b"a line of a build that did nothing\n" * 30


def connect_all(stack, farm, number):
    configs = [enrol(farm, f"pi-{each}", farm.settings.listen) for each in range(number)]
    return [stack.enter_context(FakeSlave(config)).connect() for config in configs]


def flushes_per_second(folder):
    """What the disk allows one writer, who makes a small file durable again and again."""
    began = time.monotonic()
    for number in range(200):
        with Path(folder, f"flush{number}").open("wb", buffering=0) as file:
            file.write(LOG)
            os.fsync(file.fileno())
    return 200 / (time.monotonic() - began)


def throughput(builds=3000):
    with scratch_farm() as (farm, environment), contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        wheels = {}
        for name in (f"project{number + 1}" for number in range(builds)):
            path = make_wheel(folder, name, "1")
            wheels[name] = (wheel_file(path), path.read_bytes())
            path.unlink()
        master = stack.enter_context(master_process(environment))
        poller = zmq.Poller()
        for slave in connect_all(stack, farm, 64):
            poller.register(slave.socket, zmq.POLLIN)
        fill_queue(farm, builds)
        began, accepted = time.monotonic(), 0
        while accepted < builds:
            ready = poller.poll(30_000)
            assert ready, "the master has stopped answering"
            for socket, _ in ready:
                message = messages.parse_master_message(socket.recv_multipart())
                accepted += isinstance(message, messages.Accepted)
                if isinstance(message, messages.Assign):
                    attempt, (wheel, data) = message.attempt, wheels[message.order.project]
                    for each in (
                        messages.LogChunk(attempt, 0, LOG),
                        messages.Offer(attempt, wheel.sha256, wheel.size),
                        messages.WheelChunk(attempt, wheel.sha256, 0, data),
                        messages.Finish(attempt, BuildReport(State.BUILT, (wheel,)), len(LOG)),
                    ):
                        socket.send_multipart(messages.encode(each))
        rate, memory = builds / (time.monotonic() - began), peak_memory_mb(master.pid)
        assert count(farm, "SELECT count(*) FROM wheels") == builds
        flushes = flushes_per_second(folder)
    show(
        "no-op builds with a log and a wheel, 64 slaves",
        f"{rate:.0f} a second",
        "200; piwheels: 113",
        rate >= 200,
    )
    show("  against one writer's flushes of a new file", f"{rate / flushes:.2f}x", f"{flushes:.0f} a second")
    show("  the master's peak memory", f"{memory:.0f} MiB", "under 200 MiB", memory < 200)


def crowd(size=1000, lease=12):
    """Every slave holds a job for three leases, and beats as often as a real one would."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with scratch_farm(WHEELFARM_LEASE=str(lease)) as (farm, environment), contextlib.ExitStack() as stack:
        configs = [enrol(farm, f"pi-{each}", farm.settings.listen) for each in range(size)]
        fill_queue(farm, size)
        master = stack.enter_context(master_process(environment))
        slaves = [stack.enter_context(FakeSlave(config)) for config in configs]
        for slave in slaves:
            slave.dial()
            slave.send(messages.Hello("x", ("armv7l",), 1, 1000))
        welcomed, deadline = set(), time.monotonic() + 3 * lease
        while time.monotonic() < deadline:
            for slave in slaves:
                if slave.poll(messages.Welcome, 0):
                    welcomed.add(slave)
                if slave in welcomed:
                    slave.send(messages.Heartbeat(messages.Vitals()))
            time.sleep(lease / 6)
        held = count(farm, "SELECT count(*) FROM attempts WHERE outcome = 'running'")
        lost = count(farm, "SELECT count(*) FROM attempts") - held
        memory = peak_memory_mb(master.pid)
    show("slaves that connect at once and hold a job", f"{held:,}", f"{size:,}", held == size)
    show(f"  leases of {lease} s lost in {3 * lease} s", str(lost), "none", lost == 0)
    show("  the master's peak memory", f"{memory:.0f} MiB", "under 200 MiB", memory < 200)


def bare_curve(megabytes=1000):
    """MB/s between two CURVE sockets on loopback, with no hash, no check and no disk."""
    with (
        zmq.Context() as here,
        zmq.Context() as there,
        here.socket(zmq.PULL) as receiver,
        there.socket(zmq.PUSH) as sender,
    ):
        sender.curve_serverkey, receiver.curve_secretkey = zmq.curve_keypair()
        sender.curve_publickey, sender.curve_secretkey = zmq.curve_keypair()
        receiver.curve_server = True
        sender.connect(f"tcp://127.0.0.1:{receiver.bind_to_random_port('tcp://127.0.0.1')}")
        chunk, window = os.urandom(messages.CHUNK_BYTES), messages.WINDOW_BYTES // messages.CHUNK_BYTES
        began, cpu = time.monotonic(), time.process_time()
        for number in range(megabytes * 10**6 // len(chunk) + window):
            sender.send(chunk, copy=False)
            if number >= window:
                receiver.recv(copy=False)
        sender.linger = 0
        return megabytes / (time.monotonic() - began), (time.process_time() - cpu) * 1000 / megabytes


def upload(megabytes=2000):
    """From the first byte in the spool to the job's `built`, sent by the real slave's delivery."""
    with scratch_farm() as (farm, environment), master_process(environment) as master:
        folder, block = farm.settings.home.parent, os.urandom(10**7)
        files = {f"big/{number}": block for number in range(megabytes // 10)}
        wheel = make_wheel(folder, "big", files=files, compression=zipfile.ZIP_STORED)
        began = time.monotonic()
        with wheel.open("rb") as source, (folder / "copy").open("wb", buffering=0) as copy:
            while os.sendfile(copy.fileno(), source.fileno(), None, 2**30):
                pass
            os.fsync(copy.fileno())
        disk = megabytes / (time.monotonic() - began)
        (folder / "copy").unlink()
        (folder / "pi.toml").write_text(enrol(farm, "pi", farm.settings.listen).as_toml())
        queue_job(farm, "big")
        arguments = ("-m", "benchmarks.no_op_slave", folder / "pi.toml", folder, wheel)
        with running({}, *arguments, program="python", echo=False):
            wait_for(lambda: any(farm.files.spool.iterdir()), 300, 0.005)
            began = time.monotonic()
            wait_for(lambda: count(farm, "SELECT count(*) FROM wheels"), 600)
            rate = megabytes / (time.monotonic() - began)
        memory = peak_memory_mb(master.pid)
    show(
        f"a {megabytes} MB wheel: uploaded, checked and durable",
        f"{rate:.0f} MB/s",
        "300; piwheels: 320",
        rate >= 300,
    )
    show("  against a plain durable copy", f"{rate / disk:.2f}x", f"{disk:.0f} MB/s")
    curve, cpu = bare_curve()
    show("  against CURVE alone", f"{rate / curve:.2f}x", f"{curve:.0f} MB/s, {cpu:.1f} s of CPU a GB")
    show("  the master's peak memory", f"{memory:.0f} MiB", "under 200 MiB", memory < 200)


if __name__ == "__main__":
    for part in (throughput, crowd, upload):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
