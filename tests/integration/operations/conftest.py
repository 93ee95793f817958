"""A farm with an export, and real builds on it."""

from dataclasses import replace

import pytest

from tests.support.slaves import FakeSlave, enrol, queue_job, running_master
from wheelfarm_common.model.states import Reason
from wheelfarm_master.index.export import write_export


@pytest.fixture
def environment(environment, tmp_path):
    return environment | {"WHEELFARM_EXPORT_DIR": str(tmp_path / "export")}


@pytest.fixture
def used_farm(farm):
    """Attempt 1 built `good`, and attempt 2 failed on `bad`. No master is running."""
    # A master that starts after the enrolment knows the key at the first try.
    config = enrol(farm, "pi", "127.0.0.1:1")
    with running_master(farm) as master, FakeSlave(replace(config, masters=(str(master.address),))) as slave:
        slave.connect()
        queue_job(farm, "good")
        slave.succeed(slave.take())
        queue_job(farm, "bad")
        slave.fail(slave.take(), Reason.COMPILE_ERROR)
    write_export(farm, farm.settings.export_dir)
    return farm
