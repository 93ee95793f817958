"""Following projects by name."""

from datetime import UTC, datetime

import pytest
from packaging.version import Version

from tests.support.commands import wait_for
from tests.support.refreshing import refresh_project, watch_project
from tests.support.slaves import enrol
from tests.support.threads import in_background
from tests.support.upstream_catalogue import TARGET, jobs, poll_once, query
from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import State
from wheelfarm_master.catalogue.due_projects import Scope
from wheelfarm_master.catalogue.releases import pin_release
from wheelfarm_master.catalogue.watching import unwatch_project, watch_all
from wheelfarm_master.db.state import read_state
from wheelfarm_master.queue.attempts import end_attempt
from wheelfarm_master.queue.claims import Capacity, claim_jobs
from wheelfarm_master.queue.decisions import skip
from wheelfarm_master.queue.job_types import Priority
from wheelfarm_master.queue.jobs import NewJob, add_jobs
from wheelfarm_master.queue.transitions import Transition
from wheelfarm_master.runtime.periodic_tasks import run_poller

pytestmark = pytest.mark.usefixtures("short_back_off")


@pytest.fixture
def demo(upstream, farm):
    for version in ("0.8", "0.9", "1.0"):
        upstream.add(f"demo-{version}.tar.gz")
    assert watch_project(farm, "demo", [TARGET]) == 1


def test_the_newest_release_and_all_later_ones_are_queued(upstream, farm, demo):
    for version in ("0.9.1", "1.1", "1.2", "2.0b1"):
        upstream.add(f"demo-{version}.tar.gz")
    upstream.add("demo-0.8.zip")
    upstream.add("demo-1.3.tar.gz", yank="")
    upstream.add("demo-1.4.tar.gz", requires_python=">=3.99")
    assert poll_once(farm).jobs == 4
    assert jobs(farm, "priority") == {
        f"demo {version}": Priority.FRESH for version in ("0.9.1", "1.0", "1.1", "1.2", "2.0b1")
    }
    assert poll_once(farm).jobs == 0


def test_a_skipped_release_does_not_count_as_queued(farm, demo):
    with farm.database.begin() as connection:
        skip(connection, Spec.parse("demo==0.9"), (), "Broken")
    assert watch_project(farm, "demo", [TARGET], older=True) == 1


def test_older_releases_are_backlog_and_another_target_gets_them_too(farm, demo):
    assert watch_project(farm, "demo", [TARGET], older=True) == 2
    assert watch_project(farm, "demo", ["trixie-armv7l"]) == 3
    places = {
        "demo 1.0": [Priority.FRESH, 0],
        "demo 0.9": [Priority.BACKLOG, 0],
        "demo 0.8": [Priority.BACKLOG, 1],
    }
    assert (
        jobs(farm, "ARRAY[priority, turn]") == jobs(farm, "ARRAY[priority, turn]", "trixie-armv7l") == places
    )


def test_an_unwatched_project_is_refreshed_and_not_queued(upstream, farm, demo):
    with farm.database.begin() as connection:
        assert unwatch_project(connection, "demo", [])
    upstream.add("demo-2.0.zip")
    assert poll_once(farm).changed == 1
    assert list(jobs(farm)) == ["demo 1.0"]


def test_an_sdist_that_comes_after_its_wheels_is_built(upstream, farm, demo):
    upstream.add("demo-2.0-cp311-cp311-win_amd64.whl")
    poll_once(farm)
    assert jobs(farm, "reason")["demo 2.0"] == "no-sdist"
    upstream.add("demo-2.0.tar.gz")
    poll_once(farm)
    assert jobs(farm)["demo 2.0"] == "queued"


def test_a_wheel_that_comes_after_its_sdist_spares_the_build_while_it_lasts(upstream, farm, demo):
    upstream.add("demo-1.0-py3-none-any.whl")
    poll_once(farm)
    assert jobs(farm) == {"demo 1.0": "upstream"}
    upstream.delete_file("demo-1.0-py3-none-any.whl")
    poll_once(farm)
    assert jobs(farm) == {"demo 1.0": "queued"}


@pytest.mark.parametrize(
    ("word", "change", "undo"),
    [
        ("yanked", lambda index: index.yank("demo", "1.0"), lambda index: index.unyank("demo", "1.0")),
        ("deleted", lambda index: index.delete("demo", "1.0"), lambda index: index.add("demo-1.0.zip")),
        ("deleted", lambda index: index.delete("demo"), lambda index: index.add("demo-1.0.zip")),
        (
            "quarantined",
            lambda index: index.set_status("demo", "quarantined"),
            lambda index: index.set_status("demo", "active"),
        ),
    ],
)
def test_a_withdrawn_release_is_not_built_until_it_is_back(upstream, farm, demo, word, change, undo):
    change(upstream)
    poll_once(farm)
    assert jobs(farm)["demo 1.0"] == "skipped"
    assert word in jobs(farm, "note")["demo 1.0"]
    undo(upstream)
    poll_once(farm)
    assert jobs(farm)["demo 1.0"] == "queued"
    assert "demo 0.8" not in jobs(farm)


