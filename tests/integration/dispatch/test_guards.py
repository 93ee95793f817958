"""Who gets in, and what an enrolled slave can and can't do."""

import dataclasses
import hashlib
import stat

import pytest
import zmq

from tests.support.commands import wheelfarm
from tests.support.slaves import FakeSlave, enrol, queue_job, result_of, wait_for_state, wheel_file
from tests.support.wheels import make_elf, make_wheel
from wheelfarm_common.model.builds import BuildReport
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.protocol import messages
from wheelfarm_master.queue.slaves import KeyPair

HASH = "0" * 64


def is_rejected(config):
    with FakeSlave(config) as slave:
        slave.dial()
        # The first socket may be rejected before its monitor is in place.
        monitor = slave.socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH)
        slave.socket.connect(f"tcp://{config.masters[0].replace('127.0.0.1', 'localhost')}")
        try:
            return bool(monitor.poll(10_000))
        finally:
            slave.socket.disable_monitor()
            monitor.close()


def test_an_unknown_key_is_rejected_at_the_handshake(farm, master):
    job, stranger = queue_job(farm, "a"), KeyPair.generate()
    known = enrol(farm, "pi", master.address)
    assert is_rejected(dataclasses.replace(known, public_key=stranger.public, secret_key=stranger.secret))
    assert result_of(farm, job).attempt is None


def test_a_revoked_key_loses_its_open_connection_and_its_job(farm, connect, environment, tmp_path):
    job, slave = queue_job(farm, "a"), connect()
    assign = slave.take()
    wheelfarm(environment, "revoke", "pi")
    assert slave.expect(messages.Refusal).final
    slave.send(messages.LogChunk(assign.attempt, 0, b"still here"))
    assert "revoked" in slave.expect(messages.Refusal).cause
    wait_for_state(farm, job, State.QUEUED)
    assert farm.logs.size(assign.attempt) == 0
    assert is_rejected(slave.config)


def test_keys_are_private_to_their_owner(farm, environment, tmp_path):
    wheelfarm(environment, "enroll", "pi", "--master", "127.0.0.1:5555", "--out", tmp_path / "pi.toml")
    for secret in (tmp_path / "pi.toml", farm.settings.home / "keys" / "master.key"):
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600


def test_enrolling_neither_replaces_a_slave_nor_overwrites_another_file(environment, tmp_path):
    def enroll(name, file, status):
        arguments = ("enroll", name, "--master", "127.0.0.1:5555", "--out", tmp_path / file)
        return wheelfarm(environment, *arguments, status=status).stderr

    enroll("pi", "pi.toml", 0)
    config = (tmp_path / "pi.toml").read_text()
    assert "already enrolled" in enroll("pi", "again.toml", 1)
    assert "exists" in enroll("other", "pi.toml", 2)
    assert (tmp_path / "pi.toml").read_text() == config


def test_a_slave_cannot_finish_anothers_attempt(farm, connect, tmp_path):
    job, owner = queue_job(farm, "a"), connect("owner")
    assign = owner.take()
    other = connect("other", attempts=(assign.attempt,))
    assert other.expect(messages.Superseded).attempt == assign.attempt
    assert isinstance(other.fail(assign, Reason.UNKNOWN), messages.Superseded)
    assert isinstance(owner.succeed(assign), messages.Accepted)
    assert farm.logs.path(result_of(farm, job).attempt).read_bytes() == b"built\n"


@pytest.mark.parametrize(
    "wheel",
    [
        {"name": "victim"},
        {"version": "2.0"},
        {"tag": "cp311-cp311-linux_aarch64"},
        {"tag": "cp311-cp311-linux_armv7l", "files": {"a.so": make_elf("aarch64")}},
        {"files": {"a.py": b"x"}, "tampered": {"a.py": b"y"}},
        {"files": {"../a.py": b"x"}},
    ],
    ids=["project", "version", "tag", "elf", "record", "path"],
)
def test_the_master_checks_a_wheel_itself(farm, connect, tmp_path, wheel):
    job, slave = queue_job(farm, "a", target="bookworm-armv7l"), connect()
    slave.succeed(slave.take(), make_wheel(tmp_path, **{"name": "a"} | wheel))
    result = result_of(farm, job)
    assert (result.reason, result.wheels, list(farm.files)) == (Reason.INVALID_WHEEL, (), [])
    assert not list(farm.files.spool.iterdir())


