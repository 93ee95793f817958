"""The manual's deployment, on two fresh machines. Each test goes on from where the one before it ended."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from deploy.trial.machines import (
    CACHE,
    CHECKOUT,
    copy_of_checkout,
    debian_image,
    fresh_machine,
    private_network,
)
from tests.support.commands import wait_for
from tests.support.manual import commands_in
from tests.support.wheels import make_wheel

pytestmark = pytest.mark.timeout(1800)

NATIVE = f"bookworm-{os.uname().machine}"
SLAVE = "wheelfarm-slave@pi-1"
PACKAGE = "MarkupSafe==2.1.5"


@pytest.fixture(scope="module")
def machines():
    assert os.geteuid() == 0 and shutil.which("slirp4netns"), (
        "The trial needs root, and Debian's slirp4netns."
    )
    image = debian_image(os.environ.get("DEBIAN_SUITE", "bookworm"))
    with (
        private_network() as network,
        fresh_machine(network, image) as master,
        fresh_machine(network, image) as pi,
    ):
        pi.run("echo 127.0.0.1 farm.example >> /etc/hosts")
        yield master, pi


@pytest.fixture
def master(machines):
    return machines[0]


@pytest.fixture
def pi(machines):
    return machines[1]


def ask(master, query):
    return master.output(f'cd /; runuser -u wheelfarm -- psql -XAtc "{query}"')


def wait_until(master, query):
    wait_for(lambda: ask(master, f"SELECT EXISTS ({query})") == "t", timeout=1200, interval=1)


def build(master, target):
    (result,) = json.loads(master.output(f"wheelfarm build {PACKAGE} --target {target} --json"))
    return result["wheels"]


def test_one_script_installs_a_master_that_listens_only_on_loopback(master):
    master.follow("public-farm.md", "Install")
    assert json.loads(master.output("wheelfarm status --json"))["master_running"]
    master.run("curl -fs http://127.0.0.1:8080/healthz")
    listeners = re.findall(r"(\w{8}):\w{4} 00000000:0000 0A", master.output("cat /proc/net/tcp"))
    assert set(listeners) == {"0100007F"}


def test_a_bad_config_installs_no_slave(pi):
    assert "There is no file" in pi.run("/root/wheelfarm/deploy/install-slave none", check=False).stderr
    done = pi.run("echo 'nmae = 1' > /root/bad; /root/wheelfarm/deploy/install-slave /root/bad", check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "nmae" in done.stderr
    assert pi.output("ls -A /opt/wheelfarm/slave") == ""


def test_one_script_installs_a_slave_without_a_compiler(master, pi):
    master.follow("public-farm.md", "Let slaves in")
    master.follow("adding-a-pi.md", "Enroll it")
    as_on_arm = "roots_from_master = true"
    pi.write("/root/pi-1.toml", master.run(f"cat /tmp/pi-1.toml; echo {as_on_arm}").stdout.encode())
    pi.follow("adding-a-pi.md", "Install")
    wait_until(master, "SELECT FROM slaves WHERE connected")
    assert pi.run("command -v gcc cc", check=False).returncode
    assert pi.run("runuser -u nobody -- cat /etc/wheelfarm/pi-1.toml", check=False).returncode


def test_a_stop_hands_the_job_back_and_leaves_no_process(master, pi):
    master.run(f"wheelfarm add --force {PACKAGE} --target {NATIVE}")
    wait_until(master, "SELECT FROM attempts WHERE stage IS NOT NULL")
    its_processes = r'grep -ls "^Uid:\s$(id -u wheelfarm-slave)\s" /proc/[0-9]*/status'
    assert len(pi.run(its_processes, check=False).stdout.split()) > 1
    pi.run(f"systemctl stop {SLAVE}")
    assert ask(master, "SELECT outcome FROM attempts") == "returned"
    assert ask(master, "SELECT state, retries FROM jobs") == "queued|0"
    assert pi.unit_property(SLAVE, "Result") == "success"
    assert pi.run(its_processes, check=False).stdout == ""
    pi.run(f"systemctl start {SLAVE}")


def test_the_confined_slave_builds_natively_in_roots_from_the_confined_master(master, pi):
    (wheel,) = build(master, NATIVE)
    journal = pi.output(f"journalctl --unit {SLAVE} --output cat")
    assert "from the master" in journal, master.journal()
    assert "making the build root" not in journal, master.journal()
    assert wheel in master.output(f"curl -fs http://127.0.0.1:8080/{NATIVE}/simple/markupsafe/")


def test_an_emulated_build_carries_on_through_an_upgrade_of_the_master(master, pi):
    before = master.output("readlink /opt/wheelfarm/master/current")
    master.run(f"wheelfarm add {PACKAGE} --target bookworm-armv7l")
    wait_until(master, "SELECT FROM attempts WHERE outcome = 'running' AND stage IS NOT NULL")
    attempt = ask(master, "SELECT id FROM attempts WHERE outcome = 'running'")
    # The build is held, so that it can't end before the master restarts. Its slave runs on.
    builds = pi.output(f"cat /proc/{pi.unit_property(SLAVE, 'MainPID')}/task/*/children")
    pi.run(f"kill -STOP {builds}")
    master.follow("public-farm.md", "Upgrade")
    pi.run(f"kill -CONT {builds}")
    assert master.output("readlink /opt/wheelfarm/master/current") != before
    (wheel,) = build(master, "bookworm-armv7l")
    assert wheel.endswith("-cp311-cp311-linux_armv7l.whl")
    assert ask(master, f"SELECT outcome FROM attempts WHERE id >= {attempt}") == "built"


def test_a_failed_upgrade_leaves_the_running_farm_alone(master):
    before = (
        master.output("ls -l /opt/wheelfarm/master"),
        master.unit_property("wheelfarm-master", "MainPID"),
    )
    master.run("cp -r /root/wheelfarm /root/broken; echo '[' >> /root/broken/pyproject.toml")
    assert master.run("/root/broken/deploy/install-master", check=False).returncode == 1
    assert before == (
        master.output("ls -l /opt/wheelfarm/master"),
        master.unit_property("wheelfarm-master", "MainPID"),
    )


def test_the_slaves_script_upgrades_and_keeps_one_older_release(master, pi):
    for _ in range(2):
        pi.follow("adding-a-pi.md", "Upgrade")
    assert len(pi.output("ls -d /opt/wheelfarm/slave/2*").split()) == 2
    current = pi.output("readlink /opt/wheelfarm/slave/current")
    assert current in pi.output(f"cat /proc/{pi.unit_property(SLAVE, 'MainPID')}/cmdline")
    wait_until(master, "SELECT FROM slaves WHERE connected")


def test_every_service_feeds_its_watchdog(master, pi):
    for machine, unit in ((master, "wheelfarm-master"), (master, "wheelfarm-web"), (pi, SLAVE)):

        def last_fed(machine=machine, unit=unit):
            return machine.unit_property(unit, "WatchdogTimestampMonotonic")

        first = last_fed()
        wait_for(lambda first=first, last_fed=last_fed: last_fed() != first, interval=0.5)
        assert machine.unit_property(unit, "NRestarts") == "0"


def test_the_web_process_takes_uploads_and_can_neither_write_elsewhere_nor_read_the_key(master, tmp_path):
    as_web = f"nsenter -t {master.unit_property('wheelfarm-web', 'MainPID')} -m runuser -u wheelfarm --"
    master.run(f"{as_web} cat /var/lib/wheelfarm/wheelfarm.toml; test -s /var/lib/wheelfarm/keys/master.key")
    assert master.run(f"{as_web} cat /var/lib/wheelfarm/keys/master.key", check=False).returncode
    assert master.run(f"{as_web} touch /var/lib/wheelfarm/new", check=False).returncode
    wheel = make_wheel(tmp_path, "uploaded", "1.0")
    master.write(f"/root/{wheel.name}", wheel.read_bytes())
    form = f"-F :action=file_upload -F name=uploaded -F content=@/root/{wheel.name}"
    login = "-u __token__:$(wheelfarm token add ci --upload)"
    assert "published" in master.output(f"curl -sS {login} {form} http://127.0.0.1:8080/{NATIVE}/upload/")


def test_nginx_serves_the_export_and_its_downloads_are_counted(master):
    master.follow("public-farm.md", "Serve it with nginx")
    wait_for(lambda: not master.run("wheelfarm check", check=False).returncode, interval=1)
    wheel = master.output("cd /var/lib/wheelfarm/export; ls files/*/*armv7l.whl")
    assert "markupsafe" in master.output("curl -fs http://127.0.0.1/project/markupsafe/").lower()
    master.run("systemctl stop wheelfarm-web")
    master.run(f"curl -fs http://127.0.0.1/simple/markupsafe/; curl -fso /dev/null http://127.0.0.1/{wheel}")
    wait_until(master, "SELECT FROM downloads")
    assert master.run("runuser -u www-data -- cat /var/lib/wheelfarm/wheelfarm.toml", check=False).returncode


def test_the_manuals_backup_restores_an_installed_master(master):
    def as_the_farm(step):
        variables = "WHEELFARM_HOME=/var/lib/wheelfarm BACKUPS=/backups DATABASE=wheelfarm"
        script = commands_in("backup.md", "With an external PostgreSQL", step)
        master.run(f"cd /; sudo -u wheelfarm {variables} bash -e", stdin=script.encode())

    master.run("apt-get install -qq rsync; install -d -o wheelfarm /backups")
    as_the_farm("Back up")
    master.run("systemctl stop wheelfarm-master wheelfarm-web; rm -r /var/lib/wheelfarm/*")
    master.run("cd /; sudo -u postgres dropdb wheelfarm")
    master.run("cd /; sudo -u postgres createdb -O wheelfarm -T template0 -E UTF8 wheelfarm")
    as_the_farm("Restore")
    assert ask(master, "SELECT count(*) FROM wheels") == "3"


def test_all_comes_back_after_a_reboot(master, pi):
    for machine in (pi, master):
        machine.shut_down()
        machine.boot()
    master.run("systemctl is-active wheelfarm-master wheelfarm-web nginx")
    master.run(f"wheelfarm requeue {PACKAGE} --target {NATIVE} --wait")
    assert master.output("wheelfarm check") == "The farm is clean."


def test_a_standby_needs_no_postgres_of_its_own_and_takes_over(master, pi):
    ask(master, "ALTER ROLE wheelfarm PASSWORD 'trial'")
    # The two machines share their ports, and unlike a real pair they do not share the home.
    pi.run("""
        useradd --system --create-home --home-dir /var/lib/wheelfarm wheelfarm
        cd /var/lib/wheelfarm
        echo 'database_url = "postgresql://wheelfarm@127.0.0.1/wheelfarm"' > wheelfarm.toml
        echo 'listen = "127.0.0.1:5556"' >> wheelfarm.toml
        echo 'http = "127.0.0.1:8081"' >> wheelfarm.toml
        echo '*:*:*:*:trial' > .pgpass
        chown wheelfarm .pgpass
        chmod 600 .pgpass
    """)
    pi.follow("public-farm.md", "Install")
    assert pi.run("ls /usr/lib/postgresql", check=False).returncode
    wait_for(lambda: "Standing by" in pi.output("journalctl -u wheelfarm-master"), interval=0.5)
    master.run("systemctl stop wheelfarm-master")
    wait_for(lambda: "Listening for slaves" in pi.output("journalctl -u wheelfarm-master"), interval=0.5)


def test_the_slaves_environment_is_made_on_armv7_without_a_compiler(tmp_path):
    subprocess.run(["tar", "-xC", tmp_path], input=copy_of_checkout(), check=True)
    packages = re.findall(r"python3-[a-z]+", (CHECKOUT / "deploy" / "install-slave").read_text())
    script = "deploy/make-slave-environment /tmp/slave; uname -m; /tmp/slave/bin/wheelfarm-slave --version"
    device = [Path(sys.executable).with_name("wheelfarm-slave"), "run", "--folder", tmp_path]
    command = [*device, *(f"--apt={package}" for package in packages), "--", "sh", "-ec", script]
    output = subprocess.check_output(command, env=os.environ | {"WHEELFARM_CACHE": str(CACHE)}, text=True)
    assert output.startswith("armv7l\nwheelfarm-slave, version")
