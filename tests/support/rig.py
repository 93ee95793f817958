"""A farm of real processes, building a project that waits for the test halfway."""

import contextlib
import os
import re
import signal
import socket

from sqlalchemy import select

from tests.support.commands import running, wait_for, wheelfarm
from tests.support.processes import command_of, descendants
from tests.support.projects import project_files, write_sdist
from tests.support.refreshing import request_release
from tests.support.slaves import enrol, result_of, wait_for_state
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import State
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.db.tables import attempts
from wheelfarm_master.farm import open_farm

SHORT_LEASE = 10
"""For the tests that wait one out. A loaded machine can keep a healthy slave silent for some seconds."""


def gated_sdist(folder, padding=0):
    """Its wheel has `padding` bytes more, stored without compression."""
    files = project_files("gated") | {"backend.py": project_files("in-tree-backend")["backend.py"]}
    return write_sdist(folder, "gated", "1.0", files | {"gated.py": "", "padding": str(padding)})


def find_gate(process):
    """The process id of the `sleep` at which a build under this process waits."""
    return wait_for(
        lambda: next((pid for pid in descendants(process.pid) if command_of(pid)[-1:] == ["599"]), None), 300
    )


def open_gate(process):
    os.kill(find_gate(process), signal.SIGKILL)


class Rig(contextlib.ExitStack):
    def __init__(self, folder, upstream, **variables):
        super().__init__()
        self.folder, self.upstream = folder, upstream
        self.address = self.reserve_address()
        self.environment = {
            "WHEELFARM_HOME": str(folder / "home"),
            "WHEELFARM_UPSTREAM": upstream.url,
            "WHEELFARM_DEFAULT_TARGET": "bookworm-x86_64",
        } | variables
        self.farm = self.enter_context(open_farm(load_settings(self.environment)))
        self.job = None

    def reserve_address(self):
        """A port that no other test is given, also while the server on it restarts."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{holder.getsockname()[1]}"

    def shorten_lease(self):
        self.environment["WHEELFARM_LEASE"] = str(SHORT_LEASE)

    def start(self, *arguments, until, **options):
        process = self.enter_context(running(self.environment, *arguments, **options))
        wait_for(lambda: until in process.output() or process.poll() is not None)
        assert process.poll() is None, process.output()
        return process

    def start_master(self, address=None, until="Listening", **options):
        return self.start("master", "--listen", address or self.address, until=until, **options)

    def enrol(self, name="pi", *addresses, **fields):
        config = self.folder / f"{name}.toml"
        config.touch(mode=0o600)
        config.write_text(enrol(self.farm, name, *addresses or [self.address], slots=1, **fields).as_toml())
        return config

    def start_slave(self, config=None, until="Connected", **options):
        config = config or self.enrol()
        return self.start("--config", config, program="wheelfarm-slave", until=until, **options)

    def queue(self, padding=0, target=None):
        self.upstream.add(gated_sdist(self.folder, padding))
        self.job = request_release(self.farm, Spec.parse("gated"), self.farm.settings.target(target)).job_id

    def log(self):
        attempt = result_of(self.farm, self.job).attempt
        return self.farm.logs.path(attempt).read_text() if attempt and self.farm.logs.size(attempt) else ""

    def wait_for_half_the_log(self):
        wait_for(lambda: "numbered line 199" in self.log(), 300)

    def spooled(self):
        sizes = []
        for path in self.farm.files.spool.iterdir():
            with contextlib.suppress(FileNotFoundError):
                sizes.append(path.stat().st_size)
        return sum(sizes)

    def outcomes(self):
        with self.farm.database.connect() as connection:
            return connection.scalars(select(attempts.c.outcome).order_by(attempts.c.id)).all()

    def assert_finished_once(self, outcomes=("built",)):
        (wheel,) = wait_for_state(self.farm, self.job, State.BUILT, State.FAILED).wheels
        assert self.outcomes() == list(outcomes)
        assert (wheel.filename, hash_file(self.farm.files.path(wheel.sha256))) == (
            "gated-1.0-py3-none-any.whl",
            wheel.sha256,
        )
        assert list(map(int, re.findall(r"numbered line (\d+)", self.log()))) == list(range(400))
        wheelfarm(self.environment, "check")
