"""The process that builds attempts, or fetches ahead for them, each in a fork of its own.

A process of its own keeps the idle slave small, and lets a cancel take effect at once. Its standard input
is a socket to the slave, on which it gets each folder and task, and sends protocol messages.
"""

import contextlib
import ctypes
import errno
import gc
import hashlib
import itertools
import multiprocessing
import os
import signal
import socket
import sys
import threading
from pathlib import Path

from wheelfarm_common.model.builds import Snapshot, WheelFile
from wheelfarm_common.model.errors import MachineError, TargetError
from wheelfarm_common.model.targets import Tarball
from wheelfarm_common.model.text import one_line, without_credentials
from wheelfarm_common.protocol import messages
from wheelfarm_common.protocol.packs import Pack
from wheelfarm_common.system import host
from wheelfarm_slave.building.errors import DownloadError
from wheelfarm_slave.building.slot import Slot
from wheelfarm_slave.pipeline import prefetch, run_task
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.service.folders import AttemptFolder
from wheelfarm_slave.service.head_start import take_packs
from wheelfarm_slave.service.workers import PREFETCH, READY, TAKE_PACKS, Pipe

_MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)
_PR_SET_PDEATHSIG = 1


class RemoteFarm:
    """The master, reached through the slave."""

    def __init__(self, pipe: Pipe, assign: messages.Assign) -> None:
        self._pipe = pipe
        self._assign = assign
        self._turn = threading.Lock()
        self._requests = itertools.count(os.getpid() << 32)

    def progress(self, stage: str) -> None:
        with self._turn:
            self._pipe.send(messages.Progress(self._assign.attempt, one_line(stage, 200)))

    def wheels(self, project: str) -> tuple[WheelFile, ...]:
        return self._find(project).wheels

    def is_private(self, project: str) -> bool:
        return self._find(project).private

    def _find(self, project: str) -> messages.FoundWheels:
        if project in self._assign.order.own_wheels:
            return messages.FoundWheels(0, self._assign.order.own_wheels[project], private=True)
        answer = self._ask(messages.FindWheels(next(self._requests), self._assign.order.target.name, project))
        return answer if isinstance(answer, messages.FoundWheels) else messages.FoundWheels(0, ())

    def packs(self) -> tuple[Pack, ...]:
        answer = self._ask(messages.FindPacks(next(self._requests), self._assign.order.target.name))
        return answer.packs if isinstance(answer, messages.FoundPacks) else ()

    def fetch(self, stored: WheelFile | Snapshot | Tarball | Pack, destination: Path) -> None:
        digest = hashlib.sha256()
        with destination.open("wb") as file:
            while file.tell() < stored.size:
                answer = self._ask(messages.FetchWheel(next(self._requests), stored.sha256, file.tell()))
                if not isinstance(answer, messages.WheelData) or not answer.data:
                    break
                digest.update(answer.data)
                file.write(answer.data)
        if digest.hexdigest() != stored.sha256:
            raise DownloadError(
                f"The farm's copy of {stored.filename} is damaged", "Run `wheelfarm check --repair`."
            )

    def _ask(self, question: messages.Question) -> messages.MasterMessage:
        with self._turn:
            self._pipe.send(question)
            return messages.parse_master_message(self._pipe.receive())


def _build(assign: messages.Assign, slot: Slot, folder: AttemptFolder) -> messages.Finish | messages.HandBack:
    try:
        report = run_task(assign.task, slot)
        finish = messages.Finish(assign.attempt, report, folder.log.stat().st_size)
        folder.save_result(finish)
    except MachineError as error:
        target = assign.order.target.name if isinstance(error, TargetError) else None
        return messages.HandBack(assign.attempt, one_line(without_credentials(str(error))), target=target)
    except OSError as error:
        if error.errno not in _MACHINE_FAULTS:
            raise
        return messages.HandBack(assign.attempt, f"Can't write to {slot.cache}: {error.strerror}. Make room.")
    return finish


def _work(pipe: Pipe, folder: AttemptFolder, assign: messages.Assign, parent: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() != parent:
        return
    name, cache, cache_limit_mb, *options = sys.argv[1:]
    farm = RemoteFarm(pipe, assign)
    slot = Slot(
        slave=name,
        cache=Path(cache),
        workspace=folder.workspace,
        output=folder.output,
        log=folder.log,
        cores=host.cores(),
        memory_mb=assign.memory_mb,
        cache_limit_mb=int(cache_limit_mb),
        farm=farm,
    )
    with contextlib.suppress(EOFError, BrokenPipeError):
        if TAKE_PACKS in options:
            # A fault of this machine stops the build too, which reports it.
            with contextlib.suppress(MachineError, OSError), Cache(slot.cache, slot.cache_limit_mb) as own:
                take_packs(assign.order, own, farm, farm.progress)
        if assign.attempt == PREFETCH:
            prefetch(assign.task, slot)
        else:
            pipe.send(_build(assign, slot, folder))


def _run_next_task(pipe: Pipe) -> int:
    """In a fork, so that no task inherits another's memory, descriptors or locks. Returns its status."""
    folder = AttemptFolder(Path(os.fsdecode(pipe.receive()[0])))
    assign = messages.parse_master_message(pipe.receive())
    fork = multiprocessing.get_context("fork").Process(target=_work, args=(pipe, folder, assign, os.getpid()))
    gc.freeze()
    fork.start()
    try:
        fork.join()
    finally:
        fork.terminate()
        fork.join()
    status = fork.exitcode or 0
    return status if status >= 0 else 128 - status


def main() -> None:
    # Leaving by an exception takes the sandbox down and tidies the cache's drafts.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    pipe = Pipe(socket.socket(fileno=os.dup(0)))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with contextlib.suppress(EOFError, ConnectionError):
        while (status := _run_next_task(pipe)) == 0:
            pipe.send_frames(READY)
        sys.exit(status)
