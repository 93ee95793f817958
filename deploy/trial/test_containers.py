"""The image, the Compose file and the Kubernetes manifests under Podman, with the manual's commands."""

import base64
import json
import re

import pytest

from deploy.trial.machines import CHECKOUT
from deploy.trial.podman import BASE, private_podman
from tests.support.commands import wait_for
from tests.support.manual import commands_in

pytestmark = pytest.mark.timeout(1800)

PAGE = "containers.md"
SLOW_SETUP = "import sys, time, setuptools; time.sleep(40 * ('bdist_wheel' in sys.argv)); setuptools.setup()"
SLOW_PROJECT = "[project]\nname = 'slow'\nversion = '1.0'\n[tool.setuptools]\npy-modules = ['slow']\n"


@pytest.fixture(scope="module")
def podman():
    with private_podman() as podman:
        podman.import_base()
        build = commands_in(PAGE, "Make the image")
        podman.run(build.replace("podman build", f"podman build --network host --build-arg BASE={BASE}"))
        yield podman


@pytest.fixture(autouse=True)
def no_containers_left(podman):
    yield
    print(
        podman.output("podman ps -a; podman ps -aq | xargs -rn1 podman logs -n --tail 30 2>&1", check=False)
    )
    podman.run("podman pod rm -af -t 5; podman rm -af -t 5")


def run_line(command):
    """The manual's line, with another command."""
    return f"{commands_in(PAGE, 'Build a requirements file').partition(' wheelfarm build')[0]} {command}"


def connected_slaves(podman, master):
    status = podman.run(f"podman exec {master} wheelfarm status --json", check=False)
    return json.loads(status.stdout)["slaves"] if status.stdout else []


def test_doctor_names_the_flag_that_a_plain_container_lacks(podman):
    plain = podman.run("podman run --rm localhost/wheelfarm wheelfarm doctor", check=False)
    assert plain.returncode == 1
    assert "--security-opt unmask=ALL" in plain.stdout
    assert "bookworm-armv7l" in podman.output(run_line("wheelfarm doctor"))


def test_one_line_builds_a_requirements_file_and_the_demo_runs(podman):
    project = podman.folder / "project"
    project.mkdir()
    (project / "requirements.txt").write_text("MarkupSafe==2.1.5\n")
    built = podman.output(commands_in(PAGE, "Build a requirements file"), cwd=project)
    assert "MarkupSafe-2.1.5-cp311-cp311-linux_armv7l.whl".lower() in built.lower()
    assert "On armv7l imported" in podman.output(run_line("/opt/wheelfarm/scripts/demo"), cwd=project)


def test_compose_starts_a_master_with_two_slaves(podman):
    podman.run(commands_in(PAGE, "Compose").replace("docker compose", "podman-compose"))
    wait_for(lambda: len(connected_slaves(podman, "deploy_master_1")) == 2, timeout=180, interval=2)
    wait_for(lambda: "ok" in podman.output("curl -fs http://127.0.0.1:8080/healthz", check=False), interval=1)


def is_old(podman):
    """Debian 12's knows no procMount, and mounts a secret without decoding it."""
    return podman.output("podman --version").startswith("podman version 4.3.")


def play(podman, manifest, *options):
    """An alias stands in for the service, and a privileged pod for a missing procMount."""
    text = (CHECKOUT / "deploy/kubernetes" / manifest).read_text()
    if is_old(podman):
        text = text.replace("procMount: Unmasked", "privileged: true")
    # Its own user namespace would need a range of subordinate ids on the host.
    text = text.replace("hostUsers: false", "hostUsers: true")
    for number, option in enumerate(options):
        (podman.folder / manifest).write_text(
            re.sub(r"(?m)^  name: wheelfarm-slave$", rf"\g<0>-{number}", text)
        )
        podman.run(f"podman kube play --network {option} {podman.folder / manifest}")


def test_a_job_outlives_a_pod_that_is_killed_in_the_middle_of_it(podman):
    podman.run("podman network create farm")
    play(podman, "master.yaml", "farm:alias=wheelfarm")
    master = podman.output("podman ps --format '{{.Names}}' --filter name=-master")
    wait_for(lambda: "Serving" in podman.output(f"podman logs {master} 2>&1"), timeout=120, interval=1)
    enrol = re.search(r"sh -c .*?' ", commands_in(PAGE, "Kubernetes"), re.DOTALL)[0]
    config = podman.output(f"podman exec {master} {enrol}")
    if not is_old(podman):
        config = base64.b64encode(config.encode()).decode()
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "wheelfarm-pool"}}
    (podman.folder / "secret.yaml").write_text(json.dumps(secret | {"data": {"pool.toml": config}}))
    podman.run(f"podman secret create wheelfarm-pool {podman.folder}/secret.yaml")
    play(podman, "slaves.yaml", "farm", "farm")
    wait_for(lambda: len(connected_slaves(podman, master)) == 2, timeout=180, interval=2)

    files = {"setup.py": SLOW_SETUP, "pyproject.toml": SLOW_PROJECT, "slow.py": ""}
    (podman.folder / "slow").mkdir()
    for name, text in files.items():
        (podman.folder / "slow" / name).write_text(text)
    podman.run(f"podman cp {podman.folder}/slow {master}:/work/slow")
    wheelfarm = f"podman exec {master} wheelfarm"
    podman.run(f"{wheelfarm} add ./slow --target bookworm-x86_64")
    wait_for(
        lambda: "running: pip" in podman.output(f"{wheelfarm} log slow", check=False), timeout=600, interval=5
    )
    [victim] = [each["name"] for each in connected_slaves(podman, master) if each["jobs"]]
    podman.run(f"podman pod kill {victim.removeprefix('pods/').rpartition('-')[0]}")

    [result] = json.loads(podman.output(f"{wheelfarm} add ./slow --target bookworm-x86_64 --wait --json"))
    assert (result["state"], result["slave"] == victim) == ("built", False)
    assert [each["name"] for each in connected_slaves(podman, master)] == [result["slave"]]
    podman.run(f"{wheelfarm} revoke pods")
    wait_for(lambda: connected_slaves(podman, master) == [], interval=1)