def test_a_pin_survives_a_yank_and_not_a_quarantine(upstream, farm):
    upstream.add("demo-1.0.zip")
    project = refresh_project(farm, "demo")
    release_id = project.release_ids[Version("1.0")]
    with farm.database.begin() as connection:
        add_jobs(connection, [NewJob(project.id, release_id, TARGET, Priority.OPERATOR)])
        pin_release(connection, release_id)
    upstream.yank("demo", "1.0")
    assert poll_once(farm, scope=Scope.IN_USE).changed == 1
    assert jobs(farm) == {"demo 1.0": "queued"}
    upstream.set_status("demo", "quarantined")
    poll_once(farm)
    assert jobs(farm) == {"demo 1.0": "skipped"}


def test_a_job_that_the_operator_cancelled_stays_cancelled(upstream, farm, demo):
    query(farm, "UPDATE jobs SET state = 'skipped', note = 'Cancelled', finished_at = now()")
    upstream.add("demo-1.0.zip")
    poll_once(farm)
    assert jobs(farm) == {"demo 1.0": "skipped"}


def test_a_history_that_was_hidden_at_the_first_look_is_not_fresh(upstream, farm):
    for version in ("1.0", "2.0"):
        upstream.add(f"demo-{version}.zip", uploaded=datetime(2020, 1, 1, tzinfo=UTC))
    upstream.set_status("demo", "quarantined")
    watch_project(farm, "demo", [TARGET])
    upstream.set_status("demo", "active")
    poll_once(farm)
    assert list(jobs(farm)) == ["demo 2.0"]


def test_one_bad_page_does_not_stop_a_poll(upstream, farm, demo):
    upstream.add("broken-1.0.zip")
    watch_project(farm, "broken", [TARGET])
    upstream.fail("garbage", "/simple/broken/")
    upstream.add("demo-2.0.zip")
    report = poll_once(farm)
    assert (report.failed, jobs(farm)["demo 2.0"]) == (1, "queued")
    with farm.database.connect() as connection:
        assert "/simple/broken/" in read_state(connection, "poll")["error"]
    upstream.recover()
    assert poll_once(farm).checked == 2
    with farm.database.connect() as connection:
        assert read_state(connection, "poll")["error"] is None


def test_the_master_keeps_projects_with_wheels_current_and_poll_keeps_all(upstream, farm):
    for name in ("built", "browsed"):
        upstream.add(f"{name}-1.0.zip")
        refresh_project(farm, name)
    query(
        farm,
        """INSERT INTO wheels (project_id, release_id, target, filename, sha256, size, build_number,
                               untagged_sha256, metadata_file, metadata_sha256)
           SELECT min(project_id), min(id), '', '', '', 0, 0, '', '', '' FROM releases""",
    )
    for scope, names in ((Scope.IN_USE, ["built"]), (Scope.LISTED, ["browsed", "built"])):
        upstream.requests.clear()
        poll_once(farm, scope=scope)
        assert sorted(upstream.page_requests()) == names


def test_the_poller_polls_by_itself_and_outlives_its_connections(upstream, farm, demo):
    with (
        in_background(run_poller, farm, poll_interval=0.1),
        farm.database.connect().execution_options(isolation_level="AUTOCOMMIT") as own,
    ):
        upstream.add("demo-2.0.zip")
        wait_for(lambda: "demo 2.0" in jobs(farm))
        own.exec_driver_sql(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        upstream.add("demo-3.0.zip")
        wait_for(lambda: own.exec_driver_sql("SELECT count(*) FROM jobs").scalar() == 3)


def test_the_poller_starts_on_watch_all_without_waiting_for_the_interval(upstream, farm):
    upstream.add("demo-1.0.zip")
    with in_background(run_poller, farm, poll_interval=3600):
        wait_for(lambda: query(farm, "SELECT FROM farm_state WHERE key = 'poll'"))
        with farm.database.begin() as connection:
            watch_all(connection, [TARGET])
        wait_for(lambda: jobs(farm) == {"demo 1.0": "queued"})


def test_a_running_build_is_stopped_by_a_yank_and_not_by_upstreams_wheel(upstream, farm, demo):
    enrol(farm, "pi", Address("127.0.0.1", 1))
    with farm.database.begin() as connection:
        (claim,) = claim_jobs(connection, {"pi": "first start"}, Capacity((TARGET,), 1024))
    upstream.add("demo-1.0-py3-none-any.whl")
    poll_once(farm)
    assert jobs(farm)["demo 1.0"] == "building"

    upstream.yank("demo", "1.0")
    poll_once(farm)
    with farm.database.begin() as connection:
        assert not end_attempt(connection, claim, Transition(State.QUEUED, "returned"))
    assert jobs(farm)["demo 1.0"] == "skipped"
    assert query(farm, "SELECT outcome FROM attempts") == [("cancelled",)]
