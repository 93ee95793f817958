"""The exit status and the JSON of `build` say no more and no less than what is so."""

import threading

import pytest

from tests.support.slaves import answering_slave, running_master, write_recipe
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import Reason
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_master.cli import progress
from wheelfarm_master.index.stored_wheels import mark
from wheelfarm_master.index.withdrawals import make_private, remove_wheels

pytest_plugins = ["tests.support.workshop"]


def test_the_wheelhouse_waits_for_a_forced_build_of_a_dependency(idle_workshop, farm, tmp_path, monkeypatch):
    workshop = idle_workshop
    workshop.wheel("app", "1.0", "lib")
    workshop.wheel("lib")
    workshop.sdist("lib", "1.0", "only-when-built")
    workshop.wheel("only-when-built")
    workshop.run("add", "lib", "--force")
    is_waiting = threading.Event()
    monkeypatch.setattr(progress.JobLines, "note", lambda *_: is_waiting.set())

    def answer(slave, assign):
        is_waiting.wait(30)
        workshop.answer(slave, assign)

    with running_master(farm) as master, answering_slave(farm, master, answer):
        run = workshop.run("build", "app", "--with-deps", "--out", tmp_path / "out", "--json")
    assert (run.status, run.states) == (
        0,
        ["app 1.0 upstream", "lib 1.0 built", "only-when-built 1.0 upstream"],
    )
    assert len(list((tmp_path / "out").iterdir())) == 3


def test_a_dependency_follows_its_changed_recipe(workshop, farm):
    workshop.wheel("app", "1.0", "lib")
    workshop.sdist("lib")
    workshop.run("build", "app", "--with-deps")
    write_recipe(farm, "lib.toml", "timeout = 50")
    assert workshop.run("build", "app", "--with-deps", "--json").states == [
        "app 1.0 upstream",
        "lib 1.0 built",
    ]
    assert workshop.built == ["lib 1.0", "lib 1.0"]


def test_built_pins_and_their_dependencies_need_no_upstream(workshop, tmp_path):
    workshop.sdist("app", "1.0", "lib>=1")
    workshop.sdist("lib")
    workshop.sdist("unbuilt")
    workshop.run("build", "app", "--with-deps")
    workshop.run("build", "unbuilt", "--dry-run")
    workshop.upstream.fail(403)
    run = workshop.run("build", "app==1.0", "--with-deps", "--json", "--out", tmp_path / "out")
    assert (run.status, run.states) == (0, ["app 1.0 built", "lib 1.0 built"])
    assert "Upstream can't be reached" in run.stderr and len(list((tmp_path / "out").iterdir())) == 2
    run = workshop.run("build", "app", "unbuilt==1.0", "--with-deps", "--json")
    assert (run.status, run.states) == (1, ["app None download-failed", "unbuilt None download-failed"])


def test_a_pin_that_was_resolved_before_needs_no_upstream_for_its_wheels_either(workshop, tmp_path):
    workshop.wheel("app", "1.0", "lib")
    workshop.wheel("lib")
    workshop.run("build", "app", "--with-deps")
    workshop.upstream.fail(403)
    run = workshop.run("build", "app==1.0", "--with-deps", "--json", "--out", tmp_path / "out")
    assert (run.status, run.states) == (0, ["app 1.0 upstream", "lib 1.0 upstream"])
    assert len(list((tmp_path / "out").iterdir())) == 2


def test_a_failed_rebuild_hands_out_no_earlier_wheel(workshop, farm, tmp_path):
    workshop.sdist("lib")
    workshop.run("build", "lib")
    write_recipe(farm, "lib.toml", "timeout = 50")
    workshop.plan("lib", fails=Reason.COMPILE_ERROR)
    run = workshop.run("build", "lib", "--json", "--out", tmp_path / "out")
    assert (run.status, run.results[0]["wheels"], list((tmp_path / "out").iterdir())) == (1, [], [])


