"""Each earlier release's home opens whole, its keys still work, and all that it offered is there."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import requests
from sqlalchemy import create_engine

from tests.compatibility.observations import Installation, answers, fill_upstream, losses, offered
from tests.compatibility.record import RELEASES
from tests.support.commands import PROGRAMS, free_port, running

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(params=sorted(RELEASES.iterdir()), ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def observed(release):
    return json.loads((release / "observed.json").read_text())


def unpack(archive, folder):
    folder.mkdir()
    subprocess.run(["tar", "-x", "--no-same-owner", "-f", archive, "-C", folder], check=True)
    return folder


@pytest.fixture
def upgraded(release, environment, upstream, new_database, tmp_path):
    """Today's commands on the release's home, whose database no later code has touched yet."""
    home = unpack(release / "home.tar.xz", tmp_path / "home")
    environment["WHEELFARM_DATABASE_URL"] = new_database("template0")
    engine = create_engine(environment["WHEELFARM_DATABASE_URL"])
    with engine.begin() as connection:
        connection.connection.cursor().execute((home / "database.sql").read_text())
    engine.dispose()
    fill_upstream(upstream, tmp_path)
    return Installation(PROGRAMS, environment)


def slave_arguments(home, address):
    """Python's arguments for the slave that the release enrolled, with its master moved to the address."""
    config = home / "pi-1.toml"
    config.write_text(re.sub(r"127\.0\.0\.1:\d+", address, config.read_text()))
    return ["-m", "wheelfarm_slave", "--config", config]


def test_every_command_flag_setting_recipe_key_and_message_is_still_offered(observed):
    # Other tests hold the reference to the code.
    assert losses(observed["offered"], offered(CHECKOUT)) == []


def test_the_home_opens_whole_and_every_route_and_json_key_gives_what_it_gave(upgraded, observed, tmp_path):
    # A master does the same when it starts, since an upgrade may change the pages.
    upgraded.run("export", tmp_path / "home/export")
    projects = [key.removeprefix("show ") for key in observed["answers"] if key.startswith("show ")]
    assert losses(observed["answers"], answers(upgraded, projects)) == []


def test_a_queued_job_is_built_by_a_slave_with_its_old_key(upgraded, tmp_path):
    upgraded.run("poll")
    address = f"127.0.0.1:{free_port()}"
    with (
        upgraded.running("master", "--listen", address),
        running(upgraded.environment, *slave_arguments(tmp_path / "home", address), program="python"),
    ):
        results = upgraded.json("add", "pending", "linked", "--wait")
    assert [(each["name"], each["state"], each["slave"]) for each in results] == [
        ("pending", "built", "pi-1"),
        ("linked", "built", "local-1"),
    ]


@pytest.mark.parametrize("release", [RELEASES / "5958e1f"], ids=["protocol 1"])
def test_a_slave_with_an_earlier_protocol_stops_and_says_to_upgrade_it(release, upgraded, tmp_path):
    code = unpack(release / "slave.tar.xz", tmp_path / "released")
    variables = os.environ | upgraded.environment | {"PYTHONPATH": f"{code}/common:{code}/slave"}
    address = f"127.0.0.1:{free_port()}"
    with upgraded.running("master", "--listen", address):
        command = [sys.executable, *slave_arguments(tmp_path / "home", address)]
        slave = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    assert slave.returncode == 1
    assert "Upgrade wheelfarm on the slave" in slave.stderr


@pytest.mark.parametrize("release", [RELEASES / "d738889"], ids=["d738889"])
def test_a_password_that_the_history_kept_is_cut(upgraded):
    engine = create_engine(upgraded.environment["WHEELFARM_DATABASE_URL"], isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql("UPDATE actions SET subject = 'git+https://me:se/cret@code.example/a@v1'")
        upgraded.run("history")
        subjects = connection.exec_driver_sql("SELECT DISTINCT subject FROM actions").scalars().all()
    engine.dispose()
    assert subjects == ["git+https://code.example/a@v1"]


@pytest.mark.parametrize("release", [RELEASES / "d738889"], ids=["d738889"])
def test_a_token_still_admits_its_client(upgraded, tmp_path):
    upgraded.environment["WHEELFARM_REQUIRE_TOKEN"] = "true"
    with upgraded.serving() as site:
        statuses = [
            requests.get(f"{site}/simple/own/", auth=("__token__", token), timeout=60).status_code
            for token in ((tmp_path / "home/pi-1.token").read_text().strip(), "another")
        ]
    assert statuses == [200, 401]


@pytest.mark.parametrize(
    "new",
    [{"a": [{"b": 1}]}, {"a": [{"b": 2, "c": []}]}, {"a": []}, {"a": [{"b": 1, "c": None}]}, {"a": None}],
)
def test_a_lost_key_item_or_value_is_noticed(new):
    old = {"a": [{"b": 1, "c": []}]}
    assert losses(old, new)
    assert not losses(old, {"a": [{"b": 0}, {"b": 1, "c": [], "d": 2}], "e": 3})


def test_a_warning_may_be_reworded_but_not_dropped():
    assert not losses({"warnings": ["Yanked."]}, {"warnings": ["It is yanked."]})
    assert losses({"warnings": ["Yanked."]}, {"warnings": []})
