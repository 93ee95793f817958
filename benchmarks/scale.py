"""Claims, `status`, the pages and /metrics with 10 million jobs queued, beside a farm with 10,000.

python -m benchmarks.scale [--projects 750000] [--home DIR]

Filling the large farm takes minutes, and about 6 GB.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import requests
from sqlalchemy import text

from benchmarks.figures import show
from benchmarks.scratch_farm import master_process
from tests.support.commands import free_port
from tests.support.processes import peak_memory_mb
from tests.support.records import MISSING_HEADER, Records
from tests.support.site import web_process
from tests.support.slaves import FakeSlave, enrol
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.farm import open_farm
from wheelfarm_master.queue.attempts import after_attempt, end_attempt
from wheelfarm_master.queue.claims import Capacity, claim_jobs
from wheelfarm_master.queue.transitions import Returned
from wheelfarm_master.reports.farm_status import farm_status
from wheelfarm_master.web.downloads.demand import sample_activity

# Project 1 has 5,000 releases with wheels. Each release has a job on five targets: 10 million in all at
# full size, of which one in fifty has ended, over the last 30 days.
FILL = """
SET LOCAL session_replication_role = replica;
INSERT INTO projects (name, summary)
SELECT CASE n WHEN 1 THEN 'prolific' WHEN 2 THEN 'sqlalchemy' ELSE
    (ARRAY['py', 'django-', 'flask-', '', '', '', 'types-'])[n % 7 + 1]
    || translate(substr(md5(n::text), 1, 4 + n % 9), '0123456789', 'ilmnorstuy') || n END, md5(n::text)
FROM generate_series(1, :projects) AS n;
INSERT INTO releases (project_id, version, released_at)
SELECT CASE WHEN n <= 5000 THEN 1 ELSE 2 + (n - 5001) * 3 / 8 END, '1.' || n, now()
FROM generate_series(1, 5000 + (:projects - 1) * 8 / 3) AS n;
INSERT INTO jobs (project_id, release_id, target, priority, turn, state, reason, diagnosis, finished_at)
SELECT project_id, id, target, 3, id % 3, state, CASE state WHEN 'failed' THEN 'compile-error' END,
       CASE state WHEN 'failed' THEN
           jsonb_build_object('reason', 'compile-error', 'summary', 'No.', 'subject', 'h' || id % 997) END,
       CASE WHEN state <> 'queued' THEN now() - random() * interval '30 days' END
FROM (SELECT *, CASE WHEN id % 250 = 0 THEN 'failed' WHEN id % 50 = 0 OR project_id = 1 THEN 'built'
                     ELSE 'queued' END AS state FROM releases) AS releases, unnest(:targets) AS target;
INSERT INTO job_counts SELECT target, state, coalesce(reason, ''), count(*) FROM jobs GROUP BY 1, 2, 3;
INSERT INTO slaves (name, public_key, connected, targets, slots, memory_mb, vitals)
SELECT 'pi-' || n, n, true, :targets, 1, 1024, '{"load": 1}' FROM generate_series(1, 64) AS n;
INSERT INTO attempts (job_id, slave, instance, outcome, started_at, finished_at)
SELECT id, 'pi-1', '', state, finished_at, finished_at FROM jobs WHERE state IN ('built', 'failed');
INSERT INTO wheels (project_id, release_id, target, filename, sha256, size, build_number, untagged_sha256,
                    metadata_file, metadata_sha256)
SELECT project_id, release_id, target, 'x-1.' || release_id || '-py3-none-any.whl', repeat(md5(id::text), 2),
       1, 0, '', '', '' FROM jobs WHERE state IN ('built', 'failed') AND reason IS NULL;
