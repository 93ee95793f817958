"""The pages for people, as a client without JavaScript reads them."""

import dataclasses
import re
from datetime import UTC, datetime, timedelta

import pytest
from bs4 import BeautifulSoup
from sqlalchemy import create_engine, func, insert, text, update

from tests.support.browser import visitor
from tests.support.pi_shell import printed_lines
from tests.support.records import MISSING_HEADER, Records
from tests.support.refreshing import refresh_project
from tests.support.wheels import make_wheel
from wheelfarm_common.model.builds import BuildReport, Diagnosis
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.db.tables import attempts, demand


@pytest.fixture
def records(farm):
    return Records(farm)


@pytest.fixture
def visit(farm):
    with visitor(farm) as get:
        yield get


def read(response, selector="main"):
    assert response.status_code == 200
    return [
        " ".join(each.text.split()) for each in BeautifulSoup(response.text, "html.parser").select(selector)
    ]


def test_an_empty_farm_has_every_page(visit):
    assert "Nothing has been built yet" in read(visit("/"))[0]
    assert "No master is running" in read(visit("/farm"))[0]
    assert visit("/packages.json").json() == []
    assert "wheelfarm_master_up 0" in visit("/metrics").text


def test_every_state_and_reason_is_rendered_on_every_page(visit, records):
    jobs = [records.job("pkg", f"1.{n}", state) for n, state in enumerate(State) if state is not State.FAILED]
    for number, reason in enumerate(Reason):
        job, _ = records.build("pkg", f"2.{number}", dataclasses.replace(MISSING_HEADER, reason=reason))
        jobs.append(job)
        # These pages name only the latest failures.
        assert visit("/").ok and visit(f"/project/pkg/2.{number}/").ok, reason
    for path in ("/farm/", "/metrics", "/project/pkg/json", "/project/pkg/badge.svg"):
        assert visit(path).ok, path
    assert all(visit(f"/build/{job}/").ok for job in jobs)
    assert "The build ran out of disk space" in read(visit("/project/pkg/"))[0]


def test_home_charts_builds_and_gives_set_up_lines_for_the_address_used(visit, records):
    records.build("old", at=datetime.now(UTC) - timedelta(days=9))
    records.build("good")
    records.build("bad", diagnosis=MISSING_HEADER)
    records.job("later")
    home = visit("/", headers={"host": "farm.example:8080"})
    assert read(home, ".chart strong") == ["3", "67%", "1", "0"]
    assert read(home, "tbody td:first-child") == ["bad 1.0", "good 1.0", "old 1.0"]
    index = "http://farm.example:8080/bookworm-x86_64/simple/"
    pip, *others = (printed_lines(home.text, records.target, each) for each in ("pip", "uv", "Poetry", "PDM"))
    assert pip.startswith("python3 -m venv ~/env && source ~/env/bin/activate\n")
    assert pip.endswith(f"index-url {index}\npip config set global.trusted-host farm.example:8080")
    assert all(index in line for line in others)
    [set_up] = read(home, "#setup")
    assert all(words in set_up for words in ("getconf LONG_BIT", "Pi Zero", "has no ARMv6 system"))
    assert "reboot" not in visit("/", headers={"host": "x;reboot"}).text


def test_a_public_url_sets_commands_and_the_prefix_of_links(farm, records):
    records.wheel("pkg")
    settings = dataclasses.replace(farm.settings, public_url="https://farm.example/pi/", merge_upstream=False)
    with visitor(dataclasses.replace(farm, settings=settings)) as visit:
        page = visit("/project/pkg/")
        assert visit("/project/PKG", allow_redirects=False).headers["location"] == "/pi/project/pkg/"
    index = "https://farm.example/pi/bookworm-x86_64/simple/"
    assert read(page, ".command")[0] == f"PIP_EXTRA_INDEX_URL={index} pip install pkg==1.0"
    assert set(re.findall(r'(?:href|src|action)="(/[^/]*)', page.text)) == {"/pi"}


