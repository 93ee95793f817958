"""A command gets the wheel of its own source, a trial publishes none, and a name's origin is remembered."""

import tarfile
import zipfile
from contextlib import nullcontext

import pytest

from tests.support.repositories import commit, pyproject, write_files
from tests.support.slaves import answering_slave, running_master
from tests.support.slots import NATIVE
from tests.support.wheels import make_wheel
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_master.cli import progress, try_on_device
from wheelfarm_master.manifests.locations import KnownIndexes
from wheelfarm_master.own_sources.metadata import read_declaration
from wheelfarm_master.own_sources.origins import taken_from_elsewhere
from wheelfarm_master.reports.job_lists import recent_builds

pytest_plugins = ["tests.support.workshop"]


def project(folder, *fields, **more):
    return write_files(folder, {"pyproject.toml": pyproject(*fields, **more), "code.py": folder.name})


def code_in(folder):
    [wheel] = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        return archive.read("code.py").decode()


@pytest.fixture
def tried(monkeypatch):
    """The names of the wheels that each trial would install. No device is made."""
    names = []

    def run_trial(trial):
        names.append(sorted(path.name for path in trial.wheels.glob("*.whl")))

    monkeypatch.setattr(try_on_device, "waiting_device", lambda *_: nullcontext(run_trial))
    return names


def test_two_checkouts_of_one_version_each_get_their_own_wheel(idle_workshop, farm, tmp_path, monkeypatch):
    workshop, wait = idle_workshop, progress.Waiter.wait
    first, second = project(tmp_path / "a", "driver"), project(tmp_path / "b", "driver")

    def answer(slave, assign):
        files = {"code.py": assign.order.sdist.filename}
        slave.succeed(assign, make_wheel(tmp_path / str(assign.attempt), "driver", files=files))

    def build_the_other_meanwhile(waiter, results):
        monkeypatch.setattr(progress.Waiter, "wait", wait)
        with running_master(farm) as master, answering_slave(farm, master, answer):
            assert workshop.run("build", second, "--out", tmp_path / "ob").status == 0
            return wait(waiter, results)

    monkeypatch.setattr(progress.Waiter, "wait", build_the_other_meanwhile)
    assert workshop.run("build", first, "--out", tmp_path / "oa", "--lock", tmp_path / "la").status == 0
    assert (code_in(tmp_path / "oa"), code_in(tmp_path / "ob")) == ("the folder a", "the folder b")
    assert hash_file(*(tmp_path / "oa").iterdir()) in (tmp_path / "la").read_text()
    assert workshop.run("build", "-r", tmp_path / "la", "--out", tmp_path / "again").status == 0
    assert code_in(tmp_path / "again") == "the folder a"


def test_a_trial_of_a_fork_changes_nothing_that_a_device_can_see(workshop, farm, tried, tmp_path):
    workshop.sdist("lib")
    before = workshop.run("build", "lib", "--json").results
    workshop.wheel("units", "99.0")
    workshop.plan("lib", "1.0", "units")
    workshop.plan("units")
    project(tmp_path / "units", "units")
    fork = project(
        tmp_path / "fork", "lib", "1.0", "units", more='[tool.uv.sources]\nunits.path = "../units"'
    )
    assert workshop.run("try", fork).status == 0
    assert tried == [["lib-1.0-py3-none-any.whl", "units-1.0-py3-none-any.whl"]]
    assert workshop.run("private").stdout == ""
    with farm.database.connect() as connection:
        assert [job.name for job in recent_builds(connection, 10)] == ["lib"]
    assert workshop.run("build", "lib", "--json").results == before
    assert workshop.run("build", "units", "--json").states == ["units 99.0 upstream"]
    assert workshop.run("build", fork, "--with-deps").status == 0 and len(workshop.built) == 3


def test_a_name_that_is_made_public_and_private_again_keeps_its_source(workshop, tmp_path):
    workshop.plan("lib")
    assert workshop.run("build", project(tmp_path / "ours", "lib")).status == 0
    workshop.sdist("lib")
    for decision in ("public", "private"):
        workshop.run(decision, "lib")
    workshop.run("requeue", "lib==1.0")
    assert workshop.run("build", "lib").status == 0
    assert [order.sdist.filename for order in workshop.orders] == ["the folder ours"] * 2


