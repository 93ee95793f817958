"""The manual's backup and restore commands bring a lost farm back, on either kind of database."""

import os
import shutil
import subprocess

from tests.support.commands import PROGRAMS
from tests.support.manual import commands_in
from tests.support.slaves import FakeSlave, answering_slave, enrol, queue_job, running_master, wait_for_state
from wheelfarm_common.model.states import State
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.farm import open_farm
from wheelfarm_master.operations.checking.farm_check import check_farm
from wheelfarm_master.queue.slaves import master_keys

EXTERNAL, PRIVATE = "With an external PostgreSQL", "With the private cluster"


def follow(section, step, environment, backups, status=0):
    database = environment.get("WHEELFARM_DATABASE_URL", "").replace("+psycopg2", "")
    variables = {"BACKUPS": str(backups), "DATABASE": database, "PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["sh", "-ec", commands_in("backup.md", section, step)],
        env=os.environ | environment | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def build(farm, name):
    with running_master(farm) as master, answering_slave(farm, master):
        wait_for_state(farm, queue_job(farm, name), State.BUILT)


def belongings(farm):
    return master_keys(farm.settings.home), {path.name: path.read_bytes() for path in farm.files}


def assert_restored(environment, saved):
    with open_farm(load_settings(environment)) as farm:
        assert belongings(farm) == saved
        assert list(check_farm(farm)) == []
        assert (farm.settings.export_dir / "simple" / "good" / "index.html").is_file()
        build(farm, "next")


def test_a_running_farm_on_an_external_database_comes_back(used_farm, environment, new_database, tmp_path):
    backups = tmp_path / "my backups"
    follow(EXTERNAL, "Back up", environment, backups)
    with running_master(used_farm) as master, FakeSlave(enrol(used_farm, "pi", master.address)) as slave:
        job = queue_job(used_farm, "unfinished")
        slave.connect().take()
        follow(EXTERNAL, "Back up", environment, backups)
    saved = belongings(used_farm)
    first, second = backups.glob("2*/home/files/*/*")
    assert first.samefile(second)

    shutil.rmtree(used_farm.settings.home)
    shutil.rmtree(used_farm.settings.export_dir)
    environment |= {"WHEELFARM_DATABASE_URL": new_database("template0"), "WHEELFARM_LEASE": "1"}
    follow(EXTERNAL, "Restore", environment, backups)
    assert_restored(environment, saved)
    with (
        open_farm(load_settings(environment)) as farm,
        running_master(farm) as master,
        answering_slave(farm, master),
    ):
        wait_for_state(farm, job, State.BUILT)


def test_a_farm_on_the_private_cluster_comes_back(environment, tmp_path):
    del environment["WHEELFARM_DATABASE_URL"]
    backups = tmp_path / "my backups"
    with open_farm(load_settings(environment)) as farm:
        build(farm, "good")
        saved = belongings(farm)
        assert "failed to get lock" in follow(PRIVATE, "Back up", environment, backups, status=1).stderr
        assert not (backups / "latest").exists()
    follow(PRIVATE, "Back up", environment, backups)

    shutil.rmtree(farm.settings.home)
    environment["WHEELFARM_HOME"] = str(tmp_path / "new home")
    follow(PRIVATE, "Restore", environment, backups)
    assert_restored(environment, saved)
