"""What a sandboxed command can't do. Every file and listener that it tries is the test's own."""

import fcntl
import os
import signal
import socket
import subprocess
import sys

import pytest

from tests.support.commands import wait_for
from wheelfarm_common.model.errors import MachineError
from wheelfarm_slave.sandbox import machine
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.limits import Exceeded, SandboxLimits
from wheelfarm_slave.sandbox.permissions import sandbox_remedy
from wheelfarm_slave.sandbox.runner import CommandResult, capture

HOLD_THE_LOCK = """
import fcntl, os, sys, time
lock = open('/shared/lock', 'w')
fcntl.flock(lock, fcntl.LOCK_EX)
if os.fork() == 0:
    os.setsid()
    open('/shared/held', 'w')
    time.sleep(300)
while not os.path.exists('/shared/held') or 'stay' in sys.argv:
    time.sleep(0.02)
"""
WORKER = """
import pathlib, signal, sys
from tests.support.slots import NATIVE, shared_cache
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.runner import Mount, capture
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
folder = pathlib.Path(sys.argv[1])
root = Roots(NATIVE, Cache(shared_cache())).runtime()
capture(root, ["python", "-c", sys.argv[2], "stay"], mounts=[Mount(folder, "/shared", True)], scratch=folder)
"""


@pytest.fixture
def python(roots, tmp_path):
    def run(code, **options):
        return capture(roots.runtime(), ["python", "-c", code], scratch=tmp_path, **options)

    return run


def is_free(lock):
    with lock.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def test_a_host_file_is_there_only_when_mounted(python, tmp_path):
    key = tmp_path / "slave.toml"
    key.write_text("the secret key")
    code = f"print(open({str(key)!r}).read())"
    assert "FileNotFoundError" in python(code)[1]
    assert python(code, mounts=[Mount(key, str(key))]) == (CommandResult(0), "the secret key\n")


def test_a_read_only_mount_stays_as_it_was(python, tmp_path):
    (tmp_path / "file").write_text("kept")
    _, output = python("open('/file', 'w')", mounts=[Mount(tmp_path / "file", "/file")])
    assert "Read-only" in output
    assert (tmp_path / "file").read_text() == "kept"


@pytest.mark.parametrize("family", ["AF_INET", "AF_UNIX"])
def test_a_listener_is_reached_only_with_the_network(python, family):
    with socket.socket(getattr(socket, family)) as listener:
        listener.bind(("127.0.0.1", 0) if family == "AF_INET" else "")
        listener.listen()
        code = f"import socket; socket.socket(socket.{family}).connect({listener.getsockname()!r})"
        assert "ConnectionRefusedError" in python(code)[1]
        assert python(code, network=True) == (CommandResult(0), "")


def test_the_hosts_environment_is_in_no_process(python, monkeypatch):
    monkeypatch.setenv("FARM_SECRET", "hunter2")
    code = "import glob, os\nfor name in glob.glob('/proc/[0-9]*/environ'): os.system(f'cat {name}')"
    _, output = python(code, environment={"GIVEN": "on purpose"})
    assert "GIVEN=on purpose" in output
    assert "hunter2" not in output


def test_changes_to_the_root_are_thrown_away(roots, tmp_path):
    layer = tmp_path / "a layer, with: odd characters"
    layer.mkdir()
    (layer / "changed").write_text("before\n")
    (layer / "removed").write_text("still here\n")
    root = roots.runtime().with_layers(layer)
    script = "cat changed removed; test ! -e added; echo after > changed; rm removed; touch added"
    for _ in range(2):
        assert capture(root, ["sh", "-ec", script]) == (CommandResult(0), "before\nstill here\n")


def test_a_command_has_no_privilege(python):
    _, output = python("print(open('/proc/self/status').read())")
    assert "CapEff:\t0000000000000000" in output
    assert "NoNewPrivs:\t1" in output


