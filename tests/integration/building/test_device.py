"""The stand-in for a device, on a release whose pip differs from bookworm's."""

from dataclasses import replace

from tests.support.slots import NATIVE, shared_cache
from tests.support.wheels import make_wheel
from wheelfarm_slave.device import DeviceSetup, run_on_device

TRIXIE = replace(NATIVE, name="newer", suite="trixie", python="3.13.5")


def test_trixies_pip_works_without_the_hosts_certificates_and_its_environment_has_no_setuptools(tmp_path):
    wheel = make_wheel(tmp_path)
    script = f"pip install -q --no-index {wheel.name} && pip list --format freeze | cut -d= -f1 > installed"
    device = DeviceSetup(TRIXIE, folder=tmp_path, offline=True)
    assert run_on_device(device, shared_cache(), ["sh", "-c", script]) == 0
    assert (tmp_path / "installed").read_text().split() == ["pip", "sample"]
