"""Build on request."""

import pytest
from sqlalchemy import text

from tests.support.commands import wait_for

ON = {"BUILD_ON_REQUEST": "true"}


@pytest.fixture(autouse=True)
def releases(upstream):
    for name in ("first", "second", "third"):
        upstream.add(f"{name}-1.0.tar.gz")
        upstream.add(f"{name}-2.0.tar.gz")


def queued(farm):
    query = text("""
        SELECT name, version, target FROM jobs JOIN releases ON releases.id = release_id
        JOIN projects ON projects.id = jobs.project_id WHERE state = 'queued' ORDER BY jobs.id
    """)
    with farm.database.connect() as connection:
        return [tuple(row) for row in connection.execute(query)]


def test_by_default_a_request_starts_nothing(farm, upstream, site):
    assert [site.get("simple/first/").status_code for _ in range(5)] == [302] * 5
    assert (queued(farm), upstream.requests) == ([], [])


@pytest.mark.parametrize("farm", [ON], indirect=True)
def test_a_request_queues_the_newest_release_for_the_target_that_asked(farm, site):
    assert site.get("trixie-armv7l/simple/first/").status_code == 302
    assert wait_for(lambda: queued(farm)) == [("first", "2.0", "trixie-armv7l")]
    assert site.page("first")["versions"] == ["1.0", "2.0"]
    wait_for(lambda: ("first", "2.0", "bookworm-x86_64") in queued(farm))


@pytest.mark.parametrize("farm", [ON | {"REQUEST_ALLOW": "s* t*", "REQUEST_DENY": "second"}], indirect=True)
def test_only_allowed_projects_that_exist_are_followed(farm, upstream, site):
    for name in ("first", "second", "typo", "typo", "third"):
        site.get(f"simple/{name}/")
    assert wait_for(lambda: queued(farm)) == [("third", "2.0", "bookworm-x86_64")]
    assert upstream.page_requests() == ["typo", "third"]


@pytest.mark.parametrize(
    ("farm", "setting"),
    [(ON | {name: "2"}, name.lower()) for name in ("REQUESTS_PER_HOUR", "REQUEST_QUEUE_LIMIT")],
    indirect=["farm"],
)
def test_requests_past_a_bound_are_declined_and_the_log_names_it(farm, site, caplog, setting):
    for name in ("first", "first", "second", "third"):
        site.get(f"simple/{name}/")
    wait_for(lambda: setting in caplog.text)
    assert [name for name, *_ in queued(farm)] == ["first", "second"]
