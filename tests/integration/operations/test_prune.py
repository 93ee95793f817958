"""`wheelfarm prune` and the retention setting delete what is old and useless, and nothing else."""

import dataclasses
import hashlib
import os
import subprocess
import sys
import threading
import time

import pytest
from sqlalchemy import text

from tests.support.commands import wait_for, wheelfarm
from tests.support.records import Records, store_own_source
from tests.support.threads import in_background
from wheelfarm_common.model.builds import Snapshot
from wheelfarm_common.model.specs import Spec
from wheelfarm_master.index.export import write_export
from wheelfarm_master.index.withdrawals import remove_wheels
from wheelfarm_master.operations.checking.farm_check import check_farm
from wheelfarm_master.operations.pruning import looks_foreign, prune
from wheelfarm_master.runtime.periodic_tasks import run_retention, run_store_scans


def run(farm, statement):
    return Records(farm).execute(text(statement))


def let_days_pass(farm, days):
    run(farm, f"UPDATE attempts SET finished_at = finished_at - interval '{days} days'")
    run(farm, f"UPDATE wheels SET removed_at = removed_at - interval '{days} days'")
    then = time.time() - days * 86400
    for path in farm.settings.home.rglob("*"):
        os.utime(path, (then, then), follow_symlinks=False)


def contents(farm):
    return {path for path in farm.settings.home.rglob("*") if path.is_file()}


def store_without_a_row(farm, sha256="ab" * 32):
    spooled = farm.files.spool / "upload"
    spooled.write_bytes(b"stored, and never committed")
    farm.files.add(spooled, sha256)
    spooled.unlink()
    return farm.files.path(sha256)


def test_the_command_deletes_old_failed_logs_and_leftovers_and_records_it(used_farm, environment):
    stray = store_without_a_row(used_farm)
    (used_farm.files.spool / "import-x").mkdir()
    leftovers = {used_farm.files.spool / "import-x" / "wheel", used_farm.files.spool / "2-abc-9"}
    for path in leftovers:
        path.write_text("half")
    let_days_pass(used_farm, 31)
    before = contents(used_farm)
    summary = "1 log, 1 unreferenced file and 2 spool leftovers: 59 B.\n"

    assert wheelfarm(environment, "prune", "--dry-run").stdout == f"Would delete {summary}"
    assert not prune(used_farm, 32)
    assert contents(used_farm) == before
    assert run(used_farm, "SELECT count(*) FROM attempts WHERE log_pruned") == 0

    assert wheelfarm(environment, "prune").stdout == f"Deleted {summary}"
    assert before - contents(used_farm) == {used_farm.logs.path(2), stray, *leftovers}
    assert run(used_farm, "SELECT array_agg(id) FROM attempts WHERE log_pruned") == [2]
    assert run(used_farm, "SELECT array_agg(subject) FROM actions") == ["older than 30 days"]
    assert list(check_farm(used_farm)) == []


_HOLDS_A_SNAPSHOT = """
import pathlib, sys
from wheelfarm_master.storage.spool import scratch_folder
with scratch_folder(pathlib.Path(sys.argv[1]), "sources") as folder:
    (folder / "snapshot.tar.gz").write_text("12345")
    print(flush=True)
    input()
"""


@pytest.mark.parametrize("by_the_master", [False, True])
def test_a_commands_files_stay_while_it_runs_and_go_once_it_is_killed(farm, by_the_master):
    arguments = [sys.executable, "-c", _HOLDS_A_SNAPSHOT, farm.files.spool]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as command:
        command.stdout.readline()
        for path in farm.files.spool.rglob("*"):
            os.utime(path, (0, 0))
        assert not prune(farm, 0)
        for path in farm.files.spool.rglob("*"):
            os.utime(path)
        command.kill()
    if by_the_master:
        with in_background(run_store_scans, farm):
            wait_for(lambda: not any(farm.files.spool.iterdir()))
    else:
        assert prune(farm, 30).leftovers.bytes == 5
        assert not any(farm.files.spool.iterdir())


def test_a_quarantined_projects_wheel_is_kept(used_farm):
    run(used_farm, "UPDATE projects SET status = 'quarantined'")
    let_days_pass(used_farm, 400)
    assert prune(used_farm, 0).files.count == 0
    assert len(list(used_farm.files)) == 1


