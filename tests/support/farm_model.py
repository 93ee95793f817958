"""Random overlapping commands on one release, checked against a small model after every step.

Each `build` and `try` runs its real steps in a thread that moves only when it is told to, so a seed fixes the
whole order. The slave is a stand-in, whose wheel says which source and recipe it was given.
"""

import contextlib
import hashlib
import os
import queue
import random
import tarfile
import threading
import zipfile
from collections import Counter
from dataclasses import dataclass, field
from unittest.mock import Mock

from sqlalchemy import text

from tests.support.refreshing import refresh_project
from tests.support.repositories import pyproject, write_files
from tests.support.slaves import enrol, wheel_file, write_recipe
from tests.support.wheels import make_wheel
from wheelfarm_common.model.builds import BuildReport, Diagnosis
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.protocol import messages
from wheelfarm_master.catalogue.private_names import is_private
from wheelfarm_master.dispatch.assignments import Assigner, FreeSlot
from wheelfarm_master.dispatch.intake import Intake, Lose
from wheelfarm_master.index.page import page_of
from wheelfarm_master.index.reading import read_project
from wheelfarm_master.index.stored_wheels import scan_store
from wheelfarm_master.index.withdrawals import make_private, make_public, remove_wheels, set_yank
from wheelfarm_master.operations.building.read import BuildRequest, read_request
from wheelfarm_master.operations.building.steps import run_steps
from wheelfarm_master.operations.importing import Importer
from wheelfarm_master.operations.pruning import prune
from wheelfarm_master.queue import consistency
from wheelfarm_master.queue.claims import Capacity
from wheelfarm_master.queue.decisions import requeue_release
from wheelfarm_master.queue.job_types import Audience
from wheelfarm_master.queue.requests import awaited_results, stop_replaced_jobs

SLAVES = ("pi-1", "pi-2")
STEPS_PER_PROJECT = 60


def mark_of(wheel):
    """The source and the recipe that went into a wheel."""
    with zipfile.ZipFile(wheel) as archive:
        return tuple(archive.read("mark.txt").decode().split("|"))


class KilledError(Exception):
    pass


class Command:
    """A `build` or a `try`, which stops at each look at its jobs."""

    def __init__(self, farm, request, allowed):
        self.request, self.allowed = request, allowed
        self.outcome = self.error = None
        self.may_fail = False
        """Whether something has happened since its start that is a fair reason to fail."""
        self._farm, self._turns, self._stops = farm, queue.Queue(), queue.Queue()
        threading.Thread(target=self._run, daemon=True).start()
        self.has_ended = self._stops.get(timeout=120)

    def go_on(self, *, kill=False):
        self._turns.put(kill)
        self.has_ended = self._stops.get(timeout=120)

    def _run(self):
        try:
            files = read_request(self._farm.settings, self.request)
            self.outcome = run_steps(self._farm, files, self, Mock(), waits=True)
        except BaseException as error:
            self.error = error
        self._stops.put(True)

    def take_turn(self, is_needed):
        pass

    def wait(self, results):
        while not all(result.state.is_final for result in results):
            self._stops.put(False)
            if self._turns.get():
                raise KilledError
            results = awaited_results(self._farm.database, [result.job_id for result in results])
        return results


@dataclass
class Model:
    """What the operator and upstream have done to release 1.0 of one project."""

    name: str
    is_private: bool = False
    recipe: str = ""
    upstream_source: str | None = None
    """None while upstream has deleted the release."""
    own_source: str | None = None
    """That of the last `build` of a folder."""
    is_yanked: bool = False
    failing: set = field(default_factory=set)
    """The sources and recipes whose builds have failed."""
    published: dict = field(default_factory=dict)
    """The hash of each filename that was ever offered."""
    publishable: set = field(default_factory=set)
    """The own sources that `build` or `import` was given."""


