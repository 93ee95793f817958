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

from wheelfarm_common.model.builds import BuildOrder, Snapshot, WheelFile
from wheelfarm_common.model.errors import MachineError
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.targets import PythonArchive
from wheelfarm_common.model.text import one_line
from wheelfarm_common.protocol.enrolment import SlaveConfig
from wheelfarm_common.protocol.messages import FoundWheels
from wheelfarm_common.protocol.tasks import MetadataTask
from wheelfarm_common.system import host
from wheelfarm_slave.building.errors import DownloadError
from wheelfarm_slave.building.slot import Slot
from wheelfarm_slave.pipeline import run_task
from wheelfarm_slave.sandbox.host_programs import remove_tree
from wheelfarm_slave.sandbox.machine import check_machine
from wheelfarm_slave.service.folders import AttemptFolder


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
        ending = {"report": to_json(run_task(MetadataTask(order), slot))}
    except MachineError as error:
        ending = {"fault": one_line(str(error))}
    finally:
        remove_tree(folder.workspace)
    print(json.dumps(ending), flush=True)


if __name__ == "__main__":
    with suppress(BrokenPipeError, KeyboardInterrupt):
        main()
