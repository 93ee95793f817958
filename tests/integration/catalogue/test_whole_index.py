"""Following everything that the mock upstream has."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.support.upstream import Reply
from tests.support.upstream_catalogue import TARGET, jobs, poll_once, query
from tests.support.upstream_contents import generated_name
from wheelfarm_master.catalogue import crawling
from wheelfarm_master.catalogue.watching import unwatch_all, watch_all
from wheelfarm_master.db.state import read_state
from wheelfarm_master.operations import polling
from wheelfarm_master.queue.job_types import Priority

pytestmark = pytest.mark.usefixtures("short_back_off")

COUNT = 12
FIRST, SECOND, THIRD = map(generated_name, range(3))


def follow(farm, target=TARGET, **options):
    with farm.database.begin() as connection:
        watch_all(connection, [target], **options)


def pages_of_a_poll(upstream, farm):
    upstream.requests.clear()
    assert poll_once(farm).errors == []
    return sorted(upstream.page_requests())


@pytest.fixture
def following(upstream, farm):
    upstream.generate(COUNT, releases=3)
    upstream.feed = False
    follow(farm)


@pytest.fixture
def synced(farm, following):
    assert poll_once(farm).checked == COUNT


def test_a_first_sync_makes_each_newest_release_backlog(farm, synced):
    assert jobs(farm, "priority") == {
        f"{generated_name(each)} 1.2": Priority.BACKLOG for each in range(COUNT)
    }
    assert Counter(jobs(farm).values()) == {"queued": COUNT / 2, "upstream": COUNT / 2}


def test_only_changed_projects_are_fetched_and_their_releases_are_fresh(upstream, farm, synced):
    assert pages_of_a_poll(upstream, farm) == []
    assert "If-None-Match" in upstream.requests[-1].headers
    upstream.add(f"{FIRST}-2.0.zip")
    upstream.add("New.Project-1.0.zip")
    assert pages_of_a_poll(upstream, farm) == [FIRST, "new-project"]
    priorities = jobs(farm, "priority")
    assert priorities[f"{FIRST} 2.0"] == priorities["new-project 1.0"] == Priority.FRESH


def test_the_feed_tells_of_a_release_before_the_cached_root_page(upstream, farm, synced):
    upstream.feed = True
    upstream.cache_page()
    upstream.add(f"{SECOND}-2.0.zip")
    assert pages_of_a_poll(upstream, farm) == [SECOND]
    assert jobs(farm)[f"{SECOND} 2.0"] == "queued"
    upstream.recover()
    assert pages_of_a_poll(upstream, farm) == []


def test_a_page_that_lags_behind_the_root_is_fetched_until_it_catches_up(upstream, farm, synced):
    upstream.cache_page(FIRST)
    upstream.add(f"{FIRST}-2.0.zip")
    assert set(pages_of_a_poll(upstream, farm)) == {FIRST}
    assert f"{FIRST} 2.0" not in jobs(farm)
    upstream.recover()
    assert pages_of_a_poll(upstream, farm) == [FIRST]
    assert f"{FIRST} 2.0" in jobs(farm)
    assert pages_of_a_poll(upstream, farm) == []


def test_a_project_that_changes_again_while_it_is_due_starts_afresh(upstream, farm, following):
    upstream.add("demo-1.0.zip")
    upstream.fail(403, "/simple/demo/")
    for _ in range(2):
        poll_once(farm)
    upstream.add("demo-2.0.zip")
    poll_once(farm)
    assert query(farm, "SELECT name, serial, tries FROM due_projects") == [("demo", upstream.serial, 1)]


def test_a_page_that_keeps_failing_is_asked_for_less_often(upstream, farm, synced):
    upstream.add(f"{FIRST}-2.0.zip")
    upstream.fail(400, f"/simple/{FIRST}/")
    assert [poll_once(farm).failed for _ in range(5)] == [1, 1, 1, 1, 0]


@pytest.mark.parametrize("speaks_json", [True, False])
def test_without_serials_every_page_is_asked_for_conditionally(upstream, farm, following, speaks_json):
    upstream.serials, upstream.speaks_json = False, speaks_json
    poll_once(farm)
    upstream.add(f"{THIRD}-2.0.zip")
    assert len(pages_of_a_poll(upstream, farm)) == COUNT
    assert all("If-None-Match" in each.headers for each in upstream.requests if "/simple/" in each.path)
    assert f"{THIRD} 2.0" in jobs(farm)


def test_a_project_is_deleted_by_its_own_page_and_never_by_the_root(upstream, farm, synced):
    for body in (
        b'{"projects": []}',
        b'{"projects": [{"name": "%s", "_last-serial": 1}, 7]}' % FIRST.encode(),
    ):
        upstream.fail(Reply(200, body, (("Content-Type", "application/json"),)), "/simple/$", times=1)
        poll_once(farm)
    upstream.fail("half", "/simple/$")
    assert poll_once(farm).failed == 1
    upstream.recover()
    upstream.delete(SECOND)
    poll_once(farm)
    assert query(farm, "SELECT name FROM projects WHERE deleted") == [(SECOND,)]
    assert pages_of_a_poll(upstream, farm) == []


def test_an_interrupted_sync_shows_its_progress_and_goes_on_from_there(
    upstream, farm, following, monkeypatch
):
    monkeypatch.setattr(polling, "_PAGES_PER_TAKE", 4)
    stopping = threading.Event()
    done = poll_once(farm, stopping, on_progress=lambda report: stopping.set()).checked
    with farm.database.connect() as connection:
        state = read_state(connection, "poll")
    assert 0 < done == state["done"] == len(jobs(farm)) < state["total"] == COUNT
    assert poll_once(farm).checked == COUNT - done
    with farm.database.connect() as connection:
        assert "total" not in read_state(connection, "poll")


def test_a_new_release_is_queued_while_the_first_sync_runs(upstream, farm, following, monkeypatch):
    monkeypatch.setattr(polling, "_PAGES_PER_TAKE", 1)
    monkeypatch.setattr(polling, "_SHORTEST_ROUND", 0)
    farm = replace(farm, settings=replace(farm.settings, poll_interval=0))
    seen = []

    def on_progress(report):
        if not seen:
            upstream.add("news-1.0.zip")
        seen.append(jobs(farm, "priority").get("news 1.0"))

    poll_once(farm, on_progress=on_progress)
    assert seen[:2] == [None, Priority.FRESH]
    assert len(jobs(farm)) == COUNT + 1


def test_a_sync_of_many_rounds_fetches_no_page_twice(upstream, farm, following, monkeypatch):
    upstream.generate(100, releases=1)
    monkeypatch.setattr(polling, "_SHORTEST_ROUND", 0)
    monkeypatch.setattr(crawling, "_BATCH_PAGES", 10)
    poll_once(replace(farm, settings=replace(farm.settings, poll_interval=0)))
    assert sorted(upstream.page_requests()) == list(map(generated_name, range(100)))


def test_an_outage_ends_the_poll_early_and_loses_nothing(upstream, farm, following, monkeypatch):
    monkeypatch.setattr(polling, "_PAGES_PER_TAKE", 2)
    monkeypatch.setattr(polling, "OUTAGE_FAILURES", 4)
    upstream.fail(503, "/simple/generated")
    assert poll_once(farm).failed == 4
    upstream.recover()
    assert poll_once(farm).checked == COUNT


def test_two_polls_at_once_fetch_each_page_once(upstream, farm, following):
    with ThreadPoolExecutor(2) as pool:
        assert sum(report.checked for report in pool.map(poll_once, [farm, farm])) == COUNT
    assert len(upstream.page_requests()) == COUNT


def test_a_new_target_and_older_releases_are_backfilled_without_fetching(upstream, farm, synced, monkeypatch):
    monkeypatch.setattr("wheelfarm_master.queue.following._BATCH", 5)
    follow(farm, "trixie-armv7l")
    assert pages_of_a_poll(upstream, farm) == []
    assert jobs(farm, target="trixie-armv7l") == jobs(farm)
    follow(farm, older=True)
    assert pages_of_a_poll(upstream, farm) == []
    turns = jobs(farm, "turn")
    assert [turns[f"{SECOND} {version}"] for version in ("1.2", "1.1", "1.0")] == [0, 1, 2]


def test_after_unwatching_the_root_page_is_left_alone(upstream, farm, synced):
    with farm.database.begin() as connection:
        assert unwatch_all(connection, [])
    upstream.add(f"{FIRST}-2.0.zip")
    pages_of_a_poll(upstream, farm)
    assert "/simple/" not in [request.path for request in upstream.requests]
    assert f"{FIRST} 2.0" not in jobs(farm)
