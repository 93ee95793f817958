"""A slave on a whole emulated ARM machine, under each kernel. Each test goes on from the one before it."""

import time
from pathlib import Path

import pytest

from deploy.trial.arm_machine import HOST, KERNELS, arm_machine
from tests.support.commands import free_port, running, wait_for, wheelfarm, wheelfarm_json

pytestmark = pytest.mark.timeout(3600)

SLAVE = "wheelfarm-slave@pi-1"


@pytest.fixture(scope="module", params=KERNELS)
def pi(request):
    # As Raspberry Pi OS boots.
    with arm_machine(KERNELS[request.param], "cgroup_disable=memory") as machine:
        yield machine


@pytest.fixture(scope="module")
def farm(pi, tmp_path_factory):
    """The variables of a master on the host, which has no slave of its own."""
    home, listen = tmp_path_factory.mktemp("farm") / "home", f"127.0.0.1:{free_port()}"
    variables = {"WHEELFARM_HOME": str(home), "WHEELFARM_LISTEN": listen}
    with running(variables, "master") as master:
        wait_for(lambda: "Listening" in master.output())
        yield variables


def build(farm, spec, *flags, status=0):
    """The result. The log's own notes are printed, since their times show where a new slave's time goes."""
    started = time.monotonic()
    (result,) = wheelfarm_json(farm, "add", spec, *flags, "--wait", status=status, timeout=3000)
    notes = [line for line in wheelfarm(farm, "log", spec).stdout.splitlines() if " wheelfarm: " in line]
    print("", *notes, f"{spec} took {time.monotonic() - started:.0f} s", sep="\n")
    return result


def slaves_journal(pi):
    return pi.output(f"journalctl --boot --unit {SLAVE} --output cat")


def test_the_machine_is_like_a_pi(pi):
    assert pi.output("uname -m; getconf LONG_BIT; cat /proc/1/comm").split() == [
        *(pi.kernel.machine, "32", "systemd")
    ]
    assert int(pi.output("grep MemTotal /proc/meminfo").split()[1]) < 2**20


def test_the_manuals_script_installs_a_slave_that_joins_the_master(pi, farm, tmp_path):
    address = farm["WHEELFARM_LISTEN"].replace("127.0.0.1", HOST)
    wheelfarm(farm, "enroll", "pi-1", "--master", address, "--out", tmp_path / "pi-1.toml")
    pi.write("/root/pi-1.toml", (tmp_path / "pi-1.toml").read_bytes())
    installed = pi.follow("adding-a-pi.md", "Install")
    assert "cgroup_enable=memory" in installed.stderr
    wait_for(lambda: any(each["connected"] for each in wheelfarm_json(farm, "status")["slaves"]), interval=2)
    assert "The memory limit is polled\n" in slaves_journal(pi)
    assert "The process limit is enforced by a cgroup" in slaves_journal(pi)
    assert pi.run("command -v gcc qemu-arm-static", check=False).returncode


def test_it_builds_a_pure_package(farm):
    assert build(farm, "sparkflow==0.4.2", "--force")["wheels"] == ["sparkflow-0.4.2-py3-none-any.whl"]


def test_it_builds_a_c_extension(farm):
    result = build(farm, "spidev==3.8", "--force")
    assert (result["wheels"], result["warnings"]) == (["spidev-3.8-cp311-cp311-linux_armv7l.whl"], [])


def test_it_repairs_a_build(farm):
    result = build(farm, "simpleaudio==1.0.4")
    assert result["wheels"] == ["simpleaudio-1.0.4-cp311-cp311-linux_armv7l.whl"]
    assert result["runtime_packages"] == ["libasound2"]
    assert "libasound2-dev" in " ".join(result["repairs"])


def test_a_job_is_finished_after_a_power_cut(pi, farm):
    spec = "crcmod==1.7"
    wheelfarm(farm, "add", spec)
    wait_for(lambda: "running: pip" in wheelfarm(farm, "log", spec, status=None).stdout, 1200, 2)
    pi.cut_power()
    assert "wheelfarm: Built" not in wheelfarm(farm, "log", spec).stdout
    pi.boot()
    assert build(farm, spec)["wheels"] == ["crcmod-1.7-cp311-cp311-linux_armv7l.whl"]
    assert pi.unit_property(SLAVE, "NRestarts") == "0"
    assert wheelfarm(farm, "check").stdout.strip() == "The farm is clean."


def test_with_the_memory_cgroup_on_the_kernel_stops_a_greedy_build(pi, farm):
    assert "The memory limit is enforced by a cgroup" in slaves_journal(pi)
    recipes = Path(farm["WHEELFARM_HOME"], "recipes")
    recipes.mkdir(exist_ok=True)
    (recipes / "docopt.toml").write_text('check = "[bytes([n]) * 2**24 for n in range(128)]"')
    assert build(farm, "docopt==0.6.2", status=1)["reason"] == "out-of-memory"
    assert "Memory cgroup out of memory" in pi.output("journalctl --boot --dmesg")
    assert pi.unit_property(SLAVE, "NRestarts") == "0"
