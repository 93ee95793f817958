"""`wheelfarm check` finds each kind of damage, mends what it can, and raises no false alarm."""

import shutil
import threading

import pytest
from sqlalchemy import text

from tests.support.commands import wheelfarm, wheelfarm_json
from tests.support.records import Records
from tests.support.slaves import FakeSlave, answering_slave, enrol, queue_job, running_master, wait_for_state
from tests.support.wheels import make_wheel
from wheelfarm_common.model.addresses import Address
from wheelfarm_common.model.states import State
from wheelfarm_master.operations.checking import export_check
from wheelfarm_master.operations.checking.farm_check import check_farm
from wheelfarm_master.runtime.live_export import keep_export_current
from wheelfarm_master.runtime.master import Master


def kinds(farm, **options):
    return [finding.problem.kind for finding in check_farm(farm, **options)]


def run(farm, statement):
    return Records(farm).execute(text(statement))


def stored_wheel(farm):
    (path,) = farm.files
    return path


def flip_a_byte(path):
    with path.open("r+b") as file:
        first = file.read(1)
        file.seek(0)
        file.write(bytes([first[0] ^ 1]))


def replace_with_junk(path):
    path.unlink()
    path.write_bytes(b"junk")


DAMAGE = {
    "missing-wheel": lambda farm: stored_wheel(farm).unlink(),
    "damaged-wheel": lambda farm: replace_with_junk(stored_wheel(farm)),
    "missing-log": lambda farm: farm.logs.path(2).unlink(),
    "damaged-log": lambda farm: farm.logs.path(1).write_bytes(b"b"),
    "logs-ahead": lambda farm: farm.logs.write(1500, 0, b"from after the backup"),
    "job-without-attempt": lambda farm: Records(farm).job("stuck", state="building"),
    "attempt-without-job": lambda farm: run(
        farm, "INSERT INTO attempts (job_id, slave, instance) VALUES (1, 'pi', 'one')"
    ),
    "job-without-wheel": lambda farm: Records(farm).job("empty", state="built"),
    "wrong-counts": lambda farm: run(farm, "DELETE FROM job_counts"),
    "export-differs": lambda farm: shutil.rmtree(farm.settings.export_dir),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_found_and_only_repair_mends_it(used_farm, kind):
    assert kinds(used_farm) == []
    DAMAGE[kind](used_farm)
    assert kinds(used_farm)[0] == kind
    findings = list(check_farm(used_farm, repair=True))
    assert {(finding.problem.kind, finding.repaired) for finding in findings} == {(kind, True)}
    assert kinds(used_farm) == []
    assert run(used_farm, "SELECT count(*) FROM actions WHERE command = 'check --repair'") == len(findings)


def test_the_command_exits_with_1_until_the_farm_is_clean(used_farm, environment):
    stored_wheel(used_farm).unlink()
    found = wheelfarm_json(environment, "check", status=1)
    assert not found["clean"]
    assert [(each["kind"], each["repairable"], each["repaired"]) for each in found["problems"]] == [
        ("missing-wheel", True, False)
    ]
    assert "Found 1 problem, and repaired 1." in wheelfarm(environment, "check", "--repair").stdout
    assert wheelfarm(environment, "check").stdout == "The farm is clean.\n"


@pytest.mark.parametrize("has_same_bytes", [True, False])
def test_a_wheel_without_a_good_copy_is_rebuilt(used_farm, tmp_path, has_same_bytes):
    flip_a_byte(next(used_farm.settings.export_dir.glob("files/*/*.whl")))
    flip_a_byte(stored_wheel(used_farm))
    damaged, *others = check_farm(used_farm, repair=True)
    assert (damaged.repaired, {each.problem.kind for each in others}) == (False, {"export-differs"})
    assert "A rebuild is queued" in damaged.problem.remedy
    assert not list(used_farm.settings.export_dir.glob("files/*/*"))
    wheels = [] if has_same_bytes else [make_wheel(tmp_path, "good", "1.0", summary="Changed")]
    with running_master(used_farm) as master, FakeSlave(enrol(used_farm, "pi", master.address)) as slave:
        slave.succeed(slave.connect().take(), *wheels)
    assert ("damaged-wheel" in kinds(used_farm, repair=True)) != has_same_bytes
    assert kinds(used_farm) == []
    assert len(list(used_farm.settings.export_dir.glob("files/*/*.whl"))) == 1


def test_a_lost_wheel_with_a_build_tag_is_restored_by_an_identical_rebuild(used_farm, tmp_path):
    first = stored_wheel(used_farm)
    changed = make_wheel(tmp_path, "good", "1.0", summary="Changed")
    with running_master(used_farm) as master, FakeSlave(enrol(used_farm, "pi", master.address)) as slave:
        queue_job(used_farm, "good")
        slave.succeed(slave.connect().take(), changed)
        (tagged,) = set(used_farm.files) - {first}
        published = tagged.read_bytes()
        tagged.unlink()
        assert kinds(used_farm)[0] == "missing-wheel"
        queue_job(used_farm, "good")
        slave.succeed(slave.take(), changed)
    assert tagged.read_bytes() == published


def test_a_repair_that_fails_is_reported_and_harms_nothing(used_farm):
    export = used_farm.settings.export_dir
    shutil.rmtree(export)
    (export / "files").mkdir(parents=True)
    (export / "files" / "letter.txt").write_text("not the farm's")
    findings = list(check_farm(used_farm, repair=True))
    assert len(findings) > 1
    assert all(
        not each.repaired and "not from a wheelfarm export" in each.problem.remedy for each in findings
    )
    assert (export / "files" / "letter.txt").exists()


def test_a_log_with_a_doubled_line_is_damaged(used_farm):
    Records(used_farm).log(1, "built\n")
    assert kinds(used_farm) == ["damaged-log"]


def test_a_file_that_no_row_refers_to_is_no_fault(used_farm):
    leftover = used_farm.files.spool / "leftover"
    leftover.write_bytes(b"stored, and never committed")
    used_farm.files.add(leftover, "ab" * 32)
    assert kinds(used_farm) == []


def test_a_page_that_a_running_master_leaves_wrong_is_reported(used_farm, monkeypatch):
    monkeypatch.setattr(export_check, "CATCH_UP_SECONDS", 0.3)
    (used_farm.settings.export_dir / "simple" / "index.html").write_text("defaced")
    with Records(used_farm).master():
        assert kinds(used_farm) == ["export-differs"]


def test_a_busy_farm_raises_no_false_alarm(farm):
    jobs = [queue_job(farm, f"project-{number % 10}", f"1.{number}") for number in range(30)]
    found, done = [], threading.Event()

    def keep_checking():
        while not done.is_set():
            found.append(list(check_farm(farm, repair=True)))

    with Master(farm, Address("127.0.0.1", 0), [keep_export_current]) as master:
        master.settled.wait()
        checker = threading.Thread(target=keep_checking)
        checker.start()
        with answering_slave(farm, master):
            for job in jobs:
                wait_for_state(farm, job, State.BUILT)
        assert checker.is_alive()
        done.set()
        checker.join()
    assert found
    assert not any(found)
