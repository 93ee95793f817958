"""The README's first command on a fresh Debian 13, as root and as a user."""

import pytest

from deploy.trial.machines import debian_image, fresh_machine, private_network

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def host():
    with private_network() as network, fresh_machine(network, debian_image("trixie")) as machine:
        machine.run("""
            apt-get update -qq; apt-get install -qq make passwd
            useradd --create-home pi
            cp -r /root/wheelfarm /home/pi; chown -R pi: /home/pi
            echo 'pi ALL = NOPASSWD: ALL' > /etc/sudoers.d/pi
        """)
        yield machine


@pytest.mark.parametrize("user", ["pi", "root"])
def test_the_demo_builds_for_arm_and_installs_on_a_device(host, user):
    assert "On armv7l imported" in host.output(f"runuser --login {user} --command 'make -C wheelfarm demo'")
