"""A farm whose slave answers each job with what the test has planned for that release."""

import contextlib
import json
from dataclasses import dataclass

import pytest
from click.testing import CliRunner

from tests.support.slaves import answering_slave, running_master
from tests.support.wheels import make_wheel
from wheelfarm_common.model.builds import BuildReport
from wheelfarm_common.model.states import State
from wheelfarm_common.protocol.tasks import ExamineTask
from wheelfarm_master.cli.main import wheelfarm


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str

    @property
    def results(self):
        return json.loads(self.stdout)

    @property
    def states(self):
        return [
            f"{each['name']} {each['version']} {each['reason'] or each['state']}" for each in self.results
        ]


class Workshop:
    def __init__(self, upstream, environment, folder):
        self.upstream = upstream
        self.built = []
        self.tasks = []
        self._environment = environment
        self._folder = folder
        self._plans = {}

    @property
    def orders(self):
        return [task.order for task in self.tasks]

    def wheel(self, name, version="1.0", *dependencies, listed=None, **fields):
        """A release that upstream has a wheel of. `listed` spoils what its page says."""
        path = make_wheel(self._folder / "upstream", name, version, dependencies=dependencies, **fields)
        return self.upstream.add(path, **listed or {})

    def sdist(self, name, version="1.0", *dependencies, **plan):
        """A release that must be built."""
        self.plan(name, version, *dependencies, **plan)
        return self.upstream.add(f"{name}-{version}.tar.gz")

    def plan(self, name, version="1.0", *dependencies, fails=None, packages=(), report=None, **fields):
        """What a build of the release gives. `report` has further fields of its report."""
        path = make_wheel(self._folder / "built", name, version, dependencies=dependencies, **fields)
        self._plans[name, version] = (path, fails, {"runtime_packages": packages, **(report or {})})

    def answer(self, slave, assign):
        order = assign.order
        self.tasks.append(assign.task)
        if isinstance(assign.task, ExamineTask) and (order.project, order.version) not in self._plans:
            slave.finish(assign.attempt, BuildReport(State.UPSTREAM))
            return
        self.built.append(f"{order.project} {order.version}")
        path, reason, report = self._plans[order.project, order.version]
        if reason:
            slave.fail(assign, reason)
        else:
            slave.succeed(assign, path, **report)

    def run(self, *arguments):
        """A command in this process, which saves starting one."""
        done = CliRunner(env=self._environment).invoke(
            wheelfarm, list(map(str, arguments)), standalone_mode=False, catch_exceptions=False
        )
        return Run(done.return_value, done.stdout, done.stderr)

    @contextlib.contextmanager
    def running(self, farm, **hello):
        with running_master(farm) as master, answering_slave(farm, master, self.answer, **hello):
            yield


@pytest.fixture
def idle_workshop(upstream, farm, environment, tmp_path):
    """With no master."""
    return Workshop(upstream, environment, tmp_path)


@pytest.fixture
def workshop(idle_workshop, farm):
    with idle_workshop.running(farm):
        yield idle_workshop
