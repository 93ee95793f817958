"""Where a slave keeps its attempts, so that a finished result outlives a restart."""

import contextlib
import fcntl
import hashlib
import itertools
import logging
import os
import tempfile
import threading
import time
from pathlib import Path

from wheelfarm_common.model.errors import FarmError, ProtocolError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.protocol import messages
from wheelfarm_common.system.durable_files import sync, write_private
from wheelfarm_slave.roots.cache import lock_folder
from wheelfarm_slave.sandbox.host_programs import remove_tree

log = logging.getLogger(__name__)

# A slave whose `build` or `up` was killed takes some seconds to stop its builds and clear up.
_LEAVING_SECONDS = 30


@frozen
class AttemptFolder:
    path: Path

    @property
    def log(self) -> Path:
        return self.path / "log"

    @property
    def output(self) -> Path:
        return self.path / "output"

    @property
    def workspace(self) -> Path:
        return self.path / "workspace"

    def create(self) -> None:
        self.output.mkdir(parents=True)
        self.workspace.mkdir()
        self.log.touch()

    def save_result(self, finish: messages.Finish) -> None:
        for path in (*self.output.iterdir(), self.output, self.log):
            sync(path)
        write_private(self.path / "result", messages.encode(finish)[0])

    def saved_result(self) -> messages.Finish | None:
        try:
            result = messages.parse_slave_message([(self.path / "result").read_bytes()])
        except (OSError, ProtocolError):
            return None
        return result if isinstance(result, messages.Finish) else None


class WorkFolder:
    """One slave's folder in the cache, locked for as long as its process lives."""

    def __init__(self, cache: Path, public_key: str, *, is_shared: bool = False) -> None:
        self.path = cache / "work" / hashlib.sha256(public_key.encode()).hexdigest()[:16]
        self._removals: list[threading.Thread] = []
        try:
            self._lock = self._take_first_free() if is_shared else self._wait_for_lock()
        except OSError as error:
            raise FarmError(
                f"Can't use {cache} as the cache: {error.strerror}",
                "Set WHEELFARM_CACHE to a folder that you can write to.",
            ) from None

    def _try_lock(self) -> int | None:
        # Not exist_ok, which fails if the last holder removes the folder at that moment.
        with contextlib.suppress(FileExistsError):
            self.path.mkdir(mode=0o700, parents=True)
        return lock_folder(self.path, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _take_first_free(self) -> int:
        """Members of a pool may share a cache. The next to start clears up after one that was killed."""
        stem, numbers = self.path.name, itertools.count(2)
        while (lock := self._try_lock()) is None:
            self.path = self.path.with_name(f"{stem}-{next(numbers)}")
        return lock

    def _wait_for_lock(self) -> int:
        for tries in range(_LEAVING_SECONDS * 10):
            if (lock := self._try_lock()) is not None:
                return lock
            if not tries:
                log.info("Waiting for another slave with this key to stop")
            time.sleep(0.1)
        raise FarmError(
            "A slave with this key is already running on this machine", "Enroll each slave apart."
        )

    def new(self) -> AttemptFolder:
        # The cache is safe to delete, also under a running slave.
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = AttemptFolder(Path(tempfile.mkdtemp(dir=self.path)))
        folder.create()
        return folder

    def recover(self) -> list[tuple[AttemptFolder, messages.Finish]]:
        """The results that an earlier process did not get to deliver. All else that it left is removed."""
        kept = []
        for folder in map(AttemptFolder, self.path.iterdir()):
            if result := folder.saved_result():
                kept.append((folder, result))
            else:
                self.discard(folder)
        return kept

    def discard(self, folder: AttemptFolder) -> None:
        """In a thread, since a large build tree on an SD card takes longer to remove than a lease lasts."""
        self._removals = [thread for thread in self._removals if thread.is_alive()]
        self._removals.append(threading.Thread(target=remove_tree, args=(folder.path,), daemon=True))
        self._removals[-1].start()

    def close(self) -> None:
        for thread in self._removals:
            thread.join(5)
        with contextlib.suppress(OSError):
            self.path.rmdir()
        os.close(self._lock)
