"""The whole farm, from its commands alone."""

import contextlib
import os
import signal
import socket

import pytest
import requests

from tests.support.commands import free_port, running, wait_for, wheelfarm, wheelfarm_json
from tests.support.processes import command_of, descendants
from tests.support.projects import make_sdist, project_files, write_sdist
from tests.support.rig import find_gate, gated_sdist, open_gate


@pytest.fixture
def idle(upstream, environment):
    """A farm that has a database, and no process."""
    upstream.pass_through("pip", "setuptools", "wheel")
    return environment


@pytest.fixture
def fresh(idle):
    """A farm with nothing set up, on the private cluster."""
    del idle["WHEELFARM_DATABASE_URL"]
    return idle


def postmaster(tmp_path):
    return int((tmp_path / "home/postgres/postmaster.pid").read_text().split()[0])


def test_up_follows_a_project_streams_its_log_serves_its_wheel_and_leaves_nothing(fresh, upstream, tmp_path):
    http = f"127.0.0.1:{free_port()}"
    upstream.add("gated-0.1-py3-none-any.whl", b"an older release, which needs no build")
    fresh["WHEELFARM_POLL_INTERVAL"] = "0.5"
    with running(fresh, "up", "--http", http, "--listen", "127.0.0.1:0") as farm:
        wheelfarm(fresh, "watch", "Gated")
        upstream.add(gated_sdist(tmp_path))
        find_gate(farm)
        with running(fresh, "log", "-f", "gated") as follower:
            wait_for(lambda: "numbered line 199" in follower.output())
            open_gate(farm)
            assert follower.wait(120) == 0
            assert "numbered line 399" in follower.output()
        assert "gated-1.0-py3-none-any.whl" in requests.get(f"http://{http}/simple/gated/", timeout=30).text
        processes = [*descendants(farm.pid), postmaster(tmp_path)]
        wheelfarm(fresh, "revoke", "local-1")
        wait_for(lambda: len(descendants(farm.pid)) == 1)
        assert requests.get(f"http://{http}/healthz", timeout=30).ok
        farm.send_signal(signal.SIGINT)
        assert farm.wait(60) == 0
    wait_for(lambda: not any(map(command_of, processes)), 5)


def test_interrupting_build_leaves_no_process_and_keeps_the_job(fresh, upstream, tmp_path):
    upstream.add(gated_sdist(tmp_path))
    with running(fresh, "build", "gated") as build:
        find_gate(build)
        processes = [*descendants(build.pid), postmaster(tmp_path)]
        processes += descendants(processes[-1])
        os.killpg(build.pid, signal.SIGINT)  # As Ctrl-C does.
        assert build.wait(60) == 130
        assert "Traceback" not in build.output()
    wait_for(lambda: not any(map(command_of, processes)), 5)
    assert wheelfarm_json(fresh, "show", "gated", status=None)[0]["state"] == "queued"
    assert "gated 1.0 on bookworm-x86_64: queued" in wheelfarm(fresh, "add", "gated").stdout


def test_a_build_requirement_without_a_wheel_is_built_first_and_then_used(idle, upstream, tmp_path):
    upstream.add(make_sdist("in-tree-backend", tmp_path))
    files = project_files("in-tree-backend")
    files["pyproject.toml"] = files["pyproject.toml"].replace(b"[]", b'["in-tree-backend"]')
    files["backend.py"] += b"import in_tree_backend\n"
    files["app.py"] = files.pop("in_tree_backend.py")
    upstream.add(write_sdist(tmp_path, "app", "1.0", files))
    assert wheelfarm_json(idle, "build", "app")[0]["wheels"] == ["app-1.0-py3-none-any.whl"]
    assert "in-tree-backend==1.0" in wheelfarm(idle, "log", "app").stdout
    # With no farm running, this starts one too. The rebuild is identical, so it adds nothing.
    assert wheelfarm_json(idle, "requeue", "app", "--wait")[0]["wheels"] == ["app-1.0-py3-none-any.whl"]


def test_builds_that_start_together_share_one_farm_or_take_turns(fresh, upstream, tmp_path):
    files = project_files("in-tree-backend")
    with contextlib.ExitStack() as stack:
        builds = []
        for name in "abc":
            upstream.add(write_sdist(tmp_path, name, "1.0", files | {f"{name}.py": ""}))
            builds.append(stack.enter_context(running(fresh, "build", name)))
        assert [build.wait(300) for build in builds] == [0, 0, 0]


def test_a_running_build_outlives_the_command_that_started_the_farm(fresh, upstream, tmp_path):
    upstream.add(gated_sdist(tmp_path))
    with running(fresh, "build", "gated") as first:
        gate = find_gate(first)
        processes = [*descendants(first.pid), postmaster(tmp_path)]
        with running(fresh, "build", "gated", "--json") as second:
            wait_for(lambda: "building on local-1" in second.output())
            first.send_signal(signal.SIGINT)
            assert first.wait(60) == 130
            os.kill(gate, signal.SIGKILL)
            assert second.wait(120) == 0
            assert '"attempt": 1,' in second.output()
    wait_for(lambda: not any(map(command_of, processes)), 5)


def test_a_command_with_other_settings_waits_for_its_turn_and_keeps_them(idle, upstream, tmp_path):
    upstream.add(gated_sdist(tmp_path))
    upstream.add(write_sdist(tmp_path, "a", "1.0", project_files("in-tree-backend") | {"a.py": ""}))
    with running(idle, "build", "gated") as first:
        gate = find_gate(first)
        with running(idle | {"WHEELFARM_ALWAYS_TAG": "true"}, "build", "a") as second:
            wait_for(lambda: "other settings" in second.output() or "queued" in second.output())
            os.kill(gate, signal.SIGKILL)
            assert (first.wait(120), second.wait(120)) == (0, 0)
            assert "a-1.0-1-py3-none-any.whl" in second.output()
            assert "gated-1.0-py3-none-any.whl" in first.output()


def test_build_does_not_wait_for_a_slave_that_can_never_come(idle, upstream, tmp_path):
    upstream.add("big-1.0.tar.gz", b"sdist")
    (tmp_path / "home/recipes").mkdir(parents=True)
    (tmp_path / "home/recipes/big.toml").write_text("memory_mb = 100_000_000")
    assert "more than this machine has" in wheelfarm(idle, "build", "big", status=1).stderr


@pytest.mark.parametrize("flag", ["--http", "--listen"])
def test_a_port_in_use_is_named_with_its_flag(environment, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        addresses = {"--http": "127.0.0.1:0", "--listen": "127.0.0.1:0"}
        addresses[flag] = f"127.0.0.1:{taken.getsockname()[1]}"
        done = wheelfarm(environment, "up", "--slaves=0", *map("=".join, addresses.items()), status=None)
    assert done.returncode == 1
    assert flag in done.stderr
    assert "in use" in done.stderr


def test_doctor_names_what_is_wrong(environment):
    findings = {each["check"]: each for each in wheelfarm_json(environment, "doctor", status=1)}
    assert [name for name, each in findings.items() if not each["ok"]] == ["upstream"]
    assert "bookworm-armv7l" in findings["builds"]["detail"]
