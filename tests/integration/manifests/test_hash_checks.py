"""A requirement's hashes decide which of upstream's files the farm may use."""

import pytest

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
