"""Recording a project, and following upstream's changes to it."""

import contextlib
import json
import queue
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from packaging.version import Version

from tests.support.refreshing import refresh_project
from tests.support.upstream import MockUpstream, Reply
from tests.support.upstream_catalogue import query, releases
from wheelfarm_master.catalogue.crawling import look_up
from wheelfarm_master.catalogue.listings import stored_listing
from wheelfarm_master.catalogue.recording import record_pages
from wheelfarm_master.catalogue.releases import ensure_release
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.db.notifications import Channel, Listener
from wheelfarm_master.upstream.client import Client
from wheelfarm_master.upstream.errors import UnknownProjectError, UpstreamError
from wheelfarm_master.upstream.fetching import fetch_page

pytestmark = pytest.mark.usefixtures("short_back_off")


@pytest.fixture
def demo(upstream, farm):
    upstream.add("demo-1.0.tar.gz")
    upstream.add("demo-2.0.tar.gz")
    return refresh_project(farm, "demo")


@pytest.mark.parametrize(("speaks_json", "hash_name"), [(True, "sha256"), (False, "md5")])
def test_a_project_is_recorded_without_credentials(upstream, environment, request, speaks_json, hash_name):
    upstream.speaks_json, upstream.hash_name = speaks_json, hash_name
    environment["WHEELFARM_UPSTREAM"] = upstream.require_login("me", "secret")
    farm = request.getfixturevalue("farm")
    sdist = upstream.add("De.Mo-1!1.0.zip", requires_python=">=3.8")
    upstream.add("de_mo-2.0-py3-none-any.whl", yank="Broken")
    upstream.add("de_mo-latest.tar.gz", project="de-mo")

    project = refresh_project(farm, "DE_mo")

    assert set(project.release_ids) == {Version("1!1.0"), Version("2.0")}
    assert len(project.listing.files) == 3
    assert releases(farm, "upstream_yank") == {"1!1.0": None, "2.0": "Broken"}
    assert releases(farm, "requires_python")["1!1.0"] == ">=3.8"
    recorded = releases(farm, "sdist")["1!1.0"]
    assert (recorded["url"], list(recorded["hashes"])) == (sdist.url, [hash_name])
    assert "secret" not in repr([project, query(farm, "SELECT * FROM projects")])


def test_an_unknown_project_leaves_no_row(upstream, farm):
    with pytest.raises(UnknownProjectError, match="no project named nothing"):
        refresh_project(farm, "nothing")
    assert query(farm, "SELECT * FROM projects") == []


def test_a_recent_listing_is_reused_and_an_older_one_is_asked_for_conditionally(upstream, farm, demo):
    assert refresh_project(farm, "demo", max_age=600) == demo
    assert len(upstream.requests) == 1
    query(farm, "UPDATE projects SET polled_at = now() - interval '1 hour'")
    for _ in range(2):
        assert refresh_project(farm, "demo", max_age=600) == demo
    assert ["If-None-Match" in request.headers for request in upstream.requests] == [False, True]


def test_only_a_change_is_announced(upstream, farm, demo):
    upstream.etags = False
    upstream.add("other-1.0.zip")
    heard = queue.Queue()
    with Listener(farm.database, [Channel.PROJECT], lambda _channel, name: heard.put(name)):
        assert heard.get(timeout=30) is None
        refresh_project(farm, "demo")
        refresh_project(farm, "other")
        upstream.set_status("demo", "archived")
        refresh_project(farm, "demo")
        assert [heard.get(timeout=30), heard.get(timeout=30)] == ["other", "demo"]


def test_yanks_and_their_reasons_come_and_go(upstream, farm, demo):
    query(farm, "UPDATE releases SET operator_yank = 'Mine' WHERE version = '1.0'")
    for reason in ("", "Broken", None):
        upstream.yank("demo", "1.0", reason)
        refresh_project(farm, "demo")
        assert releases(farm, "upstream_yank") == {"1.0": reason, "2.0": None}
        assert releases(farm, "operator_yank") == {"1.0": "Mine", "2.0": None}


