"""Having this machine make a target's roots and lists, and handing them to slaves that would take minutes."""

import asyncio
import contextlib
import json
import logging
import os
from pathlib import Path

from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.protocol.messages import FindPacks, FoundPacks
from wheelfarm_common.protocol.packs import PackOrder, PackReport
from wheelfarm_common.system.startup import python_command
from wheelfarm_common.system.systemd import child_environment
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.dispatch.database_pool import DatabasePool
from wheelfarm_master.queue.root_updates import updated_to

log = logging.getLogger(__name__)

# The master never imports the slave.
_PACKING = ("setpriv", "--pdeathsig", "KILL", *python_command("wheelfarm_slave.service.packing"))
_TIMEOUT_SECONDS = 600
"""By then a Pi would have made them itself."""


class Packs:
    def __init__(self, settings: Settings, database: DatabasePool) -> None:
        self._settings = settings
        self._database = database
        self._running: dict[PackOrder, asyncio.Task[PackReport]] = {}
        self.files: dict[str, Path] = {}
        """Those that were offered, by their hashes."""

    async def answer(self, question: FindPacks) -> FoundPacks:
        """A slave chooses only the target, so it can't change what the cache gives to others."""
        settings = self._settings
        if question.target not in settings.targets:
            return FoundPacks(question.request)
        generation = await self._database.query(lambda connection: updated_to(connection, settings))
        target = settings.targets[question.target]
        order = PackOrder(target, settings.upstream, generation)
        # Slaves that ask at the same time share one process.
        if order not in self._running:
            self._running[order] = asyncio.create_task(_run_packing(order, settings.cache))
            self._running[order].add_done_callback(lambda _: self._running.pop(order))
        report = await self._running[order]
        self.files |= {pack.sha256: Path(file) for file, pack in report.packs.items()}
        return FoundPacks(question.request, tuple(report.packs.values()))


async def _run_packing(order: PackOrder, cache: Path) -> PackReport:
    question = json.dumps(to_json(order)).encode()
    # The master's unit forbids the sandbox. It names a socket, at which systemd starts the process instead.
    socket = os.environ.get("PACKS_SOCKET")
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            answer = await (_ask_service(socket, question) if socket else _ask_child(cache, question))
        report = from_json(PackReport, json.loads(answer))
    except (OSError, ValueError) as error:
        report = PackReport({}, (f"The packing process failed: {error!r}",))
    for problem in report.problems:
        log.warning("Slaves must prepare a part of %s themselves. %s", order.target.name, problem)
    return report


async def _ask_service(socket: str, question: bytes) -> bytes:
    reader, writer = await asyncio.open_unix_connection(socket)
    with contextlib.closing(writer):
        writer.write(question)
        writer.write_eof()
        return await reader.read()


async def _ask_child(cache: Path, question: bytes) -> bytes:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *_PACKING, cache, stdin=pipe, stdout=pipe, env=child_environment(), start_new_session=True
    )
    try:
        output, _ = await process.communicate(question)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    return output