class Walk:
    def __init__(self, farm, upstream, folder, seed):
        self.farm, self.upstream, self.folder = farm, upstream, folder
        self.chance, self.target = random.Random(seed), farm.settings.target()
        self.commands, self.attempts, self.history = [], [], []
        self.counts = Counter()
        self.sources = {}
        """The name of each of upstream's sdists, by hash."""
        for name in SLAVES:
            enrol(farm, name, "127.0.0.1:1")

    def run(self, steps):
        for number in range(steps):
            if number % STEPS_PER_PROJECT == 0:
                self.drain()
                self.model, self.history = Model(f"lib{number}"), []
                self.upstream_uploads()
            [step] = self.chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
            self.take(step)
            self.counts[step.__name__] += 1
        self.drain()
        return self.counts

    def take(self, step):
        try:
            self.history.append(step.__name__)
            step(self)
            self.check_index()
        except AssertionError as error:
            raise AssertionError(f"{error}\nafter: {' '.join(self.history)}") from error

    def drain(self):
        """Every command must come to an end."""
        for _ in range(50):
            if not self.commands:
                break
            for step in (Walk.claim, Walk.finish, Walk.look):
                self.take(step)
        assert not self.commands, self.history
        self.attempts.clear()
        self.execute(
            "UPDATE attempts SET outcome = 'cancelled', finished_at = now() WHERE outcome = 'running'"
        )
        self.execute("UPDATE jobs SET state = 'skipped', finished_at = now() WHERE finished_at IS NULL")

    # Commands that wait

    def build_folder(self):
        source = self.chance.choice("abc")
        self.model.publishable.add(source)
        self.model.own_source = source
        self.becomes_private()
        self.start(self.folder_of(source), {(source, self.model.recipe)})

    def try_folder(self):
        source = self.chance.choice("abd")
        with self.nothing_changes():
            self.start(self.folder_of(source), {(source, self.model.recipe)}, is_trial=True)

    def build_name(self):
        model = self.model
        with contextlib.suppress(FarmError):
            refresh_project(self.farm, model.name)
        source = model.own_source if model.is_private else model.upstream_source
        allowed = {(source, model.recipe)}
        # An imported wheel stands for its release, and so does any that the farm can't build again.
        if (top := self.top_mark()) and (source is None or not top[0].startswith("upstream")):
            allowed |= {top} if source is None or not model.is_private or top[0] == "imported" else set()
        self.start(f"{model.name}==1.0", allowed, may_fail=source is None or model.is_yanked)

    def start(self, spec, allowed, *, is_trial=False, may_fail=False):
        out = self.folder / f"out-{self.chance.random()}"
        request = BuildRequest("build", (str(spec),), out=out, is_trial=is_trial)
        self.commands.append(command := Command(self.farm, request, allowed))
        command.may_fail = may_fail
        self.counts["overlapping"] += len(self.commands) > 1
        self.judge(command)

    def look(self):
        if self.commands:
            command = self.chance.choice(self.commands)
            with self.nothing_changes():
                command.go_on()
            self.judge(command)

    def kill_command(self):
        if self.commands:
            self.commands.pop(self.chance.randrange(len(self.commands))).go_on(kill=True)

    def judge(self, command):
        if not command.has_ended:
            return
        self.commands.remove(command)
        if command.error:
            raise command.error
        delivered = set(map(mark_of, command.request.out.glob("*.whl")))
        assert delivered <= command.allowed, f"{command.request.specs} got {delivered}, not {command.allowed}"
        if command.outcome.has_failed:
            assert command.may_fail or command.allowed & self.model.failing, command.outcome.results
        else:
            assert len(delivered) == 1
        self.counts["failed" if command.outcome.has_failed else "delivered"] += 1

    # The operator's other commands

    def edit_recipe(self):
        self.model.recipe = self.chance.choice(["", "x", "y"])
        line = f"environment.MARK = '{self.model.recipe}'" if self.model.recipe else ""
        write_recipe(self.farm, f"{self.model.name}.toml", line)

    def import_wheel(self):
        with self.farm.database.connect() as connection:
            build = connection.scalar(text("SELECT coalesce(max(build_number), 0) + 1 FROM wheels"))
        path = self.wheel("imported", "", build=str(build))
        [result] = Importer(self.farm, private=False).import_all([path], [self.target])
        assert result.outcome == "imported", result
        self.model.publishable.add("imported")
        with self.farm.database.connect() as connection:
            if is_private(connection, self.model.name):
                self.becomes_private()  # As it does when upstream has no such project.

    def private(self):
        self.decide(lambda connection: make_private(connection, self.model.name))
        self.becomes_private()

    def becomes_private(self):
        if not self.model.is_private:
            self.model.is_private = True
            self.excuse(lambda command: "==" in command.request.specs[0])

    def public(self):
        self.decide(lambda connection: make_public(connection, self.model.name))
        self.model.is_private = False
        self.refresh()

    def requeue(self):
        self.decide(lambda connection: requeue_release(connection, self.spec, ()))

    def yank(self):
        self.model.is_yanked = not self.model.is_yanked
        self.decide(lambda connection: set_yank(connection, self.spec, "" if self.model.is_yanked else None))

    def remove(self):
        self.decide(lambda connection: remove_wheels(connection, self.spec, ()))
        self.excuse(lambda command: True)

    def prune_after_a_day(self):
        for command in list(self.commands):
            command.go_on()
            self.judge(command)
        for path in self.farm.files:
            os.utime(path, (1, 1))
        prune(self.farm, 0)

    # Upstream

    def upstream_uploads(self):
        if self.model.upstream_source:
            self.upstream.delete(self.model.name, "1.0")
        source = self.model.upstream_source = f"upstream{len(self.sources)}"
        self.sources[hashlib.sha256(source.encode()).hexdigest()] = source
        self.upstream.add(f"{self.model.name}-1.0.tar.gz", source.encode())
        self.upstream.add(f"{self.model.name}-0.{len(self.sources)}.tar.gz")
        self.refresh()

    def upstream_deletes(self):
        if self.model.upstream_source:
            self.upstream.delete(self.model.name, "1.0")
            self.model.upstream_source = None
            self.refresh()

    def refresh(self):
        refresh_project(self.farm, self.model.name)
        if self.model.upstream_source is None and not self.model.is_private:
            self.excuse(lambda command: True)

    # The master and its slaves

    def claim(self):
        slot = FreeSlot(self.chance.choice(SLAVES), "one", Capacity((self.target.name,), 1000))
        [assignment] = Assigner(self.farm.database, self.farm.settings).fill([slot])
        if assignment:
            order = assignment.task.order
            mark = self.source_of(order.sdist), order.recipe.environment.get("MARK", "")
            self.attempts.append((Intake(self.farm, assignment.claim, 1000), mark))

    def source_of(self, sdist):
        if sdist.snapshot is None:
            return self.sources[sdist.hashes["sha256"]]
        with self.farm.files.open(sdist.snapshot.sha256) as blob, tarfile.open(fileobj=blob) as archive:
            return archive.extractfile("source/code.txt").read().decode()

    def finish(self):
        if not self.attempts:
            return
        intake, mark = self.attempts.pop(self.chance.randrange(len(self.attempts)))
        path, attempt = self.wheel(*mark), intake.claim.attempt
        wheel = wheel_file(path)
        is_trial = intake.claim.job.audience is Audience.COMMAND
        with self.nothing_changes() if is_trial else contextlib.nullcontext():
            intake.take(messages.Offer(attempt, wheel.sha256, wheel.size))
            intake.take(messages.WheelChunk(attempt, wheel.sha256, 0, path.read_bytes()))
            intake.take(messages.Finish(attempt, BuildReport(State.BUILT, (wheel,)), 0))

    def fail(self):
        if self.attempts:
            intake, mark = self.attempts.pop(self.chance.randrange(len(self.attempts)))
            report = BuildReport(State.FAILED, diagnosis=Diagnosis(Reason.COMPILE_ERROR, "It did not build."))
            intake.take(messages.Finish(intake.claim.attempt, report, 0))
            self.model.failing.add(mark)

    def lose_slave(self):
        if self.attempts and self.attempts[0][0].claim.job.standing.retries < 3:
            self.attempts.pop(0)[0].take(Lose("it fell silent"))

    def restart_master(self):
        self.attempts = [(Intake(self.farm, each.claim, 1000), mark) for each, mark in self.attempts]

    def damage_wheel(self):
        page = self.visible()[1]
        if page and page.farm_files:
            path = self.farm.files.path(self.chance.choice(page.farm_files).hashes["sha256"])
            path.chmod(0o644)
            path.write_bytes(path.read_bytes()[:-1])
            scan_store(self.farm.database, self.farm.files)
            self.excuse(lambda command: True)

    def sweep_after_a_pause(self):
        self.execute("UPDATE jobs SET replaced_at = now() - interval '1 hour' WHERE replaced_at IS NOT NULL")
        self.decide(stop_replaced_jobs)

    # What must always hold

    def check_index(self):
        model, (is_now_private, page) = self.model, self.visible()
        assert is_now_private == model.is_private
        assert not (model.is_private and page.upstream_files), "a private name lists upstream's files"
        for file in page.farm_files if page else ():
            sha256 = file.hashes["sha256"]
            assert model.published.setdefault(file.filename, sha256) == sha256, f"{file.filename} has changed"
            assert self.farm.files.is_intact(sha256), f"{file.filename} is lost"
            source, _ = mark_of(self.farm.files.path(sha256))
            if source.startswith("upstream"):
                assert not model.is_private, "a private name offers a build of upstream's source"
            else:
                assert source in model.publishable, f"{source} was only tried, and is published"
        with self.farm.database.connect() as connection:
            assert consistency.count_errors(connection) == []
            assert not any(consistency.faulty_jobs(connection, fault) for fault in consistency.Fault)
            newest = connection.scalar(_NEWEST_WHEELS, {"name": model.name})
        if newest and page and page.farm_files:
            assert page.farm_files[0].filename in newest, "installers do not take the latest request's wheel"

    def visible(self):
        name = self.model.name
        with self.farm.database.connect() as connection:
            project = read_project(connection, name, target=self.target.name, merge=True, keep_deleted=False)
            return is_private(connection, name), page_of(project, self.target)

    def top_mark(self):
        page = self.visible()[1]
        return page and page.farm_files and mark_of(self.farm.files.path(page.farm_files[0].hashes["sha256"]))

    @contextlib.contextmanager
    def nothing_changes(self):
        before = self.visible()
        yield
        assert self.visible() == before, "a trial or a wait has changed what devices see"

    def excuse(self, is_affected):
        for command in filter(is_affected, self.commands):
            command.may_fail = True

    @property
    def spec(self):
        return Spec.parse(f"{self.model.name}==1.0")

    def folder_of(self, source):
        files = {"pyproject.toml": pyproject(self.model.name), "code.txt": source}
        return write_files(self.folder / self.model.name / source, files)

    def wheel(self, source, recipe, **options):
        files = {"mark.txt": f"{source}|{recipe}"}
        return make_wheel(self.folder / "wheels", self.model.name, files=files, **options)

    def decide(self, decision):
        """One that is refused changes nothing."""
        with contextlib.suppress(FarmError), self.farm.database.begin() as connection:
            decision(connection)

    def execute(self, statement):
        self.decide(lambda connection: connection.execute(text(statement)))


_NEWEST_WHEELS = text("""
    SELECT filenames FROM jobs JOIN projects ON projects.id = project_id
    WHERE name = :name AND newest AND state = 'built'
      AND NOT EXISTS (SELECT FROM wheels WHERE filename = ANY(filenames) AND damaged)
""")

WEIGHTS = {
    Walk.build_folder: 5,
    Walk.try_folder: 4,
    Walk.build_name: 6,
    Walk.look: 8,
    Walk.claim: 10,
    Walk.finish: 7,
    Walk.edit_recipe: 3,
    Walk.import_wheel: 1,
    Walk.private: 1,
    Walk.public: 4,
    Walk.requeue: 2,
    Walk.yank: 1,
    Walk.remove: 1,
    Walk.prune_after_a_day: 1,
    Walk.upstream_uploads: 2,
    Walk.upstream_deletes: 1,
    Walk.fail: 1,
    Walk.lose_slave: 1,
    Walk.kill_command: 1,
    Walk.restart_master: 1,
    Walk.damage_wheel: 1,
    Walk.sweep_after_a_pause: 2,
}
