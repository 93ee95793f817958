"""When a request builds a release again, and what a build starts with."""

import json
from datetime import timedelta

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import create_engine, select, text, update

from tests.support.slaves import FakeSlave, enrol, queue_job, result_of, running_master, write_recipe
from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.states import Reason
from wheelfarm_common.protocol import messages
from wheelfarm_master.config import recipe_files
from wheelfarm_master.db import tables
from wheelfarm_master.queue import transitions
from wheelfarm_master.queue.learned_recipes import learned_recipes, recipe_for

pytest_plugins = ["tests.support.workshop"]

OLD_TOOLS = Recipe(("libyaml-dev",), constraints=("Cython<3",), environment={"A": "1"}, period_tools=True)


@pytest.fixture
def slave(idle_workshop, farm):
    with running_master(farm) as master, FakeSlave(enrol(farm, "pi", master.address)).connect() as connected:
        yield connected


@pytest.mark.parametrize("fails", [None, Reason.COMPILE_ERROR])
def test_a_release_is_built_once_for_each_recipe(workshop, farm, fails):
    workshop.sdist("lib", fails=fails)
    builds = []
    for recipe in ("", "timeout = 50", "timeout=50 # the same", "versions = '>2'\ntimeout = 50", ""):
        write_recipe(farm, "lib.toml", recipe)
        workshop.run("build", "lib")
        builds.append(len(workshop.built))
    assert builds == [1, 2, 2, 2, 2]


def test_a_forced_wheel_follows_its_recipe_without_the_flag(workshop, farm):
    workshop.sdist("lib")
    workshop.wheel("lib")
    workshop.run("build", "lib", "--force")
    write_recipe(farm, "lib.toml", "timeout = 50")
    assert workshop.run("build", "lib", "--json").states == ["lib 1.0 built"]
    assert len(workshop.built) == 2


def test_a_running_build_with_an_outdated_recipe_starts_over(idle_workshop, farm, slave):
    idle_workshop.sdist("lib")
    idle_workshop.run("add", "lib")
    first = slave.take()
    write_recipe(farm, "lib.toml", "timeout = 50")
    idle_workshop.run("add", "lib")
    assert slave.expect(messages.Superseded).attempt == first.attempt
    assert slave.take().order.recipe.timeout == 50


def test_a_failed_download_is_not_remembered(workshop, monkeypatch):
    monkeypatch.setattr(transitions, "_URGENT_DOWNLOAD_DELAYS", ())
    workshop.sdist("lib", fails=Reason.DOWNLOAD_FAILED)
    assert workshop.run("build", "lib", "--json").states == ["lib 1.0 download-failed"]
    workshop.sdist("lib")
    assert workshop.run("build", "lib", "--json").states == ["lib 1.0 built"]


def start_of(farm, slave, version, learned):
    queue_job(farm, "lib", version)
    assign = slave.take()
    slave.succeed(assign, learned=learned)
    return assign.order.learned


def test_another_release_inherits_only_debian_packages(farm, slave):
    start_of(farm, slave, "1", OLD_TOOLS)
    assert start_of(farm, slave, "2", Recipe()) == Recipe(("libyaml-dev",))
    assert start_of(farm, slave, "3", Recipe()) == Recipe()
    assert start_of(farm, slave, "1", OLD_TOOLS) == OLD_TOOLS


def test_forget_clears_what_was_learned(idle_workshop, farm, slave):
    run = idle_workshop.run
    start_of(farm, slave, "1", OLD_TOOLS)
    assert run("forget", "lib>1").status == run("forget", "lib", "--target", "trixie-armv7l").status == 1
    assert run("forget", "absent").status == 1
    run("forget", "lib", "--dry-run")
    assert "Cython<3" in run("show", "lib").stdout
    assert run("forget", "lib==1.0").stdout == "lib 1 on bookworm-x86_64: learned recipe forgotten\n"
    assert start_of(farm, slave, "1", Recipe()) == Recipe()


