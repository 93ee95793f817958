"""`watch`, `unwatch` and `poll`, as an operator types them."""

from tests.support.commands import wheelfarm
from tests.support.upstream_catalogue import TARGET, jobs, query


def test_watch_poll_and_unwatch_follow_a_project(upstream, environment, farm):
    upstream.add("My.Demo-1.0.tar.gz")
    assert "queue 1 build" in wheelfarm(environment, "watch", "my_demo", "--dry-run").stdout
    assert query(farm, "SELECT * FROM projects") == []

    done = wheelfarm(environment, "watch", "nothing", "my_demo==1", "My_Demo", status=2)
    assert "no project named nothing" in done.stderr
    assert "Only whole projects are watched" in done.stderr
    assert done.stdout == f"Watching my-demo for {TARGET}: 1 build queued.\n"
    assert wheelfarm(environment, "watch").stdout == f"my-demo: {TARGET}\n"

    upstream.add("My.Demo-2.0.tar.gz")
    assert wheelfarm(environment, "poll").stdout == "Checked 1 project: 1 changed, 1 job added.\n"
    assert jobs(farm) == {"my-demo 1.0": "queued", "my-demo 2.0": "queued"}

    done = wheelfarm(environment, "unwatch", "other", "my-demo", status=1)
    assert (done.stdout, "not watching other" in done.stderr) == ("Stopped watching my-demo.\n", True)
    assert query(farm, "SELECT command, subject FROM actions") == [
        ("watch", "my-demo"),
        ("unwatch", "my-demo"),
    ]


def test_watch_all_syncs_with_progress_and_never_shows_the_password(upstream, environment, farm):
    upstream.generate(3)
    environment["WHEELFARM_UPSTREAM"] = upstream.require_login("me", "secret")
    assert "Would watch every project" in wheelfarm(environment, "watch", "--all", "--dry-run").stdout
    assert query(farm, "SELECT * FROM farm_state") == []
    wheelfarm(environment, "watch", "--all", "--target", "trixie-armv7l")
    assert "of 3 projects" in wheelfarm(environment, "poll").stderr
    assert len(jobs(farm, target="trixie-armv7l")) == 3

    upstream.fail(403)
    done = wheelfarm(environment, "poll", status=1)
    assert "HTTP 403" in done.stderr
    assert "secret" not in done.stderr + repr(query(farm, "SELECT * FROM farm_state"))