INSERT INTO demand SELECT id, id % 977, id % 977, 1 FROM projects WHERE id % 5 = 0;
"""

GIVE_SDISTS = """
UPDATE releases SET sdist = '{"filename": "x.tar.gz", "url": "http://127.0.0.1:1/x.tar.gz"}' WHERE id < 20000
"""

LOG_LINE = "2026-01-02T03:04:05,678   gcc -O2 -fPIC -I/usr/include/python3.11 -c src/module.c -o module.o\n"

PAGES = {
    "home": "/",
    "farm": "/farm/",
    "metrics": "/metrics",
    "a project": "/project/sqlalchemy/",
    "a project with 5,000 releases": "/project/prolific/",
    "its JSON": "/project/prolific/json",
    "search, one slip": "/search?q=sqlalchmey",
    "search, two slips": "/search?q=sqalchemi",
    "search, part of a name": "/search?q=alchemy",
    "a build with a 50 MB log": "/build/{job}/",
    "packages.json": "/packages.json",
}
GOAL_MS = 200
HELD_TO_GOAL = ("status", "metrics", "a project", "a project with 5,000 releases")


def fill(farm, projects):
    with farm.database.begin() as connection:
        if connection.scalar(text("SELECT count(*) FROM job_counts")):
            return
        connection.execute(text(FILL), {"projects": projects, "targets": list(farm.settings.targets)})
        sample_activity(connection)
    with farm.database.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
        connection.execute(text("VACUUM ANALYZE"))


def milliseconds(action, runs=5):
    """The first run, and the median of the next ones."""
    times = []
    for _ in range(1 + runs):
        started = time.perf_counter()
        action()
        times.append(1000 * (time.perf_counter() - started))
    return times[0], statistics.median(times[1:])


def time_claims(farm):
    """A durable claim, by a slave that offers every target."""
    capacity, claims = Capacity(tuple(farm.settings.targets), 1000), []

    def claim():
        with farm.database.begin() as connection:
            claims.extend(claim_jobs(connection, {"pi-1": "x"}, capacity, len(claims)))

    times = milliseconds(claim, 500)
    with farm.database.begin() as connection:
        for each in claims:
            end_attempt(connection, each, after_attempt(each.job.standing, Returned()))
    return times


def master_memory(home):
    """The peak of a real master on this farm, while it hands out and takes in some jobs."""
    environment = variables(home) | {"WHEELFARM_LISTEN": f"127.0.0.1:{free_port()}"}
    with open_farm(load_settings(environment)) as farm:
        with farm.database.begin() as connection:
            connection.execute(text(GIVE_SDISTS))
        config = enrol(farm, "fake", farm.settings.listen)
        with master_process(environment) as master, FakeSlave(config).connect() as slave:
            for _ in range(100):
                slave.succeed(slave.take())
            return peak_memory_mb(master.pid)


def variables(home):
    return {"WHEELFARM_HOME": str(home), "WHEELFARM_UPSTREAM": "http://127.0.0.1:1/simple/"}


def measure(home, projects):
    environment = variables(home)
    with open_farm(load_settings(environment)) as farm, Records(farm).master():
        fill(farm, projects)
        half = LOG_LINE * (25_000_000 // len(LOG_LINE))
        log = f"{half}{MISSING_HEADER.evidence[0]}\n{half}"
        job, _ = Records(farm).build("verbose", diagnosis=MISSING_HEADER, log=log)
        with farm.database.connect() as connection:
            figures = {"status": milliseconds(lambda: farm_status(connection, farm.settings))}
        figures["claim"] = time_claims(farm)
        with contextlib.redirect_stdout(None), web_process(environment) as site, requests.Session() as client:
            for title, path in PAGES.items():
                url = site.url + path.format(job=job).removeprefix("/")
                figures[title] = milliseconds(lambda url=url: client.get(url).raise_for_status())
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--projects", type=int, default=750_000)
    parser.add_argument("--home", type=Path, help="keep the large farm here, to use it again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        small = measure(Path(folder, "small"), 750)
        large = measure(arguments.home or Path(folder, "large"), arguments.projects)
        memory = master_memory(arguments.home or Path(folder, "large"))
    claim, baseline = large.pop("claim")[1], small["claim"][1]
    show("claim a job", f"{claim:.2f} ms", "under 5 ms", claim < 5)
    show("  against 10,000 queued", f"{claim / baseline:.2f}x", "within 2x", claim < 2 * baseline)
    show("the master's peak memory", f"{memory:.0f} MiB", "under 200 MiB", memory < 200)
    for title, (first, median) in large.items():
        goal = f"first {first:.0f} ms; {small[title][1]:.0f} ms with 750 projects"
        if title in HELD_TO_GOAL:
            show(title, f"{median:.0f} ms", f"under {GOAL_MS} ms; {goal}", median < GOAL_MS)
        else:
            show(title, f"{median:.0f} ms", goal)


if __name__ == "__main__":
    main()
