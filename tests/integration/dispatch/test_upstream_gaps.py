"""Jobs for which upstream falls short: extensions that only PCs get, no sdist, and a private name."""

import subprocess
import sys

import pytest

from tests.support.commands import wheelfarm_json
from tests.support.refreshing import request_release
from tests.support.site import serving
from tests.support.slaves import result_of
from tests.support.wheels import make_elf, make_wheel
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.protocol import messages
from wheelfarm_master.index.withdrawals import make_private
from wheelfarm_master.queue.decisions import requeue_release

ARM = "cp311-cp311-linux_armv7l"


@pytest.fixture
def pc_wheel(upstream, tmp_path):
    upstream.add("fast-1.0.tar.gz")
    upstream.add(make_wheel(tmp_path, "fast"))
    return upstream.add("fast-1.0-cp311-cp311-manylinux_2_17_x86_64.whl")


def ask(farm, **options):
    return request_release(farm, Spec.parse("fast"), farm.settings.target("bookworm-armv7l"), **options)


def test_pip_prefers_the_extensions_that_the_farm_builds_to_upstreams_pure_wheel(
    pc_wheel, farm, connect, tmp_path
):
    slave = connect()
    ask(farm)
    assign = slave.take()
    given = assign.order.pc_wheel
    assert (given.filename, given.url, given.hashes) == (
        pc_wheel.filename,
        pc_wheel.url,
        {"sha256": pc_wheel.sha256},
    )
    slave.succeed(assign, make_wheel(tmp_path, "fast", tag=ARM, files={"fast.so": make_elf()}))
    assert (ask(farm).state, ask(farm).warnings) == (State.BUILT, ())
    with serving(farm) as site:
        pi = ["--platform", "linux_armv7l", "--python-version", "3.11", "--only-binary", ":all:"]
        index = [
            "--isolated",
            "--no-cache-dir",
            "--disable-pip-version-check",
            "-i",
            f"{site.url}bookworm-armv7l/simple/",
        ]
        command = [sys.executable, "-m", "pip", "download", *index, *pi, "-d", tmp_path / "got", "fast"]
        subprocess.run(command, check=True, capture_output=True, env={"PIP_CONFIG_FILE": "/dev/null"})
    assert [path.name for path in (tmp_path / "got").iterdir()] == [f"fast-1.0-{ARM}.whl"]


@pytest.mark.parametrize("tag", [None, "py3-none-any", ARM], ids=["failed", "pure", "tagged but pure"])
def test_without_extensions_the_result_is_upstream_with_a_warning(pc_wheel, farm, connect, tmp_path, tag):
    slave, job = connect(), ask(farm).job_id
    if tag:
        slave.succeed(slave.take(), make_wheel(tmp_path / "built", "fast", tag=tag))
    else:
        slave.fail(slave.take(), Reason.COMPILE_ERROR)
    result = ask(farm)
    assert (result.job_id, result.state, result.reason, result.wheels) == (job, State.UPSTREAM, None, ())
    assert pc_wheel.filename in result.warnings[0]

    with farm.database.begin() as connection:
        requeue_release(connection, Spec.parse("fast"), [])
    slave.fail(slave.take(), Reason.COMPILE_ERROR)
    forced = ask(farm, forced=True).job_id
    slave.fail(slave.take(), Reason.COMPILE_ERROR)
    assert result_of(farm, forced).state is State.FAILED


def test_without_an_sdist_the_gap_is_still_named(pc_wheel, upstream, environment):
    upstream.delete_file("fast-1.0.tar.gz")
    [result] = wheelfarm_json(
        environment, "build", "fast", "--target", "bookworm-armv7l", "--strict", status=1
    )
    assert result["state"] == "upstream"
    assert pc_wheel.filename in result["warnings"][0]


def test_a_forced_build_without_an_sdist_does_not_deny_upstreams_wheel(upstream, farm):
    upstream.add("fast-1.0-py3-none-any.whl")
    result = ask(farm, forced=True)
    assert result.reason is Reason.NO_SDIST
    assert "wheel" not in result.diagnosis.summary
    assert "--force" in result.diagnosis.advice
    assert ask(farm).state is State.UPSTREAM


def test_a_slave_is_told_that_a_name_is_private(farm, connect):
    with farm.database.begin() as connection:
        make_private(connection, "tool")
    slave = connect()
    slave.send(messages.FindWheels(1, farm.settings.default_target, "tool"))
    assert slave.expect(messages.FoundWheels).private