def test_where_an_own_projects_dependencies_come_from_is_remembered(workshop, tried, tmp_path):
    tables = """
optional-dependencies.more = ["cloned", "indexed", "direct @ https://files.example/direct.zip"]
[tool.uv]
index = [{ name = "team", url = "https://team.example/simple", explicit = true }]
[tool.uv.sources]
units = { path = "../units" }
cloned = { git = "https://code.example/cloned.git" }
indexed = { index = "team" }
"""
    project(tmp_path / "base", "base")
    project(tmp_path / "units", "units", "1.0", "base", more='[tool.uv.sources]\nbase.path = "../base"')
    workshop.plan("app", "1.0", "units", "six", "cloned; extra == 'more'", "indexed; extra == 'more'")
    workshop.plan("units", "1.0", "base")
    workshop.plan("base")
    for name in ("units", "base", "cloned", "indexed", "direct", "six"):
        workshop.wheel(name, "99.0")
    assert (
        workshop.run("build", project(tmp_path / "app", "app", "1.0", "units", "six", more=tables)).status
        == 0
    )
    assert workshop.built == ["app 1.0"]
    before = workshop.run("list").stdout
    assert workshop.run("try", "app").status == 0 and len(tried[0]) == 4
    assert workshop.run("list").stdout == before

    run = workshop.run("build", "app", "--lock", tmp_path / "lock", "--json")
    assert run.states == ["app 1.0 built", "base 1.0 built", "six 99.0 upstream", "units 1.0 built"]
    run = workshop.run("build", "cloned", "indexed", "direct", "--json")
    assert run.states == ["cloned None no-sdist", "indexed None no-sdist", "direct 99.0 upstream"]


@pytest.mark.parametrize(
    "tables",
    [
        # As `uv add units --index team=URL` writes it.
        'dependencies = ["units"]\n[tool.uv]\nsources.units.index = "team"\n'
        'index = [{ name = "team", url = "https://team.example/simple" }]',
        'dynamic = ["dependencies"]\n[dependency-groups]\ndev = ["linter"]\n'
        '[tool.uv.sources]\nunits.path = "../units"\nlinter.path = "../linter"',
    ],
)
def test_a_source_is_remembered_beside_a_searched_index_and_for_computed_dependencies(tmp_path, tables):
    folder = write_files(tmp_path, {"pyproject.toml": f'[project]\nname = "app"\n{tables}'})
    found = taken_from_elsewhere(read_declaration(folder), [NATIVE], KnownIndexes())
    assert [each.entry.name for each in found] == ["units"]


def test_only_the_wheels_in_the_folder_of_out_are_left_out_of_a_source(workshop, farm, tmp_path):
    folder = write_files(project(tmp_path / "driver", "driver"), {"dist/start.py": ""})
    commit(folder, {"dist/old-1.0-py3-none-any.whl": ""})
    workshop.plan("driver")
    assert workshop.run("build", folder, "--out", folder / "dist").status == 0
    with tarfile.open(farm.files.local_file(workshop.orders[0].sdist.snapshot.sha256)) as snapshot:
        assert [name for name in snapshot.getnames() if "dist" in name] == ["source/dist/start.py"]


def test_an_own_build_requirement_goes_with_the_project_that_needs_it(workshop, tried, tmp_path):
    tables = '[build-system]\nrequires = ["tool"]\n[tool.uv.sources]\ntool.path = "../tool"'
    project(tmp_path / "tool", "tool")
    workshop.wheel("tool", "99.0")
    workshop.plan("app")
    workshop.plan("tool")
    assert workshop.run("try", project(tmp_path / "app", "app", more=tables)).status == 0
    assert tried == [["app-1.0-py3-none-any.whl"]]
    assert "tool" in next(order for order in workshop.orders if order.project == "app").own_wheels