def test_a_project_offers_the_release_that_an_installer_would_take(visit, records):
    for version in ("1.9", "1.10", "1.11", "2.0rc1"):
        records.build("my-pkg", version)
        sha256, filename = records.wheel("my-pkg", version, runtime_packages=["libb", "liba"])
    records.release("my-pkg", "1.11", upstream_yank="It eats files")
    records.build("my-pkg", "3.0", MISSING_HEADER, log="the whole log\n")
    records.job("my-pkg", "1.9", "upstream", target="trixie-armv7l")
    page = visit("/project/My.Pkg")
    ours, upstreams = (printed_lines(page.text, each, "uv") for each in (records.target, "trixie-armv7l"))
    assert ours.startswith("sudo apt install liba libb\nuv pip install my-pkg==1.10 ")
    assert upstreams.startswith("uv pip install my-pkg==1.9 ")
    assert read(page, "tbody th") == ["3.0", "2.0rc1 pre-release", "1.11 yanked", "1.10", "1.9"]
    [shown] = read(page)
    for words in (
        "A system package is missing.",
        *MISSING_HEADER.evidence,
        "It eats files",
        sha256,
        "12.1 KiB",
    ):
        assert words in shown
    assert f'href="/files/{sha256}/{filename}"' in page.text
    assert visit(re.search(r'href="([^"]+\.txt)"', page.text)[1]).text == "the whole log\n"


def test_a_project_says_for_each_system_why_it_has_no_wheel(visit, records):
    records.wheel("pkg", "1.0", "cp311-cp311-linux_x86_64")
    records.build("pkg", "2.0", MISSING_HEADER)
    records.job("pkg", "2.0", target="bookworm-armv7l")
    records.job("pkg", "2.0", "skipped", note="Too large.", target="trixie-armv7l")
    records.build("pkg", "2.0", target="bookworm-aarch64")
    lacks, others = (
        "The farm has no wheel of pkg",
        "There are wheels for bookworm-x86_64, which are not for this system.",
    )
    assert set(read(visit("/project/pkg/"), ".no-wheel")) >= {
        f"{lacks} 2.0 for bookworm-x86_64. The build of 2.0 failed. A system package is missing. "
        "These lines install 1.0.",
        f"{lacks} for bookworm-armv7l. The build of 2.0 is queued, so look again later. {others}",
        f"{lacks} for trixie-armv7l. The build of 2.0 was skipped: Too large. {others}",
        f"{lacks} for bookworm-aarch64. Its build of 2.0 was withdrawn. {others}",
        f"{lacks} for trixie-aarch64. Nobody has asked it to build one for this system. "
        f"You can ask the farm's operator. {others}",
    }
    records.release("pkg", "2.0", upstream_yank="")
    assert "The build of 2.0 failed" in read(visit("/project/pkg/2.0/"), ".no-wheel")[0]


def test_a_pure_release_is_shown_to_install_on_systems_that_were_never_built_for(
    visit, records, upstream, tmp_path
):
    upstream.add("ours-1.0.tar.gz")
    upstream.add(make_wheel(tmp_path, "theirs"))
    for name in ("ours", "theirs"):
        refresh_project(records.farm, name)
    records.wheel("ours", requires_python="<3.13")
    records.job("theirs", state="upstream")
    for name, words in (("ours", "It is pure Python"), ("theirs", "Upstream's own wheel suits")):
        page = visit(f"/project/{name}/")
        assert f"install {name}==1.0 " in printed_lines(page.text, "bookworm-aarch64", "uv")
        assert words in read(page, "[value=bookworm-aarch64] + label + .panel")[0]
        assert "not for this system" not in page.text
    assert "has no wheel" in read(visit("/project/ours/"), "[value=trixie-armv7l] + label + .panel")[0]


