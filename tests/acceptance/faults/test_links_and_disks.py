"""Links that drop, stall and crawl, and disks that fill up."""

import os
from pathlib import Path

from sqlalchemy import text

from tests.support.commands import free_port, running, wait_for, wheelfarm, wheelfarm_json
from tests.support.namespaces import namespace
from tests.support.refreshing import request_release
from tests.support.rig import SHORT_LEASE, Rig, find_gate, gated_sdist, open_gate
from tests.support.slaves import wait_for_state
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import State

MEGABYTE = 1_000_000


def test_an_upload_resumes_after_a_drop_and_after_a_stall(rig, network, link):
    rig.shorten_lease()
    link.crawl("8mbit")
    rig.start_master(prefix=network.prefix)
    slave = rig.start_slave(rig.enrol("pi", link.address))
    rig.queue(padding=5 * MEGABYTE)
    sizes = [0]

    def has_reached(size):
        sizes.append(rig.spooled())
        return sizes[-1] > size

    with rig.farm.database.begin() as connection:
        # The wheel stays in the spool, however late this test looks.
        connection.execute(text("LOCK TABLE wheels IN EXCLUSIVE MODE"))
        open_gate(slave)
        wait_for(lambda: has_reached(MEGABYTE), interval=0.01)
        link.drop()
        wait_for(lambda: has_reached(2 * MEGABYTE), interval=0.01)
        link.stall()
        wait_for(lambda: "fallen silent" in slave.output())
        link.recover()
        wait_for(lambda: has_reached(4 * MEGABYTE), interval=0.01)
    assert sizes == sorted(sizes)
    rig.assert_finished_once()


def test_an_upload_that_crawls_for_longer_than_a_lease_keeps_its_lease(rig, network, link):
    rig.shorten_lease()
    link.crawl("400kbit")
    rig.start_master(prefix=network.prefix)
    slave = rig.start_slave(rig.enrol("pi", link.address))
    rig.queue(padding=50_000 * (SHORT_LEASE + 2))
    open_gate(slave)
    rig.assert_finished_once()


def test_a_slave_with_a_full_disk_pauses_says_why_and_blames_no_package(rig):
    disk, work = rig.enter_context(namespace("--mount")), Path(os.environ["WHEELFARM_CACHE"], "work")
    work.mkdir(parents=True, exist_ok=True)
    disk.run("mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", work)
    rig.start_master()
    slave = rig.start_slave(rig.enrol(min_free_mb=1), prefix=disk.prefix)
    rig.queue(padding=20 * MEGABYTE)
    open_gate(slave)
    wait_for(lambda: "paused" in wheelfarm(rig.environment, "status").stdout)
    wait_for(lambda: rig.outcomes()[0] != "running")
    assert rig.outcomes()[0] == "returned"
    disk.run("mount", "--options-mode", "ignore", "-o", "remount,size=500m", work)
    open_gate(slave)
    rig.assert_finished_once(["returned", "built"])


def test_a_target_whose_archive_is_away_holds_up_no_other(tmp_path, tools_upstream, new_database):
    (tmp_path / "home").mkdir()
    away = f'suite = "bookworm"\narchitecture = "x86_64"\nmirror = "{tools_upstream.origin}/no-archive"'
    (tmp_path / "home" / "wheelfarm.toml").write_text(f"[targets.away]\n{away}")
    with Rig(tmp_path, tools_upstream, WHEELFARM_DATABASE_URL=new_database()) as rig:
        rig.queue(target="away")
        rig.job = request_release(rig.farm, Spec.parse("gated"), rig.farm.settings.target()).job_id
        rig.start_master()
        open_gate(rig.start_slave())
        assert wait_for_state(rig.farm, rig.job, State.BUILT, State.FAILED).state is State.BUILT
        assert rig.outcomes()[:2] == ["returned", "built"]
        status = "is paused for away: Cannot use the Debian archive"
        wait_for(lambda: status in " ".join(wheelfarm(rig.environment, "status").stdout.split()))


def test_a_master_with_a_full_disk_pauses_says_why_and_loses_nothing(tmp_path, tools_upstream):
    home, config, address = tmp_path / "home", tmp_path / "pi.toml", f"127.0.0.1:{free_port()}"
    home.mkdir()
    tools_upstream.add(gated_sdist(tmp_path, padding=MEGABYTE))
    environment = {
        "WHEELFARM_HOME": str(home),
        "WHEELFARM_UPSTREAM": tools_upstream.url,
        "WHEELFARM_DEFAULT_TARGET": "bookworm-x86_64",
        "WHEELFARM_MIN_FREE_MB": "8",
    }
    with namespace("--mount") as disk:
        disk.run("mount", "-t", "tmpfs", "-o", "size=100m", "tmpfs", home)

        def command(*arguments):
            return wheelfarm(environment, *arguments, prefix=disk.prefix).stdout

        with running(environment, "master", "--listen", address, prefix=disk.prefix) as master:
            command("enroll", "pi", "--master", address, "--out", config)
            command("add", "gated")
            with running(environment, "--config", config, program="wheelfarm-slave") as slave:
                find_gate(slave)
                disk.run("dd", "if=/dev/zero", f"of={home}/ballast", "bs=1M", "status=none", check=False)
                open_gate(slave)
                wait_for(lambda: "is paused" in master.output() and "1: built" in slave.output())
                assert "make room" in command("status")
                disk.run("rm", home / "ballast")
                (result,) = wheelfarm_json(environment, "add", "gated", "--wait", prefix=disk.prefix)
            assert (result["state"], result["attempt"]) == ("built", 1)
            assert command("log", "gated").count("numbered line") == 400
            command("check")