def test_a_shipped_recipe_reaches_the_slave_and_is_shown(idle_workshop, farm, slave, tmp_path, monkeypatch):
    (tmp_path / "lib.toml").write_text("environment.MODE = 'shipped'\ntimeout = 50")
    monkeypatch.setattr(recipe_files, "shipped_files", lambda: {"lib": tmp_path / "lib.toml"})
    write_recipe(farm, "lib.toml", "timeout = 60")
    queue_job(farm, "lib")
    assert slave.take().order.recipe == Recipe(environment={"MODE": "shipped"}, timeout=60)
    shown = idle_workshop.run("show", "lib").stdout
    assert 'The shipped recipe for 1.0 on bookworm-x86_64:\n  environment.MODE = "shipped"' in shown


def test_a_running_build_knows_how_long_the_last_one_took(idle_workshop, farm, slave):
    start_of(farm, slave, "1", Recipe())
    with farm.database.begin() as connection:
        began = tables.attempts.c.finished_at - timedelta(seconds=600)
        connection.execute(update(tables.attempts).values(started_at=began))
    job = queue_job(farm, "lib", "2")
    slave.take()
    assert result_of(farm, job).last_build_seconds == 600
    assert "last build took 10" in idle_workshop.run("monitor", "--once").stdout


EARLIER_BUILDS = """
INSERT INTO slaves (name, public_key) VALUES ('pi', '');
INSERT INTO projects (id, name) VALUES (1, 'lib'), (2, 'unbuilt');
INSERT INTO releases (id, project_id, version) VALUES (1, 1, '2'), (2, 1, '1'), (3, 1, '3');
INSERT INTO jobs (id, project_id, release_id, target, state, priority, finished_at)
SELECT id, 1, id, 't', 'built', 0, to_timestamp(id) FROM releases;
INSERT INTO attempts (job_id, slave, instance, outcome, finished_at)
SELECT id, 'pi', '', 'built', finished_at FROM jobs WHERE id < 3;
INSERT INTO lessons SELECT id, 't', :recipe, 900 FROM projects;
"""


def test_an_upgrade_gives_each_learned_recipe_to_the_release_that_was_built_last(new_database):
    engine, config = create_engine(new_database("template0")), Config()
    config.set_main_option("script_location", "wheelfarm_migrations:")
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0003")
        connection.execute(text(EARLIER_BUILDS), {"recipe": json.dumps(to_json(OLD_TOOLS))})
        command.upgrade(config, "head")
        assert learned_recipes(connection, "lib", "t") == {"1": OLD_TOOLS}
        assert recipe_for("1", learned_recipes(connection, "unbuilt", "t")) == Recipe(("libyaml-dev",))
        assert connection.scalars(select(tables.lessons.c.min_memory_mb)).all() == [900, 900]
    engine.dispose()


def test_an_upgrade_turns_the_variables_of_a_learned_recipe_into_options(new_database):
    engine, config = create_engine(new_database("template0")), Config()
    config.set_main_option("script_location", "wheelfarm_migrations:")
    variables = {"CFLAGS": "-w -fcommon", "CPATH": "/a:/b", "WHEELFARM_NATIVE_TOOLS": "0", "OWN": "1"}
    stored = {"constraints": ["Cython<3"], "environment": variables}
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0003")
        connection.execute(text(EARLIER_BUILDS), {"recipe": json.dumps(stored)})
        command.upgrade(config, "0011")
        connection.execute(text("UPDATE attempts SET report = :it"), {"it": json.dumps({"learned": stored})})
        command.upgrade(config, "head")
        options = BuildOptions(c_flags=("-w -fcommon",), include_folders=("/a", "/b"), native_tools=False)
        expected = Recipe(constraints=("Cython<3",), environment={"OWN": "1"}, options=options)
        assert learned_recipes(connection, "lib", "t") == {"1": expected}
        assert (
            from_json(Recipe, connection.scalar(text("SELECT report -> 'learned' FROM attempts"))) == expected
        )
    engine.dispose()
