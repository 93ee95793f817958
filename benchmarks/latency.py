"""What an operator waits for, on a running farm that builds a small real project for ARMv7.

    python -m benchmarks.latency

The baseline for `add --wait` is plain isolated `pip wheel` in the same root.
"""

import statistics
import subprocess
import sys
import tempfile
import time

import requests

from benchmarks.builds import new_slot, plain_build
from benchmarks.figures import show
from benchmarks.repairs import Run
from benchmarks.scratch_farm import master_process, scratch_farm
from tests.support.commands import free_port, running, wait_for, wheelfarm
from tests.support.processes import command_of, descendants, peak_memory_mb
from tests.support.refreshing import refresh_project
from tests.support.slaves import FakeSlave, enrol
from tests.support.upstream import MockUpstream
from wheelfarm_common.protocol import messages
from wheelfarm_master.config.settings import configured_index

WARM_UP, *RELEASES = "docopt==0.5.0", "docopt==0.6.0", "docopt==0.6.1", "docopt==0.6.2"


def seconds(work, *arguments):
    began = time.monotonic()
    work(*arguments)
    return time.monotonic() - began


def real_builds():
    with scratch_farm(WHEELFARM_UPSTREAM=configured_index()) as (farm, environment):
        with running(environment, "up", "--http", "127.0.0.1:0", echo=False) as up:
            wait_for(lambda: "local-1 connected" in up.output())
            wheelfarm(environment, "add", "--wait", WARM_UP)
            ours = statistics.median(
                seconds(wheelfarm, environment, "add", "--wait", each) for each in RELEASES
            )
            slave = next(pid for pid in descendants(up.pid) if "wheelfarm_slave" in command_of(pid))
            memory = peak_memory_mb(slave)
            bare = min(seconds(subprocess.run, [sys.executable, "-c", "pass"]) for _ in range(5))
            for command in ("--help", "status"):
                taken = min(seconds(wheelfarm, environment, command) for _ in range(5))
                show(f"wheelfarm {command}", f"{taken:.2f} s", f"{taken / bare:.0f}x Python's own start")
        with tempfile.TemporaryDirectory() as folder:
            order = Run(farm.settings.target(), folder, logs=None).order(RELEASES[-1])[0]
            plain = plain_build(order, new_slot(folder, farm.settings.cache))[0]
    show("add --wait of a small package", f"{ours:.1f} s", f"plain pip wheel: {plain:.1f} s")
    show("  against plain pip wheel", f"{plain / ours:.1f}x", "at least 2x", plain >= 2 * ours)
    show("the slave's peak memory, without its workers", f"{memory:.0f} MiB", "under 40 MiB", memory < 40)


def farm_overhead():
    """With a slave that takes no time, so that all the time is the farm's."""
    http = f"127.0.0.1:{free_port()}"
    with (
        MockUpstream() as upstream,
        scratch_farm(WHEELFARM_UPSTREAM=upstream.url) as (farm, environment),
        master_process(environment),
        running(environment, "web", "--http", http, echo=False),
        FakeSlave(enrol(farm, "pi", farm.settings.listen)).connect() as slave,
    ):
        upstream.add("a-1.tar.gz", b"sdist")
        wheelfarm(environment, "watch", "a")
        assign = slave.take()
        with running(environment, "log", "-f", "a", echo=False) as follower:

            def log_line(number):
                slave.send(messages.LogChunk(assign.attempt, 7 * number, b"line %d\n" % number))
                wait_for(lambda: f"line {number}" in follower.output(), interval=0.005)

            log_line(0)
            line = max(seconds(log_line, number) for number in range(1, 10))
        wheelfarm(environment, "cancel", "a")
        slave.expect(messages.Superseded)
        to_slave, to_page = [], []
        for version in range(2, 12):
            upstream.add(f"a-{version}.tar.gz", b"sdist")
            began = time.monotonic()
            refresh_project(farm, "a")
            assign = slave.take()
            to_slave.append(time.monotonic() - began)
            slave.succeed(assign)
            assert f"a-{version}-py3" in requests.get(f"http://{http}/simple/a/").text
            to_page.append(time.monotonic() - began)
    show("a log line from the slave to log -f, at worst", f"{line:.2f} s", "under 1 s", line < 1)
    show(
        "release seen to slave has the job, at worst",
        f"{max(to_slave):.2f} s",
        "under 1 s",
        max(to_slave) < 1,
    )
    show(
        "release seen to wheel on its page, at worst", f"{max(to_page):.2f} s", "under 1 s", max(to_page) < 1
    )


if __name__ == "__main__":
    farm_overhead()
    real_builds()
