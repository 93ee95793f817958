"""The verdict on a whole log, and the command that prints it."""

import gzip
import io
import json
import random
import tracemalloc

import pytest
from click.testing import CliRunner

from wheelfarm_common.diagnosis.logs import diagnose_log
from wheelfarm_common.diagnosis.rulebook import rules
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.states import Reason
from wheelfarm_master.cli.diagnose import diagnose

HEADER = "  a.c:1:10: fatal error: ffi.h: No such file or directory\n"
FAILED = (
    f"Building wheels for collected packages: a\n{HEADER}  error: command 'gcc' failed with exit code 1\n"
)


def verdict(text):
    return diagnose_log(io.StringIO(text))


@pytest.mark.parametrize(
    "stamp",
    [
        "2021-09-10T13:01:37,049 ",
        "2024-01-02T03:04:05.6789012Z ",
        "[12:00:01] ",
        "#8 12.34 ",
        "Jan  2 03:04:05 pi pip[7]: ",
        "2024-01-02T03:04:05+0100 pi setup.sh[7]: ",
        "2025-01-02 03:04:05,678 ! ",
        "2025-01-02 03:04:05,678 - octoprint.plugins.pluginmanager - WARNING - > ",
        "2025-01-02 03:04:05.678 ERROR (SyncWorker_3) [homeassistant.util.package] ",
        "12.34 ",
        "app-1  | ",
        "build\tInstall\t2024-01-02T03:04:05.6789012Z #9 1.234 ",
        "2024-01-02T03:04:05.678901Z 01E ",
        "[main]     ",
        "> ",
    ],
)
def test_timestamps_and_prefixes_change_nothing(stamp):
    for text in (FAILED, FAILED + "Successfully built a\n"):
        assert verdict("".join(stamp + line for line in text.splitlines(keepends=True))) == verdict(text)


def test_no_break_spaces_change_nothing():
    assert verdict(FAILED.replace(" ", "\xa0")) == verdict(FAILED)


def test_a_message_after_a_timestamp_is_not_taken_for_a_prefix():
    assert (
        verdict("2021-09-10T13:01:37,049 fatal error: ffi.h: No such file or directory\n").subject == "ffi.h"
    )


def test_errors_that_a_build_survived_are_no_failure():
    assert verdict(f"{FAILED}Successfully built a\nRemoved build tracker\n") is None


def test_build_requirements_that_installed_are_not_the_builds_success():
    assert verdict(f"{FAILED}  Successfully installed setuptools-80\n").subject == "ffi.h"


def test_one_failure_among_successes_is_still_found():
    assert verdict(f"{FAILED}Successfully built b\nFailed to build a\n").subject == "ffi.h"


@pytest.mark.parametrize("text", ["", "Building wheels for collected packages: a\n", "\0\1\2"])
def test_a_log_with_no_ending_and_no_cause_is_unknown(text):
    assert verdict(text).reason is Reason.UNKNOWN


def test_a_failed_probe_yields_to_a_real_error():
    probe = "/tmp/tmpab_12345/test.c:1:10: fatal error: optional.h: No such file or directory\n"
    assert verdict(probe + "a.c:9:1: error: expected ';'\n").reason is Reason.COMPILE_ERROR


def test_of_a_farms_tries_the_last_counts():
    log = f"wheelfarm: Try 1\n{FAILED}wheelfarm: Try 2\na.c:9:1: error: expected ';'\n"
    assert verdict(log).reason is Reason.COMPILE_ERROR


def test_the_farms_verdict_outranks_pips_success():
    log = "Successfully built a\nwheelfarm: Failed (import-error): It does not load.\n"
    assert (verdict(log).reason, verdict(log).summary) == (Reason.IMPORT_ERROR, "It does not load.")


def test_evidence_holds_no_control_sequence_or_password():
    evidence = verdict(
        "\x1b[31mfatal: https://me:secret@git.example: Could not resolve host\x1b[0m\r"
    ).evidence
    assert evidence == ("fatal: https://git.example: Could not resolve host",)


def test_a_cause_far_above_the_end_is_found_in_constant_memory(tmp_path):
    path = tmp_path / "log"
    path.write_text(HEADER + "x" * 2**23 + "\n" + ("y" * 99 + "\n") * 2**17)
    verdict(FAILED)
    tracemalloc.start()
    try:
        with path.open() as log:
            assert diagnose_log(log).subject == "ffi.h"
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()


def test_any_jumble_of_trigger_words_gets_a_short_printable_diagnosis():
    generator = random.Random(1)
    words = [
        *(trigger for rule in rules() for trigger in rule.triggers),
        "error:",
        "'",
        "\x1b[",
        "İ",
        "a" * 300,
    ]
    for _ in range(300):
        diagnosis = verdict(" ".join(generator.choices(words, k=40)))
        assert diagnosis is None or (diagnosis.summary.isprintable() and len(diagnosis.summary) < 1000)


@pytest.mark.parametrize(
    "content",
    [
        FAILED.encode(),
        FAILED.replace("\n", "\r\n").encode("utf-16"),
        FAILED.encode("utf-8-sig"),
        gzip.compress(FAILED.encode()),
        b"caf\xe9\n" + FAILED.encode(),
    ],
    ids=["plain", "utf-16", "bom", "gzip", "latin-1"],
)
def test_the_command_reads_a_log_however_it_was_saved(tmp_path, content):
    (tmp_path / "log").write_bytes(content)
    result = CliRunner().invoke(diagnose, [str(tmp_path / "log"), "--json"])
    assert (result.exit_code, json.loads(result.stdout)["reason"]) == (0, "missing-system-package")


def test_the_command_shows_reason_evidence_and_advice():
    lines = CliRunner().invoke(diagnose, ["-"], input=FAILED).stdout.splitlines()
    assert lines[:2] == ["missing-system-package: The header ffi.h is missing.", f"  > {HEADER.strip()}"]
    assert "sudo apt install libffi-dev" in lines[2]


def test_a_passed_build_has_a_null_reason():
    result = CliRunner().invoke(diagnose, ["-", "--json"], input="Successfully built a\n")
    assert json.loads(result.stdout)["reason"] is None


@pytest.mark.parametrize("name", ["absent", ".", "cut.gz"])
def test_an_unreadable_file_is_a_usage_error(tmp_path, name):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(FAILED.encode())[:20])
    assert isinstance(CliRunner().invoke(diagnose, [str(tmp_path / name)]).exception, UsageError)