def test_a_release_without_a_wheel_points_to_one_that_has(visit, records):
    records.wheel("pkg", "1.0")
    records.wheel("pkg", "1.1rc1")
    records.build("pkg", "2.0", MISSING_HEADER)
    assert "Release 1.0 has a wheel for this system." in read(visit("/project/pkg/2.0/"), ".no-wheel")[0]
    missing = visit("/search", params={"q": "pkg-3.0-py3-none-any.whl"}).text
    assert '<a href="/project/pkg/1.0/">pkg 1.0</a> has a wheel for bookworm-x86_64.' in missing


def test_a_wheel_keeps_its_log_and_sbom_after_a_cancelled_rebuild(visit, records):
    job, attempt = records.build("pkg", log="the first build\n")
    sha256, _ = records.wheel("pkg", attempt_id=attempt)
    records.end(records.start(records.job("pkg")), "cancelled")
    link = re.search(r'href="([^"]+)">Its log', visit("/project/pkg/").text)[1]
    page = visit(link)
    assert link.startswith(f"/build/{job}/")
    assert read(page, ".log span") == ["the first build"]
    assert f"/sbom/{sha256}.json" in page.text


def test_a_wheel_of_one_applications_recipe_is_not_offered_to_visitors(visit, records):
    records.wheel("pkg")
    records.wheel("pkg", build_number=1, locks_only=True, runtime_packages=["libtheirs1"])
    assert "libtheirs1" not in visit("/project/pkg/").text + visit("/project/pkg/json").text


def test_failures_of_unknown_cause_each_show_their_own_error(visit, records):
    for name, error in (("a", "KeyError: 1"), ("b", "No frobs"), ("c", "No frobs")):
        records.build(name, diagnosis=Diagnosis(Reason.UNKNOWN, error))
    page = visit("/farm/")
    assert read(page, ".cause summary, .cause summary + p") == ["c, b", "No frobs", "a", "KeyError: 1"]


def test_upstreams_wheel_is_offered_with_the_packages_that_it_was_found_to_need(visit, records):
    job = records.job("wrapper")
    report = BuildReport(State.UPSTREAM, runtime_packages=("libzbar0",))
    records.end(records.start(job), "examined", report=report)
    records.move(job, "upstream")
    lines = printed_lines(visit("/project/wrapper/").text, records.target, "uv")
    assert lines.startswith("sudo apt install libzbar0\nuv pip install wrapper==1.0 ")
    assert "libzbar0" in read(visit(f"/build/{job}/"))[0]


def test_a_release_has_a_page_under_any_spelling(visit, records):
    for version in ("1.0", "1!2.0+local"):
        records.wheel("my-pkg", version)
    for path in ("/project/my-pkg/1.0/", "/project/My_Pkg/v1.0.0", "/search?q=pip+install+My.Pkg==1"):
        page = visit(path)
        assert page.url.endswith("/project/my-pkg/1.0/")
        assert read(page, "tbody th") == ["1.0"]
        assert "pip install my-pkg==1.0 " in read(page, ".command")[0]
    assert read(visit("/search", params={"q": "my-pkg 1!2+local"}), "h1") == ["my-pkg 1!2.0+local"]
    for version in ("9", "nonsense", "9" * 5000):
        page = visit(f"/project/my-pkg/{version}/")
        assert page.status_code == 404
        assert "The farm has no release" in page.text
        assert 'href="/project/my-pkg/"' in page.text
    assert visit("/project/my-pkg/json/").json()["package"] == "my-pkg"


def test_search_says_first_that_a_name_does_not_exist(visit, records):
    for name in ("requests", "py-yaml", "pyyaml"):
        records.project(name)
    for typed in ("request", "Request 1.2", "pip install request"):
        assert read(visit("/search", params={"q": typed}), "h1, h2, .name") == [
            "The farm has no project named “request”",
            "Other projects with similar names",
            "requests",
        ]
    assert read(visit("/search?q=pip install PyYAML"), "h1, .name") == ["Search", "pyyaml", "py-yaml"]


