"""The master: it stands by until it holds the database's lock, and serves until it stops or loses it."""

import asyncio
import contextlib
import logging
import resource
import threading
from collections.abc import Callable, Collection, Coroutine, Iterator, Sequence
from typing import Any

import uvloop

from wheelfarm_common.model.addresses import Address
from wheelfarm_master.db.connections import OUTAGES
from wheelfarm_master.db.leadership import Leadership
from wheelfarm_master.dispatch.dispatcher import Dispatcher
from wheelfarm_master.farm import Farm
from wheelfarm_master.runtime.periodic_tasks import tend_bucket
from wheelfarm_master.storage.choice import require_store
from wheelfarm_master.storage.shared_files import sync_home

log = logging.getLogger(__name__)

PeriodicTask = Callable[[Farm, threading.Event], None]
"""Work that runs in a thread of its own while this master is in charge, until the event is set."""

_LOCK_CHECK_SECONDS = 0.5
# After an outage of the database, the master that was in charge gets the first chance at the lock.
_INCUMBENT_GRACE_SECONDS = 3


class Master:
    """Runs in a thread, so that its owner is free to take signals and to tend other processes."""

    def __init__(
        self,
        farm: Farm,
        listen: Address,
        periodic_tasks: Sequence[PeriodicTask] = (),
        *,
        only_targets: Callable[[], Collection[str]] | None = None,
    ) -> None:
        """A temporary master has `only_targets`, which gives the targets that commands wait for now."""
        self._only_targets = only_targets
        self._farm = farm
        self._listen = listen
        self._periodic_tasks = [*periodic_tasks, *([] if farm.files.is_local else [tend_bucket])]
        self._leadership = Leadership(farm.database, temporary=only_targets is not None)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._live, name="master", daemon=True)
        self._failure: BaseException | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self.settled = threading.Event()
        """Set once it serves, stands by or has failed."""
        self.address: Address | None = None
        """Where it listens, while it is in charge."""

    def __enter__(self) -> "Master":
        # A wrong upstream is reported now, and not at the first claim.
        _ = self._farm.settings.upstream
        # So are wrong AWS settings. A bucket that is only away pauses the farm from its start.
        self._farm.files.probe()
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join(60)

    def check(self) -> None:
        """Raise whatever has ended the master."""
        if self._failure:
            raise self._failure

    def when_responsive(self, callback: Callable[[], None]) -> None:
        """Call back through the master's loop, so that a stuck loop never does."""
        if self._loop is None:
            callback()
        else:
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(callback)

    def _live(self) -> None:
        try:
            while self._stand_by():
                with self._running_periodic_tasks():
                    uvloop.run(self._serve())
        except BaseException as error:
            self._failure = error
        finally:
            self._leadership.release()
            self.settled.set()

    def _stand_by(self) -> bool:
        """Wait for the lock. False when told to stop first."""
        said = False
        while not self._stopping.is_set():
            held = self._leadership.hold()
            if held and self._is_ready():
                return True
            if held is False and not said:
                log.info("Another master is in charge of this database. Standing by.")
                said = True
            self.settled.set()
            self._stopping.wait(_INCUMBENT_GRACE_SECONDS if held is None else _LOCK_CHECK_SECONDS)
        return False

    def _is_ready(self) -> bool:
        """While it stood by, recipes may have changed, or the files may have moved to another store."""
        farm = self._farm
        with contextlib.suppress(*OUTAGES):
            require_store(farm.database, farm.files.url, farm.settings.home)
            if not farm.files.is_local:
                sync_home(farm.database, farm.settings.home)
            return True
        return False

    @contextlib.contextmanager
    def _running_periodic_tasks(self) -> Iterator[None]:
        over = threading.Event()
        threads = [
            threading.Thread(target=self._do, args=(each, over), daemon=True) for each in self._periodic_tasks
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            over.set()
            for thread in threads:
                thread.join(3)

    def _do(self, task: PeriodicTask, over: threading.Event) -> None:
        """A task's failure must not stop the builds, so it is logged and the task starts again."""
        while not over.is_set():
            try:
                task(self._farm, over)
            except Exception:
                log.exception("%s failed, and starts again in 10 s", task.__name__)
            over.wait(10)

    async def _serve(self) -> None:
        tasks: set[asyncio.Task[None]] = set()

        def finished(task: asyncio.Task[None]) -> None:
            tasks.discard(task)
            if not task.cancelled() and task.exception():
                self._failure = task.exception()
                self._stopping.set()

        def spawn(work: Coroutine[Any, Any, None]) -> None:
            task = asyncio.create_task(work)
            tasks.add(task)
            task.add_done_callback(finished)

        async def start() -> None:
            self.address = await dispatcher.start(self._listen)
            log.info("Listening for slaves on %s", self.address)
            self.settled.set()

        dispatcher = Dispatcher(self._farm, spawn, self._only_targets)
        self._loop = asyncio.get_running_loop()
        try:
            spawn(start())
            await asyncio.to_thread(self._keep_lock)
        finally:
            self.address = self._loop = None
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            dispatcher.shut_down()

    def _keep_lock(self) -> None:
        while not self._stopping.wait(_LOCK_CHECK_SECONDS):
            if self._leadership.hold() is False:
                log.warning("Another master has taken charge.")
                return
