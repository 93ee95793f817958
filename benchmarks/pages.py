"""Project pages: requests a second beside pypiserver and nginx, and the time for a huge page.

Run from the repository's root: python -m benchmarks.pages
"""

import argparse
import contextlib
import itertools
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import requests
from sqlalchemy import text

from benchmarks.figures import show
from benchmarks.scratch_farm import scratch_farm
from tests.support.clients import install_clients
from tests.support.commands import free_port, wait_for
from tests.support.nginx import nginx
from tests.support.refreshing import refresh_project
from tests.support.site import JSON, Site, basic, kept_current, new_token, publish, web_process
from tests.support.upstream import MockUpstream
from wheelfarm_master.index.export import write_export

RELEASES_EACH = 5
HUGE_RELEASES = 5000

EVERY_PROJECT_IN_TURN = """
number = 0
request = function()
    number = (number + 1) % {projects}
    return wrk.format("GET", "/simple/project" .. number .. "/")
end
"""

A_WHEEL_FOR_EACH_RELEASE = text("""
    INSERT INTO wheels (project_id, release_id, target, filename, sha256, size, build_number,
                        untagged_sha256, metadata_file, metadata_sha256, requires_python)
    SELECT project_id, id, :target, 'huge-' || version || '-cp311-cp311-linux_armv7l.whl',
           encode(sha256(int8send(id)), 'hex'), 100000, 0, '', 'Name: huge',
           encode(sha256(int8send(-id)), 'hex'), '>=3.8'
    FROM releases WHERE project_id = :project
""")


def pages_per_second(site, script, seconds, connections, *options):
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", "-s", script, site.url]
    report = subprocess.check_output([*command, *options], text=True)
    assert "Non-2xx" not in report, report
    return float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1])


@contextlib.contextmanager
def pypiserver(wheels):
    """In its fastest set-up: cached, under waitress, and without hashes, whose reads empty its cache."""
    port = free_port()
    command = [install_clients() / "pypi-server", "run", "-i", "127.0.0.1", "-p", str(port)]
    command += ["--backend", "cached-dir", "--hash-algo", "off", "--disable-fallback", wheels]
    site = Site(f"http://127.0.0.1:{port}/")

    def answers():
        with contextlib.suppress(requests.ConnectionError):
            return site.get("simple/").ok

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(answers)
            yield site
        finally:
            process.terminate()


def throughput(farm, upstream, web, folder, projects, seconds):
    wheels = folder / "wheels"
    wheels.mkdir()
    for number, minor in itertools.product(range(projects), range(RELEASES_EACH)):
        upstream.add(f"project{number}-1.{minor}.tar.gz")
        stored = publish(farm, f"project{number}", f"1.{minor}")
        (wheels / f"project{number}-1.{minor}-py3-none-any.whl").hardlink_to(stored)
    for number in range(projects):
        refresh_project(farm, f"project{number}")
    write_export(farm, folder / "export")
    script = folder / "requests.lua"
    script.write_text(EVERY_PROJECT_IN_TURN.format(projects=projects))

    with pypiserver(wheels) as baseline, nginx(folder / "nginx", folder / "export") as static:
        sites = {"pypiserver": baseline, "wheelfarm web": web, "nginx on the export": static}
        for site, number in itertools.product(sites.values(), range(projects)):
            page = site.get(f"simple/project{number}/", accept_encoding="identity").text
            assert page.count(".whl</a>") == RELEASES_EACH
        for connections in (1, 32):
            rates = {
                name: pages_per_second(site, script, seconds, connections) for name, site in sites.items()
            }
            print(f"Project pages of {projects * RELEASES_EACH} wheels, {connections} at a time")
            for name, rate in rates.items():
                ratio = rate / rates["pypiserver"]
                goal = (
                    (", at least 5x", ratio >= 5)
                    if name == "wheelfarm web" and connections > 1
                    else ("", None)
                )
                show(f"  {name}", f"{rate:.0f} a second", f"{ratio:.1f}x pypiserver{goal[0]}", goal[1])
        export_delay(farm, static, folder / "export")


def token_cost(farm, environment, web, script, seconds):
    """The best of several turns each, since the difference is smaller than a machine's noise."""
    login = ("-H", f"Authorization: {basic(new_token(farm))}")
    with web_process(environment | {"WHEELFARM_REQUIRE_TOKEN": "true"}, echo=False) as private:
        turns = [
            [pages_per_second(site, script, seconds, 32, *login) for site in (web, private)] for _ in range(4)
        ]
    without, with_token = map(max, zip(*turns, strict=True))
    ratio = with_token / without
    show("project pages with require_token", f"{with_token:.0f} a second", f"{ratio:.2f}x without it")


def export_delay(farm, static, export):
    def delay(version):
        publish(farm, "project0", version)
        began = time.monotonic()
        wait_for(lambda: version in static.page("project0")["versions"], interval=0.005)
        return time.monotonic() - began

    # The first of these fall into the exporter's opening comparison of the whole export.
    with kept_current(farm, export):
        worst = max(delay(f"2.{minor}") for minor in range(20))
    show("wheel published to listed by nginx, at worst", f"{worst:.2f} s", "under 1 s", worst < 1)


def milliseconds(site, path, accept):
    return site.get(path, accept=accept).elapsed.total_seconds() * 1000


def huge_page(farm, upstream, web):
    for number in range(HUGE_RELEASES):
        upstream.add(f"huge-1.{number}.tar.gz", requires_python=">=3.8")
    values = {"project": refresh_project(farm, "huge").id, "target": farm.settings.default_target}
    with farm.database.begin() as connection:
        connection.execute(A_WHEEL_FOR_EACH_RELEASE, values)
        connection.execute(text("ANALYZE"))
    assert len(web.page("huge")["files"]) == 2 * HUGE_RELEASES
    print(f"A page of {HUGE_RELEASES} releases, each with a farm wheel and an sdist")
    versions = (f"2.{number}" for number in itertools.count())
    for form, accept in {"JSON": JSON, "HTML": "text/html"}.items():
        changed, unchanged = [], []
        for _ in range(7):
            publish(farm, "huge", next(versions))
            changed.append(milliseconds(web, "simple/huge/", accept))
            unchanged.append(milliseconds(web, "simple/huge/", accept))
        for state, times in {"just changed": changed, "unchanged": unchanged}.items():
            median = statistics.median(times)
            show(f"  {form}, {state}", f"{median:.0f} ms", "under 200 ms", median < 200)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--projects", type=int, default=200)
    parser.add_argument("--seconds", type=int, default=3, help="for each load")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        MockUpstream() as upstream,
        scratch_farm(WHEELFARM_UPSTREAM=upstream.url) as (farm, environment),
        web_process(environment, echo=False) as web,
    ):
        throughput(farm, upstream, web, Path(folder), options.projects, options.seconds)
        token_cost(farm, environment, web, Path(folder, "requests.lua"), options.seconds)
        huge_page(farm, upstream, web)


if __name__ == "__main__":
    main()
