"""A requirement's hashes decide which of upstream's files the farm may use."""

import shutil
from pathlib import Path

import pytest

from tests.support.repositories import pyproject, write_files
from tests.support.wheels import make_wheel
from wheelfarm_common.system.hashing import hash_file

pytest_plugins = ["tests.support.workshop"]

WRONG = "0" * 64


def build(workshop, path, text, *options):
    path.write_text(text)
    return workshop.run("build", "-r", path, "--json", *options)


@pytest.mark.parametrize(("listed", "options"), [("sha256", []), ("sha256", ["--with-deps"]), ("md5", [])])
def test_an_sdist_is_built_only_if_a_line_allows_it(workshop, tmp_path, listed, options):
    workshop.upstream.hash_name = listed
    good, _ = workshop.sdist("good"), workshop.sdist("swapped")
    lines = f"good==1.0 --hash=sha256:{WRONG} --hash=sha256:{good.sha256.upper()}\n"
    lines += f"swapped==1.0 --hash=sha256:{WRONG}"
    run = build(workshop, tmp_path / "pins.txt", lines, *options)
    assert (run.status, run.states) == (1, ["good 1.0 built", "swapped 1.0 download-failed"])
    assert "swapped-1.0.tar.gz" in run.stderr and "pins.txt:2" in run.stderr
    assert workshop.built == ["good 1.0"]


def test_a_wheel_that_is_built_already_does_not_hide_a_mismatch(workshop, tmp_path):
    workshop.sdist("lib")
    assert workshop.run("build", "lib", "--lock", tmp_path / "farm.txt").status == 0
    assert workshop.run("build", "-r", tmp_path / "farm.txt").status == 0
    assert build(workshop, tmp_path / "pins.txt", f"lib==1.0 --hash=sha256:{WRONG}").status == 1
    workshop.upstream.fail(403)
    assert workshop.run("build", "-r", tmp_path / "farm.txt").status == 0
    assert workshop.run("build", "-r", tmp_path / "pins.txt").status == 1


@pytest.mark.parametrize("options", [[], ["--with-deps"]])
def test_upstreams_wheel_counts_only_if_it_is_allowed(workshop, tmp_path, options):
    sdist, wheel = workshop.sdist("lib"), workshop.wheel("lib", summary="Added after the lock was made")
    path = tmp_path / "pins.txt"
    assert build(workshop, path, f"lib==1.0 --hash=sha256:{wheel.sha256}", *options).states == [
        "lib 1.0 upstream"
    ]
    assert build(workshop, path, f"lib==1.0 --hash=sha256:{sdist.sha256}", *options).states == [
        "lib 1.0 built"
    ]


def test_a_lock_that_lists_only_another_platforms_wheel_still_builds(workshop, tmp_path):
    workshop.sdist("lib")
    wheel = workshop.wheel("lib", tag="cp311-cp311-win_amd64")
    entry = '[[packages]]\nname = "lib"\nversion = "1.0"\nwheels = [{{ hashes.sha256 = "{}" }}]\n'
    assert build(workshop, tmp_path / "pylock.toml", entry.format(WRONG)).status == 1
    with_sdist = entry.format(wheel.sha256) + f'sdist.hashes.sha256 = "{WRONG}"'
    assert build(workshop, tmp_path / "pylock.toml", with_sdist).status == 1
    run = build(workshop, tmp_path / "pylock.toml", entry.format(wheel.sha256))
    assert run.states == ["lib 1.0 built"] and "lib-1.0.tar.gz is not checked" in run.stderr


def test_a_lock_gets_the_build_that_it_pins_and_not_a_later_one(workshop, tmp_path):
    folder = write_files(tmp_path / "driver", {"pyproject.toml": pyproject("driver")})
    lock, out = tmp_path / "old.lock", tmp_path / "out"
    workshop.plan("driver")
    workshop.run("build", folder, "--lock", lock)
    write_files(folder, {"code.py": "changed"})
    workshop.plan("driver", "1.0", "added-later")
    assert workshop.run("build", folder, "-r", lock, "--json").results[0]["wheels"] == [
        "driver-1.0-1-py3-none-any.whl"
    ]
    run = workshop.run("build", "-r", lock, "--out", out, "--lock", tmp_path / "new.lock")
    assert (run.status, [each.name for each in out.iterdir()]) == (0, ["driver-1.0-py3-none-any.whl"])
    assert (tmp_path / "new.lock").read_text() == lock.read_text()
    assert "driver 1.0 has a newer build" in run.stderr


def test_hashes_hold_for_imported_wheels_and_own_sources_too(workshop, tmp_path):
    wheel = make_wheel(tmp_path, "imported")
    workshop.run("import", wheel)
    write_files(tmp_path / "driver-1.0", {"pyproject.toml": pyproject("driver")})
    sdist = Path(shutil.make_archive(tmp_path / "driver-1.0", "gztar", tmp_path, "driver-1.0"))
    workshop.plan("driver")
    workshop.run("build", sdist)
    lines = "imported==1.0 --hash=sha256:{}\ndriver==1.0 --hash=sha256:{}"
    assert build(workshop, tmp_path / "pins.txt", lines.format(*map(hash_file, (wheel, sdist)))).status == 0
    run = build(workshop, tmp_path / "pins.txt", lines.format(WRONG, WRONG), "--out", tmp_path / "out")
    assert (run.status, run.states) == (1, ["imported 1.0 download-failed", "driver 1.0 download-failed"])
    assert "pins.txt:2" in run.stderr and not any((tmp_path / "out").iterdir())
