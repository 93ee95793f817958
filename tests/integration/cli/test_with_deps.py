"""`--with-deps` and `--out`: the whole set that an installer would choose, and a wheelhouse of it."""

import subprocess
import sys

from tests.support.wheels import make_wheel
from wheelfarm_common.model.states import Reason
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_master.operations.building.offers import MAX_BUILDS_PER_PROJECT

pytest_plugins = ["tests.support.workshop"]


def with_deps(workshop, *arguments):
    return workshop.run("build", "--with-deps", "--json", *arguments)


def names_in(folder):
    return sorted(path.name.split("-py3")[0] for path in folder.iterdir())


def test_the_wheelhouse_has_built_and_upstream_wheels_and_one_apt_line(workshop, tmp_path):
    web = workshop.wheel("web", "1.0", "sound; extra == 'loud'", "windows; os_name == 'nt'")
    workshop.sdist("sound", "1.0", "codec", packages=("libasound2",))
    workshop.sdist("codec", "1.0", "six", packages=("libogg0", "libasound2"))
    workshop.wheel("six")
    run = workshop.run("build", "web[loud]", "--with-deps", "--out", tmp_path / "out")
    assert run.status == 0
    assert run.stdout.splitlines()[-1].endswith("bookworm-x86_64: sudo apt install libasound2 libogg0")
    assert names_in(tmp_path / "out") == ["codec-1.0", "six-1.0", "sound-1.0", "web-1.0"]
    assert hash_file(tmp_path / "out" / web.filename) == web.sha256
    pip = [sys.executable, "-m", "pip", "install", "--isolated", "--no-index", "--find-links", "out"]
    subprocess.run([*pip, "--target", "device", "web", "sound"], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("device/*.dist-info"))) == 4

    (tmp_path / "out" / web.filename).write_text("damaged")
    workshop.upstream.requests.clear()
    assert with_deps(workshop, "web[loud]", "--out", tmp_path / "out").status == 0
    assert not [each for each in workshop.upstream.requests if each.path.startswith("/files/")]
    assert hash_file(tmp_path / "out" / web.filename) == web.sha256
    assert workshop.built == ["sound 1.0", "codec 1.0"]


def test_all_that_needs_building_is_queued_in_one_round(idle_workshop):
    workshop = idle_workshop
    workshop.wheel("app", "1.0", "left", "middle")
    workshop.wheel("middle", "1.0", "right")
    workshop.sdist("left")
    workshop.sdist("right")
    run = workshop.run("add", "app", "--with-deps", "--json")
    assert run.states == ["app 1.0 upstream", "left 1.0 queued", "middle 1.0 upstream", "right 1.0 queued"]
    assert run.status == 0 and "add --wait" in run.stderr


def test_backtracking_builds_older_releases_and_reports_only_the_chosen(workshop, tmp_path):
    workshop.sdist("app", "2.0", "lib>=2")
    workshop.sdist("app", "1.0", "lib")
    for version in ("1.0", "1.5", "2.0"):
        workshop.wheel("lib", version)
    (tmp_path / "pins.txt").write_text("lib<2\nunused==1\n")
    run = with_deps(workshop, "app", "-c", tmp_path / "pins.txt", "--out", tmp_path / "out")
    assert (run.status, run.states) == (0, ["app 1.0 built", "lib 1.5 upstream"])
    assert workshop.built == ["app 2.0", "app 1.0"]
    assert names_in(tmp_path / "out") == ["app-1.0", "lib-1.5"]


def test_backtracking_is_bounded_and_names_the_real_cause(workshop):
    for number in range(MAX_BUILDS_PER_PROJECT + 2):
        workshop.sdist("app", f"1.{number}", "absent")
    run = with_deps(workshop, "app")
    assert (run.status, run.states) == (1, ["absent None no-sdist", "app 1.9 built"])
    assert len(workshop.built) == MAX_BUILDS_PER_PROJECT
    assert "absent (from app 1.9)" in run.stderr and "no project named absent" in run.stderr


def test_a_failed_build_is_reported_and_no_older_release_slips_in(workshop):
    workshop.wheel("app", "1.0", "broken", "good")
    workshop.sdist("broken", "2.0", fails=Reason.COMPILE_ERROR)
    workshop.wheel("broken", "1.0")
    workshop.sdist("good")
    run = with_deps(workshop, "app")
    assert (run.status, run.states) == (1, ["app 1.0 upstream", "broken 2.0 compile-error", "good 1.0 built"])


