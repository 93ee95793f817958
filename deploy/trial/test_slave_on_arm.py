"""The Pi's side: the slave runs on Debian's ARMv7 Python and libraries, and builds for a real master."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import wait_for, wheelfarm
from tests.support.projects import make_sdist
from tests.support.slaves import enrol, running_master
from tests.support.slots import shared_cache
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_slave.main import LIBRARIES
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox import isolation

CHECKOUT = Path(__file__).parents[2]
PI = BUILT_IN_TARGETS["bookworm-armv7l"]


@contextlib.contextmanager
def arm_python(scratch, *arguments):
    """Python from the ARMv7 root, which takes the machine for a Pi.

    The programs that it starts stay the host's, since an emulated process can't make a user namespace.
    """
    with Cache(shared_cache()) as cache:
        roots = Roots(PI, cache)
        # The emulated slave would take minutes to make the build root that other tests share.
        roots.build()
        root = roots.runtime(list(LIBRARIES.values()))
        scratch.mkdir()
        isolation.prepare_scratch(scratch, root.folders)
        overlay = isolation.namespace_command(PI, len(root.folders), changes_mb=64)
        variables = {
            "QEMU_LD_PREFIX": str(scratch / "root"),
            "QEMU_CPU": PI.machine.qemu_cpu,
            "PYTHONPATH": f"{CHECKOUT / 'common'}:{CHECKOUT / 'slave'}",
            "PYTHONNOUSERSITE": "1",
        }
        command = [*overlay, scratch / "root/usr/bin/python3", *arguments]
        with subprocess.Popen(command, cwd=scratch, env=os.environ | variables) as process:
            try:
                yield process
            finally:
                process.kill()


def mapped_files(process):
    return {line.split(maxsplit=5)[-1] for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines()}


@pytest.mark.emulated
def test_the_slave_runs_on_a_pis_own_python_and_builds_a_wheel(upstream, farm, environment, tmp_path):
    upstream.add(make_sdist("in-tree-backend", tmp_path))
    upstream.pass_through("pip")
    with running_master(farm) as master:
        config = tmp_path / "pi.toml"
        config.touch(mode=0o600)
        config.write_text(enrol(farm, "pi", master.address, roots_from_master=False).as_toml())
        with arm_python(tmp_path / "pi", "-m", "wheelfarm_slave", "--config", config) as slave:
            wheelfarm(environment, "add", "in-tree-backend", "--target", PI.name)

            def log():
                assert slave.poll() is None
                with farm.database.connect() as connection:
                    query = "SELECT id FROM attempts WHERE outcome <> 'running'"
                    ended = connection.exec_driver_sql(query).scalar()
                return ended and farm.logs.path(ended)

            print(wait_for(log, timeout=540, interval=0.2).read_text())
            assert any("arm-linux-gnueabihf/libzmq" in path for path in mapped_files(slave))
            slave.terminate()
            assert slave.wait(30) == 0
    wheelfarm(environment, "build", "in-tree-backend", "--target", PI.name, "--out", tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["in_tree_backend-1.0-py3-none-any.whl"]
