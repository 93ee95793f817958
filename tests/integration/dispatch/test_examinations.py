"""Upstream's and imported wheels that someone asks for are examined, once, by a slave that knows how."""

import pytest

from tests.support.commands import wait_for
from tests.support.slaves import FakeSlave, enrol, running_master, write_recipe
from tests.support.wheels import make_elf, make_wheel
from tests.support.workshop import Workshop
from wheelfarm_common.model.builds import BuildReport
from wheelfarm_common.model.states import Reason, State
from wheelfarm_master.index.page import page_of
from wheelfarm_master.index.reading import read_project

WRAPPER = {"wrapper.py": "import ctypes\nctypes.CDLL('libzbar.so.0')\n"}
COMPILED = {"tag": "cp311-cp311-manylinux_2_31_armv7l", "files": {"fast.so": make_elf()}}


class Examining(Workshop):
    """Its slave finds that an examined wheel needs libzbar0, unless the release has a plan to build."""

    def answer(self, slave, assign):
        if (assign.order.project, assign.order.version) in self._plans:
            return super().answer(slave, assign)
        self.tasks.append(assign.task)
        return slave.finish(assign.attempt, BuildReport(State.UPSTREAM, runtime_packages=("libzbar0",)))


@pytest.fixture
def idle(upstream, farm, environment, tmp_path):
    return Examining(upstream, environment, tmp_path)


@pytest.fixture
def shop(idle, farm):
    with idle.running(farm):
        yield idle


def downloads(shop):
    return [request.path for request in shop.upstream.requests if request.path.endswith(".whl")]


def test_a_plain_wheel_is_read_once_and_needs_no_slave(idle):
    idle.wheel("plain")
    assert [idle.run("build", "plain", "--json").states for _ in range(2)] == [["plain 1.0 upstream"]] * 2
    assert len(downloads(idle)) == 1


def test_what_wrappers_and_their_dependents_need_is_in_the_one_apt_line(shop):
    shop.wheel("wrapper", files=WRAPPER)
    shop.wheel("app", "1.0", "wrapper")
    assert "sudo apt install libzbar0" in shop.run("build", "app", "--with-deps").stdout
    [row] = shop.run("build", "wrapper", "--json").results
    assert (row["state"], row["runtime_packages"], row["warnings"]) == ("upstream", ["libzbar0"], [])
    assert [task.wheel.filename for task in shop.tasks] == ["wrapper-1.0-py3-none-any.whl"]


def test_a_usable_wheel_does_not_wait_for_a_slave_that_the_farm_lacks(idle, farm):
    idle.wheel("wrapper", files=WRAPPER)
    with idle.running(farm, architectures=("aarch64",)):
        run = idle.run("build", "wrapper", "--json")
    assert (run.status, run.states) == (0, ["wrapper 1.0 upstream"])
    assert "No slave for bookworm-x86_64 is connected" in run.results[0]["warnings"][0]


def test_a_changed_recipe_has_even_a_plain_wheel_examined(shop, farm):
    shop.wheel("plain")
    shop.run("build", "plain")
    write_recipe(farm, "plain.toml", 'check = "import plain"')
    shop.run("build", "plain")
    shop.run("build", "plain")
    assert [order.recipe.check for order in shop.orders] == ["import plain"]


def test_a_wheel_that_was_built_instead_is_the_only_one_that_the_target_sees(shop, farm):
    shop.wheel("fast", **COMPILED)
    shop.wheel("fast", tag="cp311-cp311-win_amd64")
    shop.sdist("fast", **COMPILED | {"tag": "cp311-cp311-linux_armv7l"})
    assert shop.run("build", "fast", "--json", "--target", "bookworm-armv7l").states == ["fast 1.0 built"]
    with farm.database.connect() as connection:
        project = read_project(connection, "fast", target=None, merge=True, keep_deleted=False)
    listed = {
        target: [
            file.filename
            for file in page_of(project, farm.settings.target(target)).upstream_files
            if "armv7l" in file.filename
        ]
        for target in ("bookworm-armv7l", "trixie-armv7l")
    }
    assert listed == {"bookworm-armv7l": [], "trixie-armv7l": [f"fast-1.0-{COMPILED['tag']}.whl"]}


def test_a_slave_that_cannot_download_it_does_not_fail_the_wheel(shop):
    shop.wheel("wrapper", files=WRAPPER)
    shop.sdist("wrapper", fails=Reason.DOWNLOAD_FAILED)
    [row] = shop.run("build", "wrapper", "--json").results
    assert (row["state"], "was not examined" in row["warnings"][0]) == ("upstream", True)


def test_force_turns_a_waiting_examination_into_a_build(idle, farm):
    idle.wheel("wrapper", files=WRAPPER)
    idle.sdist("wrapper")
    idle.run("add", "wrapper")
    idle.run("add", "wrapper", "--force")
    with idle.running(farm):
        assert idle.run("build", "wrapper", "--json").states == ["wrapper 1.0 built"]
    assert [task.kind for task in idle.tasks] == ["build"]


def test_a_wheel_that_a_slave_examines_is_not_shown_as_building(idle, farm):
    idle.wheel("wrapper", files=WRAPPER)
    idle.run("add", "wrapper")
    with running_master(farm) as master, FakeSlave(enrol(farm, "pi", master.address)).connect() as slave:
        slave.take()
        shown = idle.run("show", "wrapper").stdout
    assert "examining" in shown and "building" not in shown


def test_a_watched_project_is_not_examined(shop):
    shop.wheel("wrapper", files=WRAPPER)
    shop.run("watch", "wrapper")
    assert shop.run("show", "wrapper", "--json").states == ["wrapper 1.0 upstream"]
    assert (shop.orders, downloads(shop)) == ([], [])


def test_an_imported_wheel_is_examined_when_it_is_asked_for(idle, farm, tmp_path):
    idle.upstream.add("wrapper-1.0.tar.gz")
    idle.run("import", "--private", make_wheel(tmp_path, "wrapper", files=WRAPPER))
    assert idle.run("show", "wrapper", "--json").states == ["wrapper 1.0 built"]
    with idle.running(farm):
        rows = [idle.run("build", "wrapper", "--json").results[0] for _ in range(2)]
    assert rows[0] == rows[1]
    assert (rows[0]["state"], rows[0]["note"], rows[0]["runtime_packages"]) == (
        "built",
        "imported",
        ["libzbar0"],
    )
    [task] = idle.tasks
    assert (task.wheel.imported.filename, task.order.sdist.url) == ("wrapper-1.0-py3-none-any.whl", "")


def test_a_running_farm_examines_an_import_at_once(shop, tmp_path):
    shop.run("import", make_wheel(tmp_path, "wrapper", files=WRAPPER))
    wait_for(lambda: shop.run("show", "wrapper", "--json").results[0]["runtime_packages"] == ["libzbar0"])
