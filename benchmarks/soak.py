"""The invariants under random faults: thousands of jobs through real processes, and of overlapping commands.

    python -m benchmarks.soak [--seed N] [--jobs N] [--faults N] [--steps N]

For the jobs, two masters, PostgreSQL and four slaves run as in production. Only the build itself is a
stand-in. The commands are checked against a model after each step. The seed fixes the order of both.
"""

import argparse
import contextlib
import os
import random
import signal
import sys
import time
import zipfile
from collections import Counter

from sqlalchemy import text

from benchmarks.figures import show
from benchmarks.no_op_slave import content, log_parts
from benchmarks.scratch_farm import count, fill_queue, scratch_farm
from tests.support.commands import free_port, running, wait_for, wheelfarm
from tests.support.farm_model import Walk
from tests.support.slaves import enrol
from tests.support.upstream import MockUpstream
from wheelfarm_master.db.connections import OUTAGES

LEASE = 4
NATIVE = "bookworm-x86_64"


class Service:
    """A process that is started again after it ends, as systemd would."""

    def __init__(self, environment, *arguments, program="wheelfarm"):
        self._start = lambda: running(environment, *arguments, program=program, echo=False)
        self._stack = contextlib.ExitStack()
        self._thaw_at = None
        self.tracebacks = []
        self.process = self._stack.enter_context(self._start())

    def freeze(self, seconds):
        self.process.send_signal(signal.SIGSTOP)
        self._thaw_at = time.monotonic() + seconds

    def tend(self):
        if self._thaw_at and time.monotonic() > self._thaw_at:
            self.process.send_signal(signal.SIGCONT)
        if self.process.poll() is not None:
            self.close()
            self.process = self._stack.enter_context(self._start())

    def close(self):
        self.tracebacks += [part[:2000] for part in self.process.output().split("Traceback")[1:]]
        self._stack.close()


class Chaos:
    def __init__(self, farm, masters, slaves):
        self._farm, self._masters, self._slaves = farm, masters, slaves

    def kill_slave(self, chance):
        self._slaves[int(chance * len(self._slaves))].process.kill()

    def stop_slave(self, chance):
        self._slaves[int(chance * len(self._slaves))].process.terminate()

    def freeze_slave(self, chance):
        self._slaves[int(chance * 100) % len(self._slaves)].freeze(chance * 2 * LEASE)

    def kill_master(self, _chance):
        self._in_charge().process.kill()

    def stop_master(self, _chance):
        self._in_charge().process.terminate()

    def freeze_master(self, chance):
        self._in_charge().freeze(chance * 1.5 * LEASE)

    def crash_postgres(self, _chance):
        with contextlib.suppress(OSError, IndexError):
            postmaster = (self._farm.settings.home / "postgres/postmaster.pid").read_text().split()[0]
            os.kill(int(postmaster), signal.SIGQUIT)

    def cut_database_connections(self, _chance):
        others = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        with contextlib.suppress(*OUTAGES):
            count(self._farm, f"SELECT count(pg_terminate_backend(pid)) {others}")

    def _in_charge(self):
        def is_serving(master):
            output = master.process.output()
            return output.rfind("Listening") > output.rfind("taken charge")

        return max(self._masters, key=is_serving)


WEIGHTS = {
    Chaos.kill_slave: 5,
    Chaos.stop_slave: 3,
    Chaos.freeze_slave: 3,
    Chaos.kill_master: 3,
    Chaos.stop_master: 1,
    Chaos.freeze_master: 1,
    Chaos.crash_postgres: 1,
    Chaos.cut_database_connections: 2,
}


def broken_invariants(farm):
    with farm.database.connect() as connection:
        rows = connection.execute(
            text("""
                SELECT name, state, reason,
                       array(SELECT id FROM attempts WHERE job_id = jobs.id AND outcome = 'built') AS won,
                       array(SELECT sha256 FROM wheels WHERE release_id = jobs.release_id) AS hashes
                FROM jobs JOIN projects ON projects.id = project_id WHERE newest
            """)
        ).all()
    for row in rows:
        if row.state != "built" or len(row.won) != 1 or len(row.hashes) != 1:
            yield f"{row.name} was not built exactly once: {row}"
        elif farm.logs.path(row.won[0]).read_bytes() != b"".join(log_parts(row.name)):
            yield f"The log of {row.name} is not what its slave wrote"
        elif zipfile.ZipFile(farm.files.path(row.hashes[0])).read("x") != content(row.name):
            yield f"The wheel of {row.name} is not what its slave made"


def run(farm, environment, stack, options):
    folder, addresses = farm.settings.home.parent, [f"127.0.0.1:{free_port()}" for _ in range(2)]
    masters = [Service(environment, "master", "--listen", address) for address in addresses]
    slaves = []
    for number in range(4):
        config = folder / f"pi-{number}.toml"
        config.write_text(enrol(farm, config.stem, *addresses, slots=2).as_toml())
        slaves.append(Service({}, "-m", "benchmarks.no_op_slave", config, folder, program="python"))
    for service in masters + slaves:
        stack.callback(service.close)

    def has_finished(jobs):
        for service in masters + slaves:
            service.tend()
        with contextlib.suppress(*OUTAGES):
            return count(farm, "SELECT count(*) FROM jobs WHERE newest AND finished_at IS NOT NULL") >= jobs

    chance, chaos = random.Random(options.seed), Chaos(farm, masters, slaves)
    faults = chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=options.faults)
    for number, fault in enumerate(faults):
        due = number * options.jobs // (options.faults + 1)
        wait_for(lambda due=due: has_finished(due), 120, 0.1)
        time.sleep(chance.random() * 0.5)
        fault(chaos, chance.random())
    wait_for(lambda: has_finished(options.jobs), 120, 0.1)
    print(", ".join(f"{fault.__name__} {times}" for fault, times in Counter(faults).most_common()))
    return masters + slaves


def soak_jobs(options):
    with scratch_farm(WHEELFARM_LEASE=str(LEASE)) as (farm, environment):
        fill_queue(farm, options.jobs)
        with contextlib.ExitStack() as stack:
            services = run(farm, environment, stack, options)
        farm.database.dispose()
        problems = [*broken_invariants(farm), *(each for service in services for each in service.tracebacks)]
        if (check := wheelfarm(environment, "check", status=None)).returncode:
            problems.append(check.stdout + check.stderr)
        show("attempts", f"{count(farm, 'SELECT count(*) FROM attempts'):,}", f"for {options.jobs:,} jobs")
    show(f"broken invariants after {options.faults} faults", str(len(problems)), "none", not problems)
    return problems


def soak_commands(options):
    """The walk ends with an AssertionError at the first broken invariant."""
    with (
        MockUpstream() as upstream,
        scratch_farm(WHEELFARM_UPSTREAM=upstream.url, WHEELFARM_DEFAULT_TARGET=NATIVE) as (farm, _),
    ):
        counts = Walk(farm, upstream, farm.settings.home.parent, options.seed).run(options.steps)
    print(", ".join(f"{name} {times}" for name, times in counts.most_common()))
    show("steps that held every invariant", f"{options.steps:,}", "10,000", options.steps >= 10_000)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--steps", type=int, default=10_000)
    options = parser.parse_args()
    if options.steps:
        soak_commands(options)
    if options.jobs:
        sys.exit("\n".join(soak_jobs(options)[:20]) or 0)


if __name__ == "__main__":
    main()