def test_a_visitor_is_not_told_to_do_what_only_the_operator_can(visit, records):
    job, _ = records.build("pkg", diagnosis=MISSING_HEADER)
    for path in ("/project/pkg/", f"/build/{job}/"):
        assert "install it on your device" in read(visit(path), ".advice")[0]
        assert read(visit(path), ".diagnosis details") == [f"For the farm's operator{MISSING_HEADER.advice}"]


@pytest.mark.parametrize("outcome", ["cancelled", "lost", "returned"])
def test_a_log_that_stops_in_the_middle_has_a_closing_line(visit, records, outcome):
    job = records.job("pkg")
    attempt = records.start(job)
    records.log(attempt, "half a li")
    records.end(attempt, outcome)
    [closing] = read(visit(f"/build/{job}/"), ".log .closing")
    assert closing.endswith("The log ends here.")
    assert visit(f"/build/{job}/log/{attempt}.txt").text == f"half a li\n{closing}\n"


def test_a_proxy_may_name_its_prefix_in_a_header(visit):
    page = visit("/", headers={"host": "farm.example", "x-forwarded-prefix": "/pi/"}).text
    assert "index-url http://farm.example/pi/bookworm-x86_64/simple/" in page
    for odd in ("//other.example", "/a;reboot", "/../a", "pi"):
        assert 'href="/farm/"' in visit("/", headers={"x-forwarded-prefix": odd}).text


@pytest.mark.parametrize(
    ("project", "release"),
    [
        ({"status": "quarantined"}, {}),
        ({"deleted": True}, {}),
        ({}, {"deleted": True}),
        ({"private": True}, {}),
    ],
)
def test_withdrawn_wheels_are_offered_nowhere(visit, records, project, release):
    job, _ = records.build("pkg")
    records.wheel("pkg", build_number=1, removed_at=func.now())
    records.wheel("pkg")
    paths = ("/project/pkg/", "/project/pkg/json", f"/build/{job}/")
    for path in paths:
        assert set(re.findall(r"/files/\w+/([\w.-]+)", visit(path).text)) == {"pkg-1.0-py3-none-any.whl"}
    records.project("pkg", **project)
    records.release("pkg", "1.0", **release)
    for path in paths:
        assert not re.search("/files/|pip install", visit(path).text)


def test_many_releases_are_paged_in_version_order(visit, records):
    project = records.project("pkg")
    fill = """
        INSERT INTO releases (project_id, version) SELECT :project, '1.' || n FROM generate_series(1, 5000) n;
        INSERT INTO jobs (project_id, release_id, target, state, priority)
        SELECT project_id, id, 'bookworm-x86_64', 'queued', 3 FROM releases WHERE version <> '1.4999'
    """
    records.execute(text(fill).bindparams(project=project))
    first = visit("/project/pkg/")
    assert read(first, "tbody th")[:2] == ["1.5000", "1.4998"]
    assert read(first, ".paging span") == ["Page 1 of 167", "Not queued: 1 other release"]
    assert read(visit("/project/pkg/?page=167"), "tbody th")[-1] == "1.1"
    assert visit("/project/pkg/?page=168").status_code == 404


def test_a_build_lists_attempts_repairs_timings_and_its_source(visit, records):
    records.release("pkg", "1.0", sdist={"filename": "pkg-1.0.zip", "url": "", "hashes": {"md5": "f00d"}})
    job = records.job("pkg")
    lost = records.start(job, "pi-1")
    records.log(lost, "the first try\n")
    records.end(lost, "lost")
    report = BuildReport(
        State.FAILED,
        diagnosis=MISSING_HEADER,
        repairs=("Added libfrob-dev.",),
        timings={"build": 75},
        build_requirements=("setuptools==80.0",),
    )
    records.end(records.start(job, "pi-2"), "failed", MISSING_HEADER, report)
    [shown] = read(visit(f"/build/{job}"))
    for words in (
        "lost on pi-1",
        "failed on pi-2",
        "libfrob-dev",
        "1 min 15 s",
        "md5 f00d",
        "setuptools==80.0",
    ):
        assert words in shown
    assert read(visit(f"/build/{job}/?attempt={lost}"), ".log span") == ["the first try"]
    records.execute(update(attempts).values(log_pruned=True))
    assert "pruned" in read(visit(f"/build/{job}/"))[0]
    assert visit(f"/build/{job}/log/{lost}.txt").status_code == 410