def test_a_removed_wheel_goes_once_it_is_old_and_no_target_offers_it(used_farm):
    (stored,) = used_farm.files
    Records(used_farm).wheel("good", sha256=stored.name, target="trixie-armv7l")

    def remove(target):
        with used_farm.database.begin() as connection:
            remove_wheels(connection, Spec.parse("good"), [target])

    remove("bookworm-x86_64")
    let_days_pass(used_farm, 40)
    remove("trixie-armv7l")
    prune(used_farm, 30)
    assert stored.exists()
    let_days_pass(used_farm, 40)
    prune(used_farm, 30)
    assert not stored.exists()


def test_work_in_progress_is_kept_even_with_no_days(used_farm):
    records = Records(used_farm)
    attempt = records.start(records.job("slow"))
    records.log(attempt, "compiling\n")
    upload = used_farm.files.spool / f"{attempt}-abc-9"
    upload.write_text("half")
    let_days_pass(used_farm, 5)
    about_to_be_committed = store_without_a_row(used_farm)
    before = contents(used_farm)
    prune(used_farm, 0)
    assert before - contents(used_farm) == {used_farm.logs.path(2)}
    assert {upload, about_to_be_committed} <= contents(used_farm)


def test_a_file_that_is_reused_at_the_last_moment_is_kept(used_farm, monkeypatch):
    stray = store_without_a_row(used_farm)
    let_days_pass(used_farm, 40)
    find, looks = used_farm.files.find, []

    def reuse_after_the_second_look(sha256):
        blob = find(sha256)
        looks.append(sha256)
        if sha256 == stray.name and looks.count(sha256) == 2:
            os.utime(stray)
        return blob

    monkeypatch.setattr(used_farm.files, "find", reuse_after_the_second_look)
    assert prune(used_farm, 30).files.count == 0
    assert stray.read_bytes() == b"stored, and never committed"


def test_an_own_sources_snapshot_is_kept_and_its_loss_is_reported(used_farm):
    sha256 = hashlib.sha256(b"stored, and never committed").hexdigest()
    stored = store_without_a_row(used_farm, sha256)
    snapshot = Snapshot("./driver", sha256, stored.stat().st_size, fingerprint=sha256)
    with used_farm.database.begin() as connection:
        store_own_source(connection, "driver", snapshot)
    write_export(used_farm, used_farm.settings.export_dir)
    let_days_pass(used_farm, 400)
    assert prune(used_farm, 0).files.count == 0
    assert list(check_farm(used_farm)) == []
    stored.write_bytes(stored.read_bytes().upper())
    assert [finding.problem.kind for finding in check_farm(used_farm)] == ["damaged-source"]


def test_replaced_snapshots_go_however_many_there_are(used_farm):
    for number in range(30):
        (path := used_farm.files.spool / "source").write_text(f"edit {number}")
        sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
        used_farm.files.add(path, sha256)
        snapshot = Snapshot("./driver", sha256, path.stat().st_size, fingerprint=sha256)
        path.unlink()
        with used_farm.database.begin() as connection:
            store_own_source(connection, "driver", snapshot)
    let_days_pass(used_farm, 400)
    pruned = prune(used_farm, 0)
    assert (pruned.files.count, pruned.warning) == (29, None)
    assert used_farm.files.is_intact(sha256)


def test_the_wrong_database_costs_no_wheel(used_farm, environment, new_database):
    let_days_pass(used_farm, 400)
    before = contents(used_farm)
    done = wheelfarm(environment | {"WHEELFARM_DATABASE_URL": new_database()}, "prune", "--days", "0")
    assert "Kept 1 stored file of which the database has no record" in done.stderr
    assert contents(used_farm) == before


@pytest.mark.parametrize(
    ("known", "unknown", "expected"),
    [(0, 0, False), (0, 1, True), (1, 3, False), (5, 900, True), (900, 50, False)],
)
def test_a_store_is_foreign_when_crashes_cannot_explain_it(known, unknown, expected):
    assert looks_foreign(known, unknown) is expected


def test_the_setting_prunes_by_itself(used_farm):
    let_days_pass(used_farm, 8)
    farm = dataclasses.replace(used_farm, settings=dataclasses.replace(used_farm.settings, retention_days=7))
    stopping = threading.Event()
    thread = threading.Thread(target=run_retention, args=(farm, stopping))
    thread.start()
    try:
        wait_for(lambda: run(farm, "SELECT count(*) FROM farm_state WHERE key = 'retention'"))
    finally:
        stopping.set()
        thread.join()
    assert not farm.logs.path(2).exists()
    assert farm.logs.path(1).exists()
