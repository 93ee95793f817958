"""`show` and `log`."""

import pytest
from sqlalchemy import insert, update

from tests.support.commands import running, wait_for, wheelfarm, wheelfarm_json
from tests.support.records import HOSTILE, MISSING_HEADER, Records
from wheelfarm_master.db.tables import attempts, lessons, projects, releases


@pytest.fixture
def records(farm):
    return Records(farm)


def test_show_gives_results_apt_line_diagnosis_and_recipes(environment, farm, records):
    records.build("my-pkg", "1.9")
    records.wheel("my-pkg", "1.9", runtime_packages=["libasound2"])
    records.build("my-pkg", "1.10", diagnosis=MISSING_HEADER)
    learned = {"debian_packages": ["libasound2-dev"]}
    project = records.project("my-pkg")
    records.execute(
        insert(lessons).values(project_id=project, target=records.target, version="1.0", recipe=learned)
    )
    (farm.settings.home / "recipes").mkdir()
    (farm.settings.home / "recipes/my-pkg.toml").write_text('versions = ">=1.10"\nenvironment.FAST = "1"\n')

    newer, older = wheelfarm_json(environment, "show", "My_Pkg", status=1)
    assert (newer["version"], newer["reason"]) == ("1.10", "missing-system-package")
    assert (older["state"], older["wheels"]) == ("built", ["my_pkg-1.9-py3-none-any.whl"])
    assert (newer["recipe"]["environment"], older["recipe"]["environment"]) == ({"FAST": "1"}, {})

    shown = wheelfarm(environment, "show", "my.pkg", status=1).stdout
    assert "sudo apt install libasound2\n" in shown
    assert MISSING_HEADER.evidence[0] in shown
    assert f'recipe for 1.10 on {records.target}:\n  environment.FAST = "1"' in shown
    assert 'debian_packages = ["libasound2-dev"]' in shown
    # Only the wheel's row was made, so it counts as damaged.
    shown = wheelfarm(environment, "show", "my-pkg<1.10", status=1).stdout
    assert "operator's recipe" not in shown and "missing or damaged" in shown


def test_show_warns_of_what_installers_pass_over(environment, records):
    for version in ("1.0", "2.0"):
        records.build("pkg", version)
    records.execute(update(releases).where(releases.c.version == "2.0").values(operator_yank="Hangs"))
    yanked, standing = (each["warnings"] for each in wheelfarm_json(environment, "show", "pkg"))
    assert yanked == ["This release is yanked (Hangs), so it installs only on an exact pin: move to another."]
    assert standing == []
    records.execute(update(projects).values(status="quarantined"))
    assert wheelfarm(environment, "show", "pkg").stdout.count("Warning: Upstream has quarantined") == 2


def test_log_prints_the_newest_attempt_as_plain_text(environment, records):
    records.build("pkg", "1.0", log="an older release\n")
    records.build("pkg", "2.0", target="trixie-armv7l", log="another target\n")
    records.build("pkg", "2.0", MISSING_HEADER, log=HOSTILE.encode() + b"\n\xff http://me:secret@host/ end")
    records.job("pkg", "2.0")
    shown = wheelfarm(environment, "log", "pkg", "--target", records.target).stdout
    assert shown.startswith("<script>")
    assert shown.endswith("\n\ufffd http://host/ end")
    assert wheelfarm(environment, "log", "pkg<2").stdout == "an older release\n"


def test_log_says_why_there_is_none(environment, records):
    records.job("queued")
    records.build("pruned", diagnosis=MISSING_HEADER)
    records.execute(update(attempts).values(log_pruned=True))
    for name, words in (("queued", "Add -f"), ("pruned", "pruned"), ("unknown", "wheelfarm add")):
        assert words in wheelfarm(environment, "log", name, status=1).stderr


def test_following_waits_for_the_job_and_goes_through_its_retries(environment, records):
    job = records.job("pkg")
    with running(environment, "log", "pkg", "-f") as follower:
        wait_for(lambda: "queued" in follower.output())
        first = records.start(job)
        records.log(first, "one\ntwo \x1b[3")
        wait_for(lambda: "one\n" in follower.output())
        records.log(first, "1mred\n")
        records.end(first, "lost")
        second = records.start(job, "pi-2")
        records.log(second, "three\nno newline")
        records.end(second, "failed", MISSING_HEADER)
        assert follower.wait(60) == 1
        shown = follower.output()
    assert "one\ntwo red\n" in shown
    assert "Attempt 2, on pi-2:\nthree\nno newline" in shown
    assert shown.count("one\n") == 1