@pytest.mark.parametrize("flags", [[], ["--with-deps"]])
def test_a_pin_that_upstream_has_deleted_leads_to_the_kept_wheel(workshop, environment, flags):
    workshop.sdist("lib", "1.0")
    workshop.sdist("lib", "2.0")
    workshop.run("build", "lib==1.0")
    workshop.upstream.delete("lib", "1.0")
    run = workshop.run("build", "lib==1.0", *flags)
    assert (
        run.status == 1 and "has kept lib-1.0-py3-none-any.whl" in run.stdout and "keep_deleted" in run.stdout
    )
    environment["WHEELFARM_KEEP_DELETED"] = "true"
    run = workshop.run("build", "lib==1.0", *flags)
    assert run.status == 0 and "upstream has deleted it" in run.stdout


def test_strict_fails_on_a_warning_alone(idle_workshop, farm):
    def answer(slave, assign):
        count = int(assign.order.project == "partial")
        slave.succeed(assign, warnings=("No WebP.",) * count, warning_codes=("absent-feature",) * count)

    for name in ("whole", "partial"):
        idle_workshop.sdist(name)
    with running_master(farm) as master, answering_slave(farm, master, answer):
        assert idle_workshop.run("add", "whole", "--strict").status == 0
        strict = idle_workshop.run("add", "whole", "partial", "--strict")
    assert strict.status == 1 and "these have one: partial 1.0" in strict.stderr
    lenient = idle_workshop.run("build", "partial", "--json")
    assert (lenient.status, lenient.results[0]["warning_codes"]) == (0, ["absent-feature"])


def test_json_has_a_failed_row_for_each_refused_line(workshop, tmp_path):
    workshop.wheel("app", "1.0", "lib @ https://files.example/lib.zip")
    (tmp_path / "list.txt").write_text("app\nnot a requirement\n")
    run = workshop.run("build", "-r", tmp_path / "list.txt", "--with-deps", "--json")
    assert (run.status, [row["state"] for row in run.results]) == (1, ["upstream", "failed", "failed"])
    line, dependency = (row["diagnosis"]["summary"] for row in run.results[1:])
    assert "list.txt:2" in line and "files.example" in dependency
    assert all(row.keys() == run.results[0].keys() for row in run.results)


def test_a_long_list_shows_progress(idle_workshop, monkeypatch):
    monkeypatch.setattr(progress, "_FIRST_LOOKUP_LINE_SECONDS", 0)
    run = idle_workshop.run("add", *(f"absent{number}" for number in range(12)))
    assert " of 12 projects." in run.stderr


def test_a_damaged_wheel_is_built_again(workshop, farm):
    workshop.sdist("lib")
    workshop.run("build", "lib")
    [stored] = (path for path in (farm.settings.home / "files").rglob("*") if path.is_file())
    whole = stored.read_bytes()
    stored.unlink()
    assert workshop.run("build", "lib", "--json").results[0]["warnings"] == []
    assert (len(workshop.built), stored.read_bytes()) == (2, whole)


@pytest.mark.parametrize("event", ["removed", "damaged", "private", "private-upstream"])
def test_a_wheel_that_is_withdrawn_during_the_wait_is_not_handed_out(
    workshop, farm, tmp_path, monkeypatch, event
):
    workshop.sdist("slow")
    (workshop.wheel if event == "private-upstream" else workshop.sdist)("lib")
    workshop.run("build", "lib")
    wait = progress.Waiter.wait

    def withdraw_after_the_wait(waiter, results):
        ended = wait(waiter, results)
        if any(result.name == "lib" for result in results):
            with farm.database.begin() as connection:
                if event == "removed":
                    remove_wheels(connection, Spec.parse("lib"), ())
                elif event == "damaged":
                    mark(connection, [hash_file(next((tmp_path / "built").rglob("lib-*")))], damaged=True)
                else:
                    make_private(connection, "lib")
        return ended

    monkeypatch.setattr(progress.Waiter, "wait", withdraw_after_the_wait)
    run = workshop.run("build", "lib", "slow", "--out", tmp_path / "out", "--lock", tmp_path / "lock")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["slow-1.0-py3-none-any.whl"]
    assert run.status == 1 and "withdrawn" in run.stdout and not (tmp_path / "lock").exists()
