"""A lock's later life: locking again, `--locked`, and reading it on this farm or in a fresh home."""

import contextlib
import tomllib

import pytest
from packaging.pylock import Pylock

from tests.support.repositories import pyproject, write_files
from tests.support.slaves import write_recipe
from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.states import Reason
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.farm import open_farm

pytest_plugins = ["tests.support.workshop"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fresh_home(idle_workshop, upstream, environment, new_database, tmp_path):
    """Opens another farm with the same upstream, whose builds the test plans anew."""

    @contextlib.contextmanager
    def opened(name):
        own = {"WHEELFARM_HOME": str(tmp_path / name), "WHEELFARM_DATABASE_URL": new_database()}
        workshop = type(idle_workshop)(upstream, environment | own, tmp_path / f"{name}-builds")
        with open_farm(load_settings(environment | own)) as farm, workshop.running(farm):
            yield workshop

    return opened


def changes(run):
    words = ("Added", "Removed", "Updated", "Changed")
    return [line for line in run.stderr.splitlines() if line.startswith(words)]


@pytest.mark.parametrize("name", ["app.lock", "pylock.toml"])
def test_pins_stay_until_they_are_told_to_move(workshop, tmp_path, name):
    lock = tmp_path / name
    workshop.sdist("app", "1.0", "lib", packages=("libogg0",))
    workshop.wheel("lib")
    workshop.wheel("tool")
    workshop.wheel("spare")

    def relock(*arguments):
        return workshop.run("build", "--lock", name, *arguments)

    with pytest.raises(FarmError, match="without --locked"):
        relock("app", "--locked")
    assert changes(relock("app", "tool", "spare")) == []
    first = lock.read_bytes()
    workshop.wheel("app", "2.0", "lib>=2")
    for version in ("2.0", "3.0"):
        workshop.wheel("lib", version)
        workshop.wheel("tool", version)
    workshop.wheel("new", "1.0", "lib")
    workshop.wheel("new", "2.0", "lib>=2")
    workshop.wheel("lib", "1.0", tag="py311-none-any")
    assert (relock("app", "tool", "spare", "--locked").status, relock("app", "tool", "spare").status) == (
        0,
        0,
    )

    edited = ["app", "tool>=2", "new"]
    expected = ["Added new 1.0", "Removed spare 1.0", "Updated tool 1.0 -> 3.0"]
    refused = relock(*edited, "--locked", "--out", "out")
    assert (refused.status, changes(refused), list((tmp_path / "out").iterdir())) == (1, expected, [])
    assert changes(relock(*edited, "--dry-run")) == expected
    assert lock.read_bytes() == first
    assert changes(relock(*edited)) == expected

    assert changes(relock(*edited, "-P", "app", "-P", "lib<3")) == [
        "Updated app 1.0 -> 2.0",
        "Updated lib 1.0 -> 2.0",
        "Removed Debian's libogg0 on bookworm-x86_64",
    ]
    assert changes(relock(*edited, "--upgrade")) == ["Updated lib 2.0 -> 3.0", "Updated new 1.0 -> 2.0"]
    assert "nothing here needs" in relock(*edited, "-P", "lbi").stderr
    assert workshop.run("build", "-r", name, "--out", "out").status == 0
    workshop.upstream.requests.clear()
    assert relock(*edited).status == 0 and workshop.upstream.requests == []
    workshop.upstream.fail(403)
    assert relock(*edited, "--locked", "--strict", "--out", "offline").status == 0
    assert len(list((tmp_path / "offline").iterdir())) == 4


def test_a_kept_pin_keeps_its_build_unless_its_recipe_changes(workshop, farm):
    workshop.sdist("lib")
    workshop.run("build", "lib", "--lock", "lock")
    workshop.plan("lib", files={"lib.py": "rebuilt"})
    workshop.run("requeue", "lib", "--wait")
    kept = workshop.run("build", "lib", "--lock", "lock", "--locked")
    assert kept.status == 0 and "add --upgrade-package lib" in kept.stderr
    assert changes(workshop.run("build", "lib", "--lock", "lock", "-P", "lib")) == [
        "Changed the wheel of lib 1.0"
    ]
    write_recipe(farm, "lib.toml", "timeout = 50")
    workshop.plan("lib", files={"lib.py": "with the recipe"})
    assert workshop.run("build", "-r", "lock").status == 0 and len(workshop.built) == 2
    assert workshop.run("build", "lib", "--lock", "lock", "--locked").status == 1


def test_a_pinned_wheel_that_the_store_has_lost_is_built_again(workshop, farm, tmp_path):
    workshop.sdist("lib")
    workshop.run("build", "lib", "--lock", "lock", "--out", "first")
    workshop.wheel("lib", tag="py311-none-any")
    [wheel] = (tmp_path / "first").iterdir()
    farm.files.path(hash_file(wheel)).unlink()
    assert workshop.run("build", "-r", "lock", "--out", "again").status == 0
    assert [hash_file(each) for each in (tmp_path / "again").iterdir()] == [hash_file(wheel)]


def test_pylock_is_valid_and_names_each_targets_own_file(workshop, environment, tmp_path):
    environment["WHEELFARM_PUBLIC_URL"] = "https://farm.example/"
    workshop.sdist("app", "1.0", "web[fast]")
    web = workshop.wheel("web")
    for tag in ("cp311-cp311-manylinux_2_17_x86_64", "cp313-cp313-manylinux_2_17_aarch64"):
        workshop.wheel("binary", tag=tag)
    targets = ["--target=bookworm-x86_64", "--target=trixie-aarch64"]
    assert workshop.run("build", "app", "binary", "--lock", "pylock.toml", *targets).status == 0
    packages = Pylock.from_dict(tomllib.loads((tmp_path / "pylock.toml").read_text())).packages
    assert [(each.name, str(each.marker), len(each.wheels)) for each in packages] == [
        ("app", "None", 1),
        ("binary", 'python_version == "3.11"', 1),
        ("binary", 'python_version == "3.13"', 1),
        ("web", "None", 1),
    ]
    assert packages[0].wheels[0].url.startswith("https://farm.example/files/")
    assert packages[3].wheels[0].url == f"{workshop.upstream.origin}/files/{web.filename}"


def test_a_lock_of_upstreams_pure_wheel_is_accepted_and_names_its_target(workshop, tmp_path):
    workshop.sdist("lib", fails=Reason.COMPILE_ERROR)
    pure = workshop.wheel("lib")
    workshop.wheel("lib", tag="cp313-cp313-manylinux_2_17_x86_64")
    assert workshop.run("build", "lib", "--target", "trixie-aarch64", "--lock", "lock").status == 0
    run = workshop.run("build", "-r", "lock", "--json")
    assert (run.status, run.states, run.results[0]["target"]) == (0, ["lib 1.0 upstream"], "trixie-aarch64")
    workshop.plan("lib", files={"lib.py": "built after all"})
    assert workshop.run("build", "lib", "--target", "trixie-aarch64", "--force").status == 0
    assert workshop.run("build", "-r", "lock", "--out", "out").status == 0
    assert [path.read_bytes() for path in (tmp_path / "out").iterdir()] == [pure.content]


def test_a_fresh_home_builds_the_same_wheels_with_the_same_tools_and_tags(workshop, fresh_home, tmp_path):
    workshop.sdist("plain", report={"build_requirements": ("setuptools==70.0",)})
    workshop.sdist("rebuilt", files={"rebuilt.py": "first"})
    workshop.run("build", "rebuilt")
    workshop.plan("rebuilt")
    workshop.run("requeue", "rebuilt", "--wait")
    workshop.run("build", "plain", "rebuilt", "--lock", "lock", "--out", "first")
    for name, arguments in {
        "read": ["-r", "lock"],
        "ci": ["plain", "rebuilt", "--lock", "lock", "--locked"],
    }.items():
        with fresh_home(f"{name}-home") as fresh:
            fresh.plan("plain")
            fresh.plan("rebuilt")
            for _ in range(2):
                run = fresh.run("build", *arguments, "--out", name)
                assert run.status == 0, run.stderr
            assert {each.project: each.recipe.constraints for each in fresh.orders} == {
                "plain": ("setuptools==70.0",),
                "rebuilt": (),
            }
            assert len(fresh.built) == 2
        for wheel in (tmp_path / "first").iterdir():
            assert (tmp_path / name / wheel.name).read_bytes() == wheel.read_bytes()


def test_a_lock_without_notes_is_built_and_compared_too(workshop, fresh_home, tmp_path):
    workshop.sdist("lib")
    workshop.wheel("lib", summary="Upstream's, so the farm's has a build tag")
    workshop.run("build", "lib", "--force", "--lock", "lock")
    lock = tmp_path / "lock"
    lock.write_text(lock.read_text().partition("    # ")[0])
    assert workshop.run("build", "lib", "--lock", "lock", "--locked").status == 0
    with fresh_home("fresh") as fresh:
        fresh.plan("lib")
        assert fresh.run("build", "lib", "--lock", "lock", "--locked", "--force", "--dry-run").status == 1
        assert fresh.run("build", "-r", "lock", "--json").results[0]["wheels"] == [
            "lib-1.0-1-py3-none-any.whl"
        ]


def test_other_bytes_are_explained_and_the_original_can_still_be_brought(
    workshop, farm, fresh_home, tmp_path
):
    workshop.sdist("lib")
    write_recipe(farm, "lib.toml", "timeout = 50")
    workshop.run("build", "lib", "--lock", "lock", "--out", "first")
    with fresh_home("fresh") as fresh:
        fresh.plan("lib", files={"lib.py": "other bytes"})
        run = fresh.run("build", "-r", "lock", "--out", "out")
        assert (run.status, list((tmp_path / "out").iterdir())) == (1, [])
        assert "built with another recipe" in run.stdout and "wheelfarm import" in run.stdout
        assert "replaced" not in run.stdout
        fresh.run("import", "--public", *(tmp_path / "first").iterdir())
        assert fresh.run("build", "-r", "lock").status == 0


def test_a_fresh_home_takes_no_strangers_project_for_a_private_name(workshop, fresh_home, tmp_path):
    workshop.plan("driver")
    workshop.run(
        "build", write_files(tmp_path / "driver", {"pyproject.toml": pyproject("driver")}), "--lock", "lock"
    )
    with fresh_home("fresh") as fresh:
        fresh.sdist("driver")
        for arguments in (["-r", "lock"], ["driver", "--lock", "lock", "--upgrade"]):
            run = fresh.run("build", *arguments)
            assert (run.status, fresh.built) == (1, []) and "may be a stranger's" in run.stdout


def test_a_failed_strict_writes_no_lock_and_a_yanked_pin_fails_it(workshop, tmp_path):
    workshop.wheel("lib", "1.0")
    workshop.wheel("lib", "2.0")
    workshop.run("build", "lib", "--lock", "lock")
    workshop.upstream.yank("lib", "2.0", "It eats data")
    assert workshop.run("build", "-r", "lock", "--strict").status == 1
    run = workshop.run("build", "lib==2.0", "--strict", "--lock", "new.lock")
    assert run.status == 1 and "yanked (It eats data)" in run.stdout and not (tmp_path / "new.lock").exists()
    kept = workshop.run("build", "lib", "--lock", "lock", "--json")
    assert (kept.status, kept.states, kept.results[0]["warning_codes"]) == (
        0,
        ["lib 2.0 upstream"],
        ["yanked"],
    )


@pytest.mark.parametrize(
    "lock",
    ["constraints.txt", "included.txt", "link", "uv.lock", "a-1.0.zip", "own/needs.txt", "own/code.py"],
)
def test_a_lock_overwrites_no_input(idle_workshop, tmp_path, lock):
    files = {
        "top.txt": "-r included.txt",
        "included.txt": "lib",
        "constraints.txt": "lib<2",
        "uv.lock": "version = 1",
        "a-1.0.zip": "",
        "own/setup.cfg": "[options]\ninstall_requires = file: needs.txt",
        "own/needs.txt": "lib==1.0",
        "own/code.py": "import lib",
    }
    write_files(tmp_path, files)
    (tmp_path / "link").symlink_to("constraints.txt")
    with pytest.raises(UsageError, match="would overwrite"):
        idle_workshop.run(
            "build", "./own", "a-1.0.zip", "-r", "top.txt", "-c", "constraints.txt", "--lock", lock
        )