def test_a_long_log_opens_at_its_error_and_any_line_can_be_linked(visit, records):
    lines = [f"2026-01-02T03:04:05,678 line {number} {'x' * 80}\n" for number in range(1, 60_001)]
    lines[9] = lines[39_999] = f"2026-01-02T03:04:05,678   {MISSING_HEADER.evidence[0]}\n"
    job, attempt = records.build("pkg", diagnosis=MISSING_HEADER, log="".join(lines))
    page = visit(f"/build/{job}/")
    assert len(page.content) < 1_000_000
    assert read(page, ".quoted a") == ["40000"]
    assert 'line=40000#L40000">Jump to the error' in page.text
    assert re.search(r'id="L12345".*>line 12345 ', visit(f"/build/{job}/?line=12345").text)
    assert 'id="L60000"' in visit(f"/build/{job}/?from=99999999").text
    assert visit(f"/build/{job}/log/{attempt}.txt").text == "".join(lines)


def test_failures_are_grouped_by_cause_and_ranked_by_demand(visit, records):
    for name in ("a", "b", "c"):
        records.build(
            name, diagnosis=dataclasses.replace(MISSING_HEADER, reason=Reason.TIMEOUT, subject=None)
        )
    for name in ("d", "e", "mended"):
        records.build(name, diagnosis=MISSING_HEADER)
    records.build("mended")
    records.build("wanted", "1!2", dataclasses.replace(MISSING_HEADER, subject="rare.h"))
    records.execute(insert(demand).values(project_id=records.project("wanted"), recent_lookups=7))
    page = visit("/farm/")
    assert read(page, ".cause summary") == ["rare.h wanted", "frob.h e, d", "c, b, a"]
    assert read(page, ".command")[0] == "wheelfarm requeue 'wanted==1!2' --target=bookworm-x86_64"
    assert "wheelfarm requeue --failed --reason timeout" in read(page, ".command")


def test_bad_addresses_get_a_404_page_with_the_security_headers(visit, records):
    job, _ = records.build("requests")
    _, other = records.build("other")
    paths = [
        "/nothing",
        "/static/..%2Fapp.py",
        "/project/a%00b/",
        "/project/%ff/json",
        "/build/x/",
        "/build/0",
    ]
    paths += [f"/build/{'9' * 5000}/", f"/build/{job}/log/{other}.txt", f"/build/{job}/live?offset=-1"]
    for path in paths:
        response = visit(path)
        assert response.status_code == 404, path
        assert response.headers["content-security-policy"].startswith("default-src 'none'")
    assert 'href="/project/requests/"' in visit("/project/reqeusts/").text


def test_a_database_outage_gives_503(farm):
    away = create_engine("postgresql+psycopg2://farm@127.0.0.1:1/farm")
    with visitor(dataclasses.replace(farm, database=away)) as visit:
        for path in ("/", "/metrics", "/packages.json", "/project/pkg/json", "/build/1/live"):
            response = visit(path)
            assert (response.status_code, response.headers["retry-after"]) == (503, "2")
        assert visit("/static/base.css").ok


def test_pages_carry_on_over_connections_that_the_database_has_closed(visit, records):
    assert visit("/").ok
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    with create_engine(records.farm.database.url).connect() as connection:
        connection.execute(text(f"SELECT pg_terminate_backend(pid, 5000) {others}"))
    assert visit("/").ok
