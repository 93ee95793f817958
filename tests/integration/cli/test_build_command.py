"""`wheelfarm build` and `wheelfarm add`: results, exit statuses and progress."""

import contextlib
import os
import pty
import signal
import subprocess

import pytest
from sqlalchemy import text

from tests.support.commands import PROGRAMS, running, wait_for, wheelfarm
from tests.support.records import HOSTILE, Records
from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.states import Reason

pytest_plugins = ["tests.support.workshop"]


def count(farm, table):
    with farm.database.connect() as connection:
        return connection.scalar(text(f"SELECT count(*) FROM {table}"))


def test_a_release_is_built_once_whatever_its_spelling(workshop, tmp_path):
    workshop.sdist("my-lib", "1.0", packages=("libffi8",))
    run = workshop.run("build", "My_Lib", "my.lib==1.0", "--json", "--out", tmp_path / "out")
    [result] = run.results
    expected = {
        "name": "my-lib",
        "version": "1.0",
        "target": "bookworm-x86_64",
        "state": "built",
        "reason": None,
    }
    expected |= {"wheels": ["my_lib-1.0-py3-none-any.whl"], "runtime_packages": ["libffi8"]}
    assert run.status == 0 and result.items() >= expected.items()
    assert [path.name for path in (tmp_path / "out").iterdir()] == result["wheels"]
    assert "my-lib 1.0 bookworm-x86_64: built" in run.stderr
    assert workshop.run("add", "my-lib", "--json").results == [result]
    assert workshop.built == ["my-lib 1.0"]


def test_bad_specs_do_not_stop_the_good_one(workshop, environment):
    workshop.sdist("good")
    workshop.sdist("broken", fails=Reason.COMPILE_ERROR)
    workshop.upstream.fail(403, "/simple/hidden/")
    done = wheelfarm(environment, "build", "a=b", "absent", "good==9", "hidden", "broken", "good", status=2)
    assert [line for line in done.stdout.splitlines() if not line.startswith(" ")] == [
        "absent on bookworm-x86_64: failed (no-sdist)",
        "good on bookworm-x86_64: failed (no-sdist)",
        "good 1.0 on bookworm-x86_64: built",
        "hidden on bookworm-x86_64: failed (download-failed)",
        "broken 1.0 on bookworm-x86_64: failed (compile-error)",
    ]
    assert "| error: it did not build" in done.stdout
    assert "'a=b' is not a requirement" in done.stderr and "HTTP 403" in done.stderr
    assert "\x1b" not in done.stderr


def test_only_releases_that_the_target_can_have_are_suggested(workshop, environment):
    workshop.sdist("lib", "1.0")
    workshop.upstream.add("lib-3.0-cp311-cp311-win_amd64.whl")
    workshop.upstream.add("lib-2.0-cp311-cp311-win_amd64.whl")
    assert (
        "Choose another release, such as 1.0." in wheelfarm(environment, "add", "lib==2.0", status=1).stdout
    )


def test_with_json_a_failure_is_explained_on_standard_error(workshop):
    workshop.sdist("broken", fails=Reason.COMPILE_ERROR)
    run = workshop.run("add", "broken", "--wait", "--json")
    assert (run.status, run.states) == (1, ["broken 1.0 compile-error"])
    assert "error: it did not build" in run.stderr


def test_a_failure_that_no_line_explains_shows_the_end_of_its_log(idle_workshop, farm):
    idle_workshop.sdist("slow")
    log = "".join(f"2026-01-02T03:04:05,678 compiling part {number}\n" for number in range(1000))
    Records(farm).build("slow", diagnosis=Diagnosis(Reason.TIMEOUT, "It ran out of time."), log=log)
    shown = idle_workshop.run("build", "slow").stdout
    assert "| compiling part 999\n" in shown and "part 900" not in shown


def test_an_unbuildable_line_gives_status_1_after_the_rest_is_built(workshop, tmp_path):
    workshop.sdist("good")
    (tmp_path / "list.txt").write_text("hg+https://code.example/a\ngood\n", encoding="utf-16")
    run = workshop.run("build", "-r", tmp_path / "list.txt", "--json")
    assert (run.status, run.states) == (1, ["good 1.0 built", " None no-sdist"])
    assert "list.txt:1: The farm fetches with git" in run.stderr


def test_force_builds_what_upstream_has_a_wheel_of(workshop):
    workshop.sdist("lib")
    workshop.wheel("lib")
    assert workshop.run("build", "lib", "--json").states == ["lib 1.0 upstream"]
    assert workshop.run("build", "lib", "--json", "--force", "--dry-run").states == ["lib 1.0 queued"]
    assert workshop.run("build", "lib", "--json", "--force").states == ["lib 1.0 built"]