def test_releases_for_another_python_are_passed_over(workshop):
    workshop.wheel("lib", "4.0", requires_python=">=3.99")
    workshop.sdist("lib", "3.0", fails=Reason.UNSUPPORTED_PYTHON)
    workshop.sdist("lib", "2.0")
    for version in ("1.0", "2.0", "3.0", "4.0"):
        workshop.sdist("ancient", version, fails=Reason.UNSUPPORTED_PYTHON)
    assert workshop.run("build", "ancient", "--json").states == ["ancient 4.0 unsupported-python"]
    assert workshop.built == ["ancient 4.0"]
    assert with_deps(workshop, "lib", "ancient").states == ["ancient 4.0 unsupported-python", "lib 2.0 built"]
    assert "ancient 1.0" not in workshop.built


def test_a_wheel_that_was_seen_to_need_an_older_dependency_gets_it(workshop, tmp_path):
    seen = {"warnings": ("It was built for NumPy 1.",), "warning_codes": ("needs-numpy-1",)}
    workshop.sdist("lib", "1.0", "numpy", report=seen)
    workshop.wheel("numpy", "1.26")
    workshop.wheel("numpy", "2.0")
    for _ in range(2):
        assert with_deps(workshop, "lib", "--lock", tmp_path / "lock").states == [
            "lib 1.0 built",
            "numpy 1.26 upstream",
        ]
    run = with_deps(workshop, "lib", "numpy>=2")
    assert run.status == 1 and "numpy<2 (from lib 1.0)" in run.stderr


def test_force_builds_what_is_named_and_reads_the_built_wheel(workshop):
    workshop.wheel("app", "1.0", "stale")
    workshop.sdist("app", "1.0", "lib")
    workshop.wheel("lib")
    assert with_deps(workshop, "app", "--force").states == ["app 1.0 built", "lib 1.0 upstream"]


def test_imported_wheels_and_operators_yanks_count(workshop, tmp_path):
    workshop.run("import", make_wheel(tmp_path, "private", dependencies=["lib"]))
    workshop.wheel("lib", "1.0")
    workshop.wheel("lib", "2.0")
    assert with_deps(workshop, "private").states == ["lib 2.0 upstream", "private 1.0 built"]
    assert workshop.run("build", "private>=1", "--json").states == ["private 1.0 built"]
    workshop.run("yank", "lib==2.0")
    assert with_deps(workshop, "private").states == ["lib 1.0 upstream", "private 1.0 built"]


def test_each_target_gets_its_own_set_and_folder(workshop, tmp_path):
    workshop.sdist("app", "1.0", "gpio; platform_machine == 'armv7l'")
    workshop.wheel("gpio")
    with_deps(
        workshop,
        "app",
        "--target",
        "bookworm-armv7l",
        "--target",
        "trixie-aarch64",
        "--out",
        tmp_path / "out",
    )
    assert names_in(tmp_path / "out" / "bookworm-armv7l") == ["app-1.0", "gpio-1.0"]
    assert names_in(tmp_path / "out" / "trixie-aarch64") == ["app-1.0"]


def test_a_download_with_the_wrong_hash_stays_out_of_the_wheelhouse(workshop, tmp_path):
    workshop.wheel("forged", listed={"digest": "0" * 64})
    workshop.wheel("good")
    run = with_deps(workshop, "forged", "good", "--out", tmp_path / "out")
    assert run.status == 1 and "does not have the hash" in run.stderr
    assert names_in(tmp_path / "out") == ["good-1.0"]


def test_a_missing_metadata_file_and_a_cut_download_are_overcome(workshop):
    app = workshop.wheel("app", "1.0", "lib")
    workshop.wheel("lib")
    workshop.upstream.fail(404, f"/files/{app.filename}.metadata")
    workshop.upstream.fail("half", f"/files/{app.filename}", times=1)
    assert with_deps(workshop, "app").states == ["app 1.0 upstream", "lib 1.0 upstream"]


def test_an_outage_is_not_solved_with_an_older_release(workshop):
    workshop.wheel("app", "2.0", "lib")
    workshop.wheel("app", "1.0")
    workshop.upstream.fail(403, "/simple/lib/")
    run = with_deps(workshop, "app")
    assert (run.status, run.states) == (1, ["app 2.0 upstream", "lib None download-failed"])
    assert "HTTP 403" in run.stderr
