"""A user's command in the sandbox of a finished try. Nothing is built first, and nothing is kept."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from wheelfarm_common.model.builds import Snapshot, WheelFile
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.targets import Tarball
from wheelfarm_common.model.text import one_line
from wheelfarm_common.protocol.enrolment import SlaveConfig
from wheelfarm_common.protocol.tasks import FinishedTry
from wheelfarm_common.system import host
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.pip_run import PLAN, WRAPPERS, PipRun, job_count
from wheelfarm_slave.building.slot import Slot
from wheelfarm_slave.building.wrappers import SCRIPTS
from wheelfarm_slave.repair.changes import tools_from_debian, whole_recipe
from wheelfarm_slave.repair.crates import crate_mounts
from wheelfarm_slave.sandbox import runner
from wheelfarm_slave.sandbox.host_programs import remove_tree

PIP_COMMAND = "pip-wheel"


@frozen
class _FarmInFolder:
    """In place of a master: what the command has put in a folder, with each file under its hash."""

    finished: FinishedTry
    folder: Path

    def progress(self, stage: str) -> None:
        print(one_line(stage), file=sys.stderr)

    def wheels(self, project: str) -> tuple[WheelFile, ...]:
        return self.finished.farm_wheels.get(project, ())

    def is_private(self, project: str) -> bool:
        return project in self.finished.private_names

    def fetch(self, stored: WheelFile | Snapshot | Tarball, destination: Path) -> None:
        source = stored.location if isinstance(stored, Tarball) else self.folder / stored.sha256
        shutil.copyfile(source, destination)


def open_shell(finished: FinishedTry, folder: Path, cache: Path, command: Sequence[str]) -> int:
    """Run the command on this process's standard streams, and return its exit status."""
    workspace, farm = folder / "workspace", _FarmInFolder(finished, folder)
    memory_mb, cache_mb = host.build_memory_mb(), SlaveConfig.cache_limit_mb
    slot = Slot(
        "shell", cache, workspace, workspace, Path(os.devnull), host.cores(), memory_mb, cache_mb, farm
    )
    with ExitStack() as stack:
        workspace.mkdir()
        stack.callback(remove_tree, workspace)
        return _run(stack.enter_context(Attempt(finished.order, slot)), finished.build_requirements, command)


def _run(attempt: Attempt, pins: tuple[str, ...], command: Sequence[str]) -> int:
    order, workspace = attempt.order, attempt.slot.workspace
    recipe = whole_recipe(order, order.learned)
    provided = tools_from_debian(recipe)
    # The pins hold what the backend asked for while it ran, too.
    recipe |= Recipe(build_requirements=pins)
    attempt.native.emulate_tools_that_may_stop()
    prepared, source = attempt.prepare(recipe, provided), attempt.sdist()
    if source.path.suffix == ".whl":
        raise FarmError(f"{source.path.name} was given as a wheel, so there is no source to enter")
    run = PipRun(workspace / "try", order, source, recipe, job_count(attempt.slot, recipe.options), False)
    mounts = [*attempt.mounts_for(run, prepared), *crate_mounts(attempt, recipe)]

    script = run.folder / WRAPPERS[1:] / PIP_COMMAND
    script.write_text(f'#!/bin/sh\nexec {shlex.join(run.command(prepared.toolbox.python))} "$@"\n')
    script.chmod(0o755)
    variables = attempt.variables_for(run, prepared) | {"TERM": os.environ.get("TERM", "dumb")}
    if not command:
        print(f"`{PIP_COMMAND}` builds this folder as the farm did. `exit` discards it all.", file=sys.stderr)
        command = ["bash", "--norc"]
        variables["PS1"] = f"({order.target.name}) \\w\\$ "
    start = [prepared.toolbox.python, "-IS", f"{SCRIPTS.destination}/open_shell.py", PLAN]
    ending = runner.run(
        prepared.toolbox.root,
        [*start, f"/sdist/{source.path.name}", *command],
        output=None,
        mounts=mounts,
        environment=variables,
        limits=replace(attempt.limits(), seconds=None),
        scratch=workspace,
    )
    if ending.exceeded:
        raise FarmError(f"The sandbox was stopped: it passed the build's limit of {ending.exceeded}")
    return ending.exit_status