@pytest.mark.parametrize("flags", [[], ["--with-deps"]])
def test_a_dry_run_changes_nothing(idle_workshop, farm, tmp_path, flags):
    idle_workshop.sdist("lib")
    run = idle_workshop.run(
        "build", "absent", "lib", "--dry-run", "--json", "--out", tmp_path / "out", *flags
    )
    assert (run.status, run.states) == (1, ["absent None no-sdist", "lib 1.0 queued"])
    assert [count(farm, table) for table in ("projects", "jobs", "actions")] == [0, 0, 0]
    assert not (tmp_path / "out").exists()


def test_a_dry_run_foretells_skips_and_what_would_be_tried_again(idle_workshop):
    names = ("barred", "cancelled")
    for name in names:
        idle_workshop.sdist(name)
    idle_workshop.run("skip", "barred", "--reason", "not here")
    idle_workshop.run("add", "cancelled")
    idle_workshop.run("cancel", "cancelled")
    has_hint, real = (idle_workshop.run("add", *names, "--json", *flag) for flag in (["--dry-run"], []))
    assert has_hint.states == real.states == ["barred 1.0 skipped", "cancelled 1.0 queued"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to build"),
        (["lib", "-r", "absent.txt"], "Can't read"),
        (["lib", "--out", "file/out"], "Can't write"),
    ],
)
def test_a_wrong_call_queues_nothing(idle_workshop, farm, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    idle_workshop.sdist("lib")
    with pytest.raises(UsageError, match=message):
        idle_workshop.run("add", *arguments)
    assert count(farm, "jobs") == 0


def test_add_wait_says_what_is_in_the_way_and_carries_on(idle_workshop, farm, environment):
    idle_workshop.sdist("lib")
    with running(environment, "add", "lib", "--wait") as process:
        wait_for(lambda: "No master is running" in process.output())
        with idle_workshop.running(farm, architectures=("armv7l",)):
            wait_for(lambda: "No slave can take 1 queued job for bookworm-x86_64" in process.output())
        with idle_workshop.running(farm):
            assert process.wait(60) == 0
        assert process.output().count("lib 1.0 bookworm-x86_64: queued") == 1


def test_ctrl_c_does_not_wait_for_a_silent_upstream(idle_workshop, environment):
    idle_workshop.upstream.fail("stall")
    with running(environment, "build", "lib", "--with-deps") as process:
        wait_for(idle_workshop.upstream.page_requests)
        process.send_signal(signal.SIGINT)
        assert process.wait(25) == 130


def test_a_terminal_shows_the_running_log_as_text(idle_workshop, farm, environment):
    idle_workshop.sdist("lib")
    idle_workshop.run("add", "lib")
    records = Records(farm)
    attempt = records.start(records.execute(text("SELECT id FROM jobs")), stage="compiling")
    records.log(attempt, f"2026-01-02T03:04:05,678 gcc {HOSTILE}\n")
    screen, terminal = pty.openpty()
    variables = os.environ | environment | {"TERM": "xterm", "COLUMNS": "200"}
    command = [PROGRAMS / "wheelfarm", "add", "lib", "--wait"]
    with subprocess.Popen(command, env=variables, stderr=terminal, stdout=subprocess.PIPE) as process:
        os.close(terminal)
        shown = b""
        while b"[bold]" not in shown:
            shown += os.read(screen, 4096)
        records.end(attempt, "built")
        with contextlib.suppress(OSError), os.fdopen(screen, "rb", buffering=0) as rest:
            while data := rest.read(4096):
                shown += data
        assert process.stdout.read() == b"lib 1.0 on bookworm-x86_64: built\n"
    assert b"building on pi-1 (compiling)" in shown and b"gcc <script>" in shown
    assert b"\x1b]0;" not in shown and b"03:04:05" not in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l"), "the cursor is back"


def test_a_built_pin_is_reported_while_upstream_is_down(workshop):
    workshop.sdist("good")
    workshop.run("build", "good")
    workshop.upstream.fail(403)
    run = workshop.run("build", "good==1.0", "good", "--json")
    assert run.states == ["good 1.0 built", "good None download-failed"]


def test_only_a_pin_means_a_release_that_the_operator_has_yanked(workshop):
    workshop.sdist("lib", "1.0")
    workshop.sdist("lib", "2.0")
    workshop.run("build", "lib")
    workshop.run("yank", "lib==2.0")
    for flags in ([], ["--with-deps"]):
        assert workshop.run("build", "lib", "--json", *flags).states == ["lib 1.0 built"]
        assert workshop.run("build", "lib==2.0", "--json", *flags).states == ["lib 2.0 built"]


def test_the_longest_builds_start_first(workshop, upstream):
    for name, sdist_bytes, pc_wheel_bytes in (("a", 10, 0), ("b", 900, 0), ("c", 10, 50), ("d", 10, 500)):
        workshop.plan(name)
        upstream.add(f"{name}-1.0.tar.gz", bytes(sdist_bytes))
        if pc_wheel_bytes:
            upstream.add(f"{name}-1.0-cp311-cp311-manylinux2014_aarch64.whl", bytes(pc_wheel_bytes))
    assert workshop.run("build", *"abcd").status == 0
    assert workshop.built == ["d 1.0", "c 1.0", "b 1.0", "a 1.0"]
