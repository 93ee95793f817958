"""Asking a snapshot's build backend for its name and version, in the sandbox and with the usual repairs.

A job needs both before it can be queued, so `wheelfarm build` starts this as a process of its own, and
answers for the master. Its arguments are the cache and a folder, and the order comes on standard input.
"""

import json
import shutil
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from wheelfarm_common.diagnosis.findings import explain
from wheelfarm_common.model.builds import BuildOrder, Diagnosis, MetadataReport, Snapshot, WheelFile
from wheelfarm_common.model.errors import MachineError
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.targets import PythonArchive
from wheelfarm_common.model.text import one_line
from wheelfarm_common.protocol.enrolment import SlaveConfig
from wheelfarm_common.protocol.messages import FoundWheels
from wheelfarm_common.system import host
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.errors import BuildError, DownloadError
from wheelfarm_slave.building.own_sources import read_pip_report
from wheelfarm_slave.building.slot import Slot
from wheelfarm_slave.repair.outcomes import Outcome, diagnose_error
from wheelfarm_slave.repair.planning import Plan
from wheelfarm_slave.repair.tries import Tries
from wheelfarm_slave.sandbox.host_programs import remove_tree, writing_to
from wheelfarm_slave.sandbox.machine import check_machine
from wheelfarm_slave.service.folders import AttemptFolder

_NO_TAGS = Diagnosis(
    Reason.INCOMPLETE_SDIST,
    "Its version comes from a git repository, and the source has none.",
    "Name a clone or a git URL instead, or state the version in pyproject.toml.",
)


def find_metadata(order: BuildOrder, slot: Slot) -> MetadataReport:
    with writing_to(slot.workspace), Attempt(order, slot) as attempt:
        try:
            plan = Plan(attempt, attempt.sdist())
        except BuildError as error:
            return MetadataReport(diagnosis=diagnose_error(error))
        tries, search = Tries(attempt, plan), plan.search(attempt.log.note)
        while search.next_try is not None:
            outcome = tries.build(search.next_try)
            if metadata := read_pip_report(slot.workspace):
                return MetadataReport(metadata)
            failure = outcome if isinstance(outcome, Outcome) else Outcome()
            # The repair for this gives the backend the version, which is what nobody knows here.
            if any(finding.rule.name == "version-from-repository" for finding in failure.findings):
                return MetadataReport(diagnosis=_NO_TAGS)
            search.record(failure)
        outcome = search.best.outcome
        if outcome.needs and outcome.diagnosis is None:
            return MetadataReport(needs=outcome.needs)
        return MetadataReport(diagnosis=outcome.diagnosis or explain(outcome.findings))


class _Command:
    """The command that started this process, in the master's place."""

    def __init__(self) -> None:
        self._turn = threading.Lock()

    def progress(self, stage: str) -> None:
        self.ask({"progress": one_line(stage, 200)})

    def wheels(self, project: str) -> tuple[WheelFile, ...]:
        return from_json(FoundWheels, self.ask({"wheels": project})).wheels

    def is_private(self, project: str) -> bool:
        return from_json(FoundWheels, self.ask({"wheels": project})).private

    def fetch(self, stored: WheelFile | Snapshot | PythonArchive, destination: Path) -> None:
        if isinstance(stored, PythonArchive):
            shutil.copyfile(stored.location, destination)
        elif not self.ask({"fetch": stored.sha256, "to": str(destination)}):
            raise DownloadError(
                f"The farm's copy of {stored.filename} is damaged", "Run `wheelfarm check --repair`."
            )

    def ask(self, question: dict[str, Any]) -> Any:
        with self._turn:
            print(json.dumps(question), flush=True)
            return json.loads(sys.stdin.readline() or "null")


def main() -> None:
    # Leaving by an exception takes the sandbox down and tidies the cache's drafts.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    order, command = from_json(BuildOrder, json.loads(sys.stdin.readline())), _Command()
    cache, folder = Path(sys.argv[1]), AttemptFolder(Path(sys.argv[2]))
    folder.create()
    memory_mb, cache_limit_mb = host.build_memory_mb(), SlaveConfig.cache_limit_mb
    places = (cache, folder.workspace, folder.output, folder.log)
    try:
        if problems := check_machine():
            raise MachineError(str(problems[0]))
        slot = Slot("this machine", *places, host.cores(), memory_mb, cache_limit_mb, command)
        ending = {"report": to_json(find_metadata(order, slot))}
    except MachineError as error:
        ending = {"fault": one_line(str(error))}
    finally:
        remove_tree(folder.workspace)
    print(json.dumps(ending), flush=True)


if __name__ == "__main__":
    with suppress(BrokenPipeError, KeyboardInterrupt):
        main()