def test_no_process_outlives_the_command(python, tmp_path):
    assert python(HOLD_THE_LOCK, mounts=[Mount(tmp_path, "/shared", writable=True)])[0] == CommandResult(0)
    assert is_free(tmp_path / "lock")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_sandbox_dies_with_its_worker(tmp_path, ending, pytestconfig):
    command = [sys.executable, "-c", WORKER, tmp_path, HOLD_THE_LOCK]
    with subprocess.Popen(command, cwd=pytestconfig.rootpath) as worker:
        try:
            wait_for((tmp_path / "held").exists, timeout=300)
            assert not is_free(tmp_path / "lock")
        finally:
            worker.send_signal(ending)
    wait_for(lambda: is_free(tmp_path / "lock"))


@pytest.mark.parametrize(
    ("code", "exceeded"),
    [
        ("kept = b'x' * 200 * 2**20", Exceeded.MEMORY),
        ("os.fork(); os.fork(); kept = b'x' * 40 * 2**20", Exceeded.MEMORY),
        ("[subprocess.Popen(['sleep', '60']) for _ in range(30)]", Exceeded.PROCESSES),
        ("[open(f'/tmp/{n}', 'wb').write(bytes(2**20)) for n in range(30)]", Exceeded.DISK),
        (
            "kept = [tempfile.TemporaryFile() for _ in range(30)]; [f.write(bytes(2**20)) for f in kept]",
            "disk",
        ),
        ("open('/tmp/one', 'wb').write(bytes(30 * 2**20))", Exceeded.DISK),
    ],
)
def test_a_command_is_stopped_at_a_limit(python, code, exceeded):
    limits = SandboxLimits(seconds=60, memory_mb=100, processes=20, disk_mb=10)
    ending, _ = python(f"import os, subprocess, tempfile, time\n{code}\ntime.sleep(60)", limits=limits)
    assert ending.exceeded == exceeded


def test_memory_that_forks_share_counts_once(python):
    code = "import os, time\nkept = b'x' * 50 * 2**20\nos.fork(); os.fork(); time.sleep(60)"
    assert python(code, limits=SandboxLimits(seconds=2, memory_mb=100))[0].exceeded is Exceeded.TIME


def test_a_tree_that_is_deep_and_locked_is_still_removed(python, tmp_path):
    code = "import os\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')\nos.chmod('/tmp/d', 0)"
    assert python(code, directory="/tmp")[0] == CommandResult(0)
    assert not any(tmp_path.iterdir())


def test_a_sandbox_that_cannot_start_is_the_machines_fault(python, tmp_path):
    with pytest.raises(MachineError, match="did not start"):
        python("pass", mounts=[Mount(tmp_path / "missing", "/mnt")])


def test_a_missing_program_names_its_package(python, monkeypatch, tmp_path):
    assert machine.check_machine() == []
    python("pass")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert any("apt-get install bubblewrap" in str(problem) for problem in machine.check_machine())
    with pytest.raises(MachineError, match="apt-get install"):
        python("pass")


def test_a_machine_without_user_namespaces_is_told_so():
    # The limit is that of the new namespace alone.
    script = 'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"'
    code = "from wheelfarm_slave.sandbox.machine import check_machine; print(*check_machine())"
    command = ["unshare", "--user", "--map-root-user", "sh", "-ec", script, "sh", sys.executable, "-c", code]
    assert "does not allow user namespaces" in subprocess.check_output(command, text=True)


def test_doctor_fails_where_a_part_of_proc_is_masked_as_in_a_container(tmp_path):
    doctor = [sys.executable, "-m", "wheelfarm_slave", "doctor"]
    variables = os.environ | {"WHEELFARM_CACHE": str(tmp_path)}
    assert "armv7l" in subprocess.check_output(doctor, env=variables, text=True).split()
    script = 'mount -t tmpfs tmpfs /proc/driver; exec "$@"'
    masking = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec", script, "sh"]
    done = subprocess.run([*masking, *doctor], env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Can't mount proc" in done.stderr
    assert sandbox_remedy() in done.stderr
