"""How long `status`, the pages and /metrics take on a farm the size of PyPI, beside a small farm.

python -m benchmarks.reports [--projects 750000] [--home DIR]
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
from tests.support.records import MISSING_HEADER, Records
from tests.support.site import web_process
from wheelfarm_master.downloads.samples import sample_activity
from wheelfarm_master.farm import open_farm
from wheelfarm_master.reports.status import farm_status
from wheelfarm_master.settings.loading import load_settings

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


def milliseconds(action):
    """The first run, and the median of the next five."""
    times = []
    for _ in range(6):
        started = time.perf_counter()
        action()
        times.append(1000 * (time.perf_counter() - started))
    return times[0], statistics.median(times[1:])


def measure(home, projects):
    environment = {"WHEELFARM_HOME": str(home), "WHEELFARM_UPSTREAM": "http://127.0.0.1:1/simple/"}
    with open_farm(load_settings(environment)) as farm, Records(farm).master():
        fill(farm, projects)
        half = LOG_LINE * (25_000_000 // len(LOG_LINE))
        log = f"{half}{MISSING_HEADER.evidence[0]}\n{half}"
        job, _ = Records(farm).build("verbose", diagnosis=MISSING_HEADER, log=log)
        with farm.database.connect() as connection:
            figures = {"status": milliseconds(lambda: farm_status(connection, farm.settings))}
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
    for title, (first, median) in large.items():
        goal = f"first {first:.0f} ms; {small[title][1]:.0f} ms with 750 projects"
        if title in HELD_TO_GOAL:
            show(title, f"{median:.0f} ms", f"under {GOAL_MS} ms; {goal}", median < GOAL_MS)
        else:
            show(title, f"{median:.0f} ms", goal)


if __name__ == "__main__":
    main()