def test_deleted_releases_and_projects_are_marked_until_they_return(upstream, farm, demo):
    upstream.delete("demo", "2.0")
    refresh_project(farm, "demo")
    assert releases(farm, "deleted") == {"1.0": False, "2.0": True}

    upstream.delete("demo")
    with pytest.raises(UnknownProjectError):
        refresh_project(farm, "demo")
    assert query(farm, "SELECT deleted FROM projects") == [(True,)]
    with farm.database.connect() as connection:
        assert stored_listing(connection, demo.id).files == ()

    upstream.add("demo-2.0.0.zip")
    assert refresh_project(farm, "demo").release_ids == demo.release_ids
    assert releases(farm, "deleted") == {"1.0": True, "2.0": False}


def test_quarantine_deletes_nothing_and_outlasts_the_deletion_that_follows(upstream, farm, demo):
    upstream.set_status("demo", "quarantined", "Malware")
    assert refresh_project(farm, "demo").listing.is_quarantined
    assert releases(farm, "deleted") == {"1.0": False, "2.0": False}
    upstream.delete("demo")
    with pytest.raises(UnknownProjectError):
        refresh_project(farm, "demo")
    assert query(farm, "SELECT status, status_reason FROM projects") == [("quarantined", "Malware")]


def test_the_only_project_is_deleted_only_while_the_root_page_answers(upstream, farm, demo):
    upstream.fail(404)
    with pytest.raises(UpstreamError, match="as for every other page"):
        refresh_project(farm, "demo")
    assert releases(farm, "deleted") == {"1.0": False, "2.0": False}
    upstream.recover()
    upstream.delete("demo")
    with pytest.raises(UnknownProjectError):
        refresh_project(farm, "demo")
    assert releases(farm, "deleted") == {"1.0": True, "2.0": True}


@pytest.mark.parametrize("other_file", ["demo-3.0.tar.gz", "unrelated-1.0.tar.gz"])
def test_another_upstream_deletes_nothing_that_the_first_listed(
    upstream, environment, farm, demo, other_file
):
    with MockUpstream() as other:
        other.add(other_file)
        settings = load_settings(environment | {"WHEELFARM_UPSTREAM": other.url})
        for _ in range(2):
            with contextlib.suppress(UnknownProjectError):
                found = refresh_project(replace(farm, settings=settings), "demo")
                assert list(found.listing.releases) == [Version("3.0")]
    assert not any(releases(farm, "deleted").values())
    assert query(farm, "SELECT deleted FROM projects") == [(False,)]

    refresh_project(farm, "demo")
    upstream.delete("demo", "2.0")
    refresh_project(farm, "demo")
    assert [version for version, deleted in releases(farm, "deleted").items() if deleted] == ["2.0"]


def test_a_mistyped_upstream_deletes_nothing(upstream, environment, farm, demo):
    settings = load_settings(environment | {"WHEELFARM_UPSTREAM": f"{upstream.origin}/simpel/"})
    with pytest.raises(UpstreamError, match="as for every other page"):
        refresh_project(replace(farm, settings=settings), "demo")


def test_an_outage_or_an_empty_reply_is_no_deletion(upstream, farm, demo):
    upstream.add("other-1.0.zip")
    refresh_project(farm, "other")
    for fault in (404, 503, "empty", "half", "garbage"):
        upstream.fail(fault)
        with pytest.raises(UpstreamError):
            refresh_project(farm, "demo")
        upstream.recover()
    for kind, body in (("application/json", b'{"files": []}'), ("text/html", b"<html>Back soon</html>")):
        upstream.fail(Reply(200, body, (("Content-Type", kind),)))
        with pytest.raises(UpstreamError, match="login or error page"):
            refresh_project(farm, "demo")
        upstream.recover()
    upstream.fail(Reply(302, headers=(("Location", "/login"),)), "/simple/demo/")
    with pytest.raises(UpstreamError, match="redirects to a missing page"):
        refresh_project(farm, "demo")
    upstream.recover()
    upstream.fail(404, times=1)
    assert refresh_project(farm, "demo") == demo
    assert releases(farm, "deleted") == {"1.0": False, "2.0": False}


