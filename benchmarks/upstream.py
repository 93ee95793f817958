"""Following a whole index: the first sync, a poll at PyPI's size, and the memory that both take.

Run it from the repository's root: python -m benchmarks.upstream [--quick]
It talks only to a mock upstream on loopback, which shares the machine with the poller and PostgreSQL.
"""

import argparse
import contextlib
import functools
import gc
import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from sqlalchemy import text

from benchmarks.figures import show
from tests.support.upstream import MockUpstream
from tests.support.upstream_contents import generated_name
from tests.support.upstream_pages import project_page
from wheelfarm_master.catalogue.due_projects import Scope
from wheelfarm_master.catalogue.watching import BACKFILL, watch_all
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.db.state import read_state, write_state
from wheelfarm_master.farm import open_farm
from wheelfarm_master.operations.polling import poll
from wheelfarm_master.upstream.client import Client

CHANGED = 100
GOAL = 1000

# A first sync at this size takes many minutes, so the unchanged projects are written directly.
SEED = text("""
    INSERT INTO projects (name, source, serial, validators, polled_at)
    SELECT 'generated-' || lpad(CAST(number AS text), 7, '0'), :source, number + 1, '{}', now()
    FROM generate_series(0, :count - 1) AS number;
    ANALYZE projects
""")


class QuickUpstream(MockUpstream):
    """Fills in a ready-made page, since making each anew takes as long as the farm needs to record it."""

    @functools.cache  # noqa: B019
    def _pattern(self, number):
        return project_page(self, self.project(generated_name(number)), as_json=True)

    def _project(self, request, name):
        if name in self._projects:
            return super()._project(request, name)
        number = int(name[-7:])
        page = self._pattern(number % 2)
        for separator in b"-", b"_":
            page = page.replace(b"d%s%07d" % (separator, number % 2), b"d%s%07d" % (separator, number))
        page = page.replace(b'"_last-serial": %d' % (number % 2 + 1), b'"_last-serial": %d' % (number + 1))
        return self._page(request, page, number + 1)


def measured_poll(variables, stop_after):
    """One poll, as the master runs it: its seconds, its report and the process's peak memory in MiB."""
    # The master's other modules count towards its memory.
    import wheelfarm_master.cli.run  # noqa: F401

    gc.freeze()
    gc.set_threshold(50_000)  # As the command does.
    stopping = threading.Event()

    def on_progress(report):
        if stop_after and report.checked >= stop_after:
            stopping.set()

    with open_farm(load_settings(variables)) as farm:
        started = time.perf_counter()
        report = poll(farm, Client(farm.settings.upstream, stopping), Scope.IN_USE, on_progress)
        seconds = time.perf_counter() - started
    status = Path("/proc/self/status").read_text()
    return seconds, report, int(status.partition("VmHWM:")[2].split()[0]) / 1024


@contextlib.contextmanager
def following(projects):
    """A new farm that watches all of a mock upstream, and a function that polls in a new process."""
    with tempfile.TemporaryDirectory() as home, QuickUpstream() as upstream:
        upstream.generate(projects)
        variables = {"WHEELFARM_HOME": home, "WHEELFARM_UPSTREAM": upstream.url}

        def run(stop_after=None):
            upstream.prepare_root()
            upstream.requests.clear()
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                seconds, report, memory = pool.submit(measured_poll, variables, stop_after).result()
            assert not report.failed, report.errors
            return seconds, report, memory

        with open_farm(load_settings(variables)) as farm:
            with farm.database.begin() as connection:
                watch_all(connection, [farm.settings.default_target])
            yield farm, upstream, run


def first_sync(projects, stop_after=None):
    with following(projects) as (farm, _upstream, run):
        seconds, report, memory = run(stop_after)
        with farm.database.connect() as connection:
            assert connection.scalar(text("SELECT count(*) FROM jobs")) == report.checked
            assert stop_after or (
                report.checked == projects and "total" not in read_state(connection, "poll")
            )
    return report.checked / seconds, memory


def steady_poll(projects):
    with following(projects) as (farm, upstream, run):
        with farm.database.begin() as connection:
            connection.execute(SEED, {"source": upstream.url, "count": projects})
            write_state(connection, BACKFILL, None)
        # The feed would give the changes away before the root page does.
        upstream.feed = False
        changed = [generated_name(number) for number in range(0, projects, projects // CHANGED)]
        for name in changed:
            upstream.add(f"{name}-2.0.tar.gz")
        seconds, report, memory = run()
        assert report.changed == CHANGED
        assert sorted(upstream.page_requests()) == changed
        return seconds, len(upstream.page_requests()), memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of every size")
    scale = 10 if parser.parse_args().quick else 1
    small, large, whole = 5_000 // scale, 50_000 // scale, 750_000 // scale

    seconds, fetched, poll_memory = steady_poll(whole)
    met = [
        show(
            f"poll of {whole:,} projects, {CHANGED} changed", f"{seconds:.1f} s", "under 10 s", seconds < 10
        ),
        show("  project pages fetched", str(fetched), f"only those {CHANGED}", fetched == CHANGED),
    ]
    rates, memories = {}, [poll_memory]
    for label, projects, stop_after in (
        (f"first sync of {small:,} projects", small, None),
        (f"first sync of {large:,} projects", large, None),
        (f"first {2 * small:,} of {whole:,}, root page included", whole, 2 * small),
    ):
        rates[projects], memory = first_sync(projects, stop_after)
        memories.append(memory)
        met.append(show(label, f"{rates[projects]:.0f} a second", f"over {GOAL:,}", rates[projects] > GOAL))
    ratio, peak = rates[large] / rates[small], max(memories)
    met.append(show("rate at ten times the size", f"{ratio:.2f} times", "linear: over 0.8", ratio > 0.8))
    baseline = "under 200 MiB; piwheels: 292 MiB at 5 million releases"
    met.append(show("peak memory of the polling process", f"{peak:.0f} MiB", baseline, peak < 200))
    return 0 if all(met) else 1


if __name__ == "__main__":
    raise SystemExit(main())
