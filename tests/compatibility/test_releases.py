"""Each earlier release's home opens whole, its slave is told to upgrade, and all that it offered is there."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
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


def test_every_command_flag_setting_recipe_key_and_message_is_still_offered(observed):
    # Other tests hold the reference to the code.
    assert losses(observed["offered"], offered(CHECKOUT)) == []


def test_the_home_opens_whole_and_every_route_and_json_key_gives_what_it_gave(upgraded, observed, tmp_path):
    # A master does the same when it starts, since an upgrade may change the pages.
    upgraded.run("export", tmp_path / "home/export")
    assert losses(observed["answers"], answers(upgraded)) == []


def test_the_releases_slave_is_told_to_upgrade_and_todays_builds_with_its_key(release, upgraded, tmp_path):
    code = unpack(release / "slave.tar.xz", tmp_path / "released")
    address = f"127.0.0.1:{free_port()}"
    config = tmp_path / "home/pi-1.toml"
    config.write_text(re.sub(r"127\.0\.0\.1:\d+", address, config.read_text()))
    slave = ["-m", "wheelfarm_slave", "--config", config]
    variables = os.environ | upgraded.environment | {"PYTHONPATH": f"{code}/common:{code}/slave"}
    upgraded.run("poll")
    with upgraded.running("master", "--listen", address):
        old = subprocess.run(
            [sys.executable, *slave], env=variables, capture_output=True, text=True, timeout=120
        )
        assert (old.returncode, "Upgrade wheelfarm on the slave" in old.stderr) == (1, True), old.stderr
        with running(upgraded.environment, *slave, program="python"):
            results = upgraded.json("add", "pending", "linked", "--wait")
    assert [(each["name"], each["state"], each["slave"]) for each in results] == [
        ("pending", "built", "pi-1"),
        ("linked", "built", "local-1"),
    ]


@pytest.mark.parametrize(
    "new",
    [{"a": [{"b": 1}]}, {"a": [{"b": 2, "c": []}]}, {"a": []}, {"a": [{"b": 1, "c": None}]}, {"a": None}],
)
def test_a_lost_key_item_or_value_is_noticed(new):
    old = {"a": [{"b": 1, "c": []}]}
    assert losses(old, new)
    assert not losses(old, {"a": [{"b": 0}, {"b": 1, "c": [], "d": 2}], "e": 3})