def test_bytes_that_do_not_match_their_hash_are_not_published(farm, connect, tmp_path):
    queue_job(farm, "a")
    slave, wheel = connect(), wheel_file(make_wheel(tmp_path, "a"))
    attempt = slave.take().attempt
    slave.send(messages.Offer(attempt, wheel.sha256, wheel.size))
    slave.send(messages.WheelChunk(attempt, wheel.sha256, 0, b"x" * wheel.size))
    slave.finish(attempt, BuildReport(State.BUILT, (wheel,)))
    assert slave.take().attempt > attempt
    assert not list(farm.files)


OUT_OF_ORDER = {
    "junk": lambda attempt: [b"\xff{"],
    "three frames": lambda attempt: [b"{}", b"", b""],
    "second hello": lambda attempt: messages.encode(messages.Hello("x", (), 1, 1)),
    "gap in a log": lambda attempt: messages.encode(messages.LogChunk(attempt, 5, b"x")),
    "chunk without an offer": lambda attempt: messages.encode(messages.WheelChunk(attempt, HASH, 0, b"x")),
    "result before its log": lambda attempt: messages.encode(
        messages.Finish(attempt, BuildReport(State.WAITING, needs=("x",)), 10)
    ),
}


@pytest.mark.parametrize("fault", OUT_OF_ORDER)
def test_a_bad_message_costs_only_that_slave_its_connection(farm, connect, fault):
    queue_job(farm, "a")
    bad = connect("bad")
    attempt = bad.take().attempt
    job, good = queue_job(farm, "b"), connect("good")
    assign = good.take()
    bad.socket.send_multipart(OUT_OF_ORDER[fault](attempt))
    assert not bad.expect(messages.Refusal).final
    bad.send(messages.Heartbeat(messages.Vitals()))
    assert "starts with a hello" in bad.expect(messages.Refusal).cause
    good.succeed(assign)
    assert result_of(farm, job).state is State.BUILT


def test_an_oversized_frame_closes_only_that_connection(farm, connect):
    bad, good = connect("bad", architectures=()), connect("good")
    monitor = bad.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    bad.socket.send_multipart([b"x" * 2 * messages.MAX_FRAME_BYTES])
    assert monitor.poll(10_000)
    bad.socket.disable_monitor()
    monitor.close()
    queue_job(farm, "a")
    assert isinstance(good.succeed(good.take()), messages.Accepted)


def test_a_slave_of_another_protocol_is_told_which_side_to_upgrade(connect):
    slave = connect()
    slave.dial()
    slave.send(messages.Hello("x", (), 1, 1, protocol=messages.PROTOCOL + 1))
    refusal = slave.expect(messages.Refusal)
    assert refusal.final
    assert "Upgrade wheelfarm on the master" in refusal.cause


def test_a_chunk_that_comes_twice_is_stored_once_and_never_rewritten(farm, connect):
    queue_job(farm, "a")
    slave = connect()
    attempt = slave.take().attempt
    for offset, data in [(0, b"one\n"), (0, b"ONE\n"), (2, b"E\ntwo\n")]:
        slave.send(messages.LogChunk(attempt, offset, data))
        stored = slave.expect(messages.LogStored).offset
    assert (stored, farm.logs.path(attempt).read_bytes()) == (8, b"one\ntwo\n")


@pytest.fixture
def small_logs(environment):
    environment["WHEELFARM_LOG_LIMIT_MB"] = "1"


def test_the_master_keeps_to_the_log_limit_whatever_a_slave_sends(small_logs, farm, connect):
    queue_job(farm, "a")
    slave = connect()
    attempt = slave.take().attempt
    for offset in range(0, 4 * 2**20, messages.CHUNK_BYTES):
        slave.send(messages.LogChunk(attempt, offset, b"x" * messages.CHUNK_BYTES))
        slave.expect(messages.LogStored)
    assert farm.logs.size(attempt) == 2 * 2**20


def test_a_slave_gets_the_farms_wheels_over_its_own_link(farm, connect):
    queue_job(farm, "tool")
    slave = connect()
    slave.succeed(slave.take())
    slave.send(messages.FindWheels(1, "trixie-armv7l", "tool"))
    assert slave.expect(messages.FoundWheels).wheels == ()
    slave.send(messages.FindWheels(2, farm.settings.default_target, "tool"))
    (wheel,) = slave.expect(messages.FoundWheels).wheels
    slave.send(messages.FetchWheel(3, wheel.sha256, 0))
    assert hashlib.sha256(slave.expect(messages.WheelData).data).hexdigest() == wheel.sha256
