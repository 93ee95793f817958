"""`status`, `monitor`, `history` and `completion`."""

import dataclasses
import os
import pty
import select
import signal
import subprocess
import time

import pytest
from sqlalchemy import insert

from tests.support.commands import PROGRAMS, wait_for, wheelfarm, wheelfarm_json
from tests.support.records import HOSTILE, MISSING_HEADER, Records
from wheelfarm_master.db.tables import actions
from wheelfarm_master.reports.farm_status import farm_status
from wheelfarm_master.reports.status_formats import find_problems


@pytest.fixture
def records(farm):
    return Records(farm)


def problems(farm):
    with farm.database.connect() as connection:
        return {each.kind: each.cause for each in find_problems(farm_status(connection, farm.settings))}


def test_status_counts_newest_jobs_and_lists_what_slaves_build(environment, records):
    records.slave("pi-1", vitals={"load": 1.5, "memory_free_mb": 512, "temperature": 61.2})
    records.slave("gone", revoked=True)
    records.build("again", diagnosis=MISSING_HEADER)
    records.build("again")
    records.build("broken", diagnosis=MISSING_HEADER)
    records.job("later")
    records.start(records.job("busy"), stage=f"compiling{HOSTILE}")
    with records.master():
        status = wheelfarm_json(environment, "status")
        shown = wheelfarm(environment, "status").stdout
    counts = {"queued": 1, "waiting": 0, "building": 1, "built": 1, "failed": 1, "skipped": 0, "upstream": 0}
    assert status["jobs"] == status["targets"][records.target] == counts
    assert status["failures"] == {"missing-system-package": 1}
    assert status["last_hour"] == {"built": 1, "failed": 2}
    assert status["problems"] == []
    [slave] = status["slaves"]
    assert (slave["name"], slave["state"], slave["jobs"][0]["name"]) == ("pi-1", "building", "busy")
    assert all(words in shown for words in ("busy==1.0", "61 °C", "512 MiB", "1 built, 2 failed"))
    assert "\x1b" not in shown


def test_without_a_master_no_slave_counts_as_connected(environment, records):
    records.slave("pi-1")
    records.job("later")
    shown = wheelfarm(environment, "status").stdout
    assert "No master is running" in shown
    assert "0 of 1 connected" in shown
    assert f"No slave can take 1 queued job for {records.target}" in shown


def test_jobs_are_stranded_by_target_or_by_memory(farm, records):
    records.slave("small", memory_mb=1024)
    records.job("fits", min_memory_mb=1024)
    with records.master():
        assert problems(farm) == {}
        records.job("huge", min_memory_mb=4096)
        records.job("other", target="trixie-aarch64")
        found = problems(farm)
        assert "1 queued job for trixie-aarch64" in found["no-slave"]
        assert "1 queued job for bookworm-x86_64: none has 4.0 GiB" in found["no-large-slave"]
        records.slave("large", memory_mb=8192, targets=[records.target, "trixie-aarch64"])
        assert problems(farm) == {}


@pytest.mark.parametrize(
    ("values", "kind", "words"),
    [
        ({"draining": True}, "slave-draining", "pi-1 is draining"),
        ({"set_aside": "it failed 5 builds"}, "slave-set-aside", "it failed 5 builds"),
        ({"vitals": {"paused": "its disk is full"}}, "slave-paused", "its disk is full"),
        ({"vitals": {"paused_targets": {"bookworm-x86_64": "no archive"}}}, "slave-paused", "64: no archive"),
    ],
)
def test_a_slave_that_takes_no_jobs_is_reported_and_strands_them(farm, records, values, kind, words):
    records.slave("pi-1", **values)
    records.job("later")
    with records.master():
        found = problems(farm)
    assert found.keys() == {kind, "no-slave"}
    assert words in found[kind]


def test_a_pause_and_a_failed_or_stale_poll_are_reported(farm, records):
    with records.master():
        records.state("poll", {"finished": time.time(), "error": None, "done": 3, "total": 3})
        assert problems(farm) == {}
        records.state("poll", {"finished": time.time() - 7300, "error": None, "done": 3, "total": 3})
        assert problems(farm) == {"poll-stale": "The last poll ended 2 h ago."}
        records.state("poll", {"finished": time.time(), "error": "https://me:secret@index.example said 503"})
        records.state("paused", "The disk is full.")
        assert problems(farm) == {
            "paused": "The farm is paused: The disk is full.",
            "poll-failed": "The last poll failed: https://index.example said 503.",
        }


def test_monitor_prints_one_plain_screen_in_a_pipe(environment, records):
    records.build("broken", diagnosis=dataclasses.replace(MISSING_HEADER, summary=f"[/]{HOSTILE}"))
    records.start(records.job("busy"))
    shown = wheelfarm(environment, "monitor").stdout
    assert all(words in shown for words in ("busy==1.0", "broken==1.0", "[/]<script>", "Builds/min"))
    assert "\x1b" not in shown


def test_monitor_follows_the_farm_on_a_terminal_and_restores_it(environment, records):
    ours, theirs = pty.openpty()
    variables = os.environ | environment | {"TERM": "xterm", "COLUMNS": "120", "LINES": "30"}
    seen = bytearray()

    def has_shown(words):
        while select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 65536))
        return words in seen

    with subprocess.Popen([PROGRAMS / "wheelfarm", "monitor"], env=variables, stdout=theirs) as process:
        try:
            wait_for(lambda: has_shown(b"recent failures"))
            records.start(records.job("busy"))
            wait_for(lambda: has_shown(b"busy==1.0"))
            process.send_signal(signal.SIGINT)
            wait_for(lambda: has_shown(b"\x1b[?1049l"))
            process.wait(30)
        finally:
            process.kill()
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 0


def test_history_lists_the_last_actions_that_mention_a_word(environment, records):
    for subject in ("cffi==1", "100%", "cffi==2", "cffi==3"):
        records.execute(
            insert(actions).values(operator="ada", command="skip", subject=subject, detail=HOSTILE)
        )
    listed = wheelfarm_json(environment, "history", "CFFI", "--limit", 2)
    assert [action["subject"] for action in listed] == ["cffi==2", "cffi==3"]
    _heading, line = wheelfarm(environment, "history", "%").stdout.splitlines()
    assert "ada" in line
    assert "100%" in line
    assert "\x1b" not in line


def test_bash_completes_commands_and_targets(environment):
    script = """
        eval "$(wheelfarm completion bash)"
        complete_last() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMPREPLY=()
                          _wheelfarm_completion wheelfarm; echo "${COMPREPLY[@]}"; }
        complete_last wheelfarm mon
        complete_last wheelfarm log --target trixie-ar
    """
    variables = os.environ | environment | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    printed = subprocess.check_output(["bash", "-c", script], env=variables, text=True)
    assert printed.split() == ["monitor", "trixie-armv7l"]