@pytest.mark.parametrize(
    ("speaks_json", "serials", "deleted"), [(True, True, True), (True, False, False), (False, True, False)]
)
def test_the_last_release_is_deleted_only_by_a_json_page_with_a_newer_serial(
    upstream, farm, speaks_json, serials, deleted
):
    upstream.speaks_json, upstream.serials = speaks_json, serials
    upstream.add("demo-1.0.zip")
    refresh_project(farm, "demo")
    upstream.delete("demo", "1.0")
    assert bool(refresh_project(farm, "demo").listing.files) is not deleted
    assert releases(farm, "deleted") == {"1.0": deleted}


@pytest.mark.parametrize(
    ("members", "serial", "times"),
    [
        pytest.param({"name": "demo", "files": []}, 2, None, id="the serial on record"),
        pytest.param({"name": "demo", "files": []}, 3, 1, id="not repeated"),
        pytest.param({"name": "demo", "files": [{"filename": "demo-1.0.tar.gz"}]}, 3, None, id="unreadable"),
        pytest.param({"files": []}, 3, None, id="nameless"),
    ],
)
def test_an_empty_page_that_may_be_a_fault_deletes_nothing(upstream, farm, demo, members, serial, times):
    body = json.dumps(members | {"meta": {"api-version": "1.4", "_last-serial": serial}}).encode()
    upstream.fail(Reply(200, body, (("Content-Type", "application/json"),)), times=times)
    with contextlib.suppress(UpstreamError):
        refresh_project(farm, "demo")
    assert refresh_project(farm, "demo", max_age=600) == demo
    assert releases(farm, "deleted") == {"1.0": False, "2.0": False}


def test_a_stale_cache_undoes_nothing(upstream, farm, demo):
    stale = upstream.answer(upstream.requests[0])
    upstream.add("demo-3.0.zip")
    current = refresh_project(farm, "demo")
    upstream.fail(stale)
    assert refresh_project(farm, "demo") == current
    assert upstream.requests[-1].headers["Cache-Control"] == "no-cache"


@pytest.mark.parametrize("serials", [True, False])
def test_a_slow_answer_does_not_overwrite_a_newer_one(upstream, farm, serials):
    upstream.serials = serials
    upstream.add("demo-1.0.zip")
    client = Client(upstream.url)
    with farm.database.connect() as connection:
        slow = fetch_page(client, look_up(connection, client, ["demo"])[0], 30)
    upstream.add("demo-2.0.zip")
    refresh_project(farm, "demo")
    with farm.database.begin() as connection:
        record_pages(connection, client.url, [slow])
    assert releases(farm, "deleted") == {"1.0": False, "2.0": False}


def test_many_callers_at_once_record_one_project(upstream, farm):
    def add_and_refresh(number):
        upstream.add(f"demo-{number}.zip")
        return Version(str(number)) in refresh_project(farm, "demo").release_ids

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(add_and_refresh, range(16)))
    assert releases(farm, "deleted") == {str(number): False for number in range(16)}


def test_an_imported_release_that_upstream_never_had_is_not_deleted(upstream, farm, demo):
    with farm.database.begin() as connection:
        assert ensure_release(connection, "demo", Version("1")) == (demo.id, demo.release_ids[Version("1.0")])
        ensure_release(connection, "demo", Version("7"))
        ensure_release(connection, "private", Version("8"))
    upstream.add("demo-3.0.zip")
    refresh_project(farm, "demo")
    with pytest.raises(UnknownProjectError):
        refresh_project(farm, "private")
    assert not any(releases(farm, "deleted").values())
    assert query(farm, "SELECT name FROM projects WHERE deleted") == []
