"""Build logs: one for each attempt, which only ever grows."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from io import BufferedReader
from pathlib import Path
from typing import IO

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.system.durable_files import make_folder, sync_all


class LogStore(ABC):
    """What every kind of store offers. A log is absent until its first line arrives."""

    @abstractmethod
    def write(self, attempt: int, offset: int, data: bytes) -> None:
        """Put bytes at their offset, so that a chunk which comes twice is stored once."""

    @abstractmethod
    def flush(self, grown: Collection[int], begun: Collection[int]) -> None:
        """Make what was written durable. `begun` are those of the attempts whose logs may be new."""

    @abstractmethod
    def size(self, attempt: int) -> int:
        """0 when the log is absent."""

    @abstractmethod
    def open(self, attempt: int) -> BufferedReader:
        """A seekable stream of the log. Raises FileNotFoundError when it is absent."""

    @abstractmethod
    def attempts(self) -> Iterator[int]:
        """The attempts that have a log."""

    @abstractmethod
    def newest(self) -> int:
        """The highest attempt that has a log, or 0."""

    @abstractmethod
    def delete(self, attempt: int) -> None: ...

    @abstractmethod
    def location(self, attempt: int) -> str:
        """Where an operator can find the log, for messages."""

    def put(self, attempt: int, file: IO[bytes], *, is_growing: bool) -> None:
        """Store a whole log durably, in place of any that is there."""
        self.delete(attempt)
        file.seek(offset := 0)
        while data := file.read(2**20):
            self.write(attempt, offset, data)
            offset += len(data)
        if offset:
            self.flush([attempt], [attempt])

    def archive(self) -> None:  # noqa: B027
        """Move the logs of ended attempts to where they stay, if they grow elsewhere."""

    def log(self, attempt: int) -> "Log":
        return Log(self, attempt)


@frozen
class Log:
    """One attempt's log, for reading."""

    store: LogStore
    attempt: int

    def open(self) -> BufferedReader:
        return self.store.open(self.attempt)

    def read(self, offset: int = 0, count: int = -1) -> bytes:
        """Nothing when the log has not begun, or has been pruned."""
        with contextlib.suppress(FileNotFoundError), self.open() as file:
            file.seek(offset)
            return file.read(count)
        return b""


class FolderLogs(LogStore):
    """Files in the home, a thousand to a folder."""

    def __init__(self, home: Path) -> None:
        self.root = home / "logs"

    def path(self, attempt: int) -> Path:
        return self.root.joinpath(str(attempt // 1000), f"{attempt}.log")

    def write(self, attempt: int, offset: int, data: bytes) -> None:
        path = self.path(attempt)
        if offset == 0:
            make_folder(path.parent)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
        try:
            while data:
                written = os.pwrite(descriptor, data, offset)
                offset, data = offset + written, data[written:]
        finally:
            os.close(descriptor)

    def flush(self, grown: Collection[int], begun: Collection[int]) -> None:
        sync_all([self.path(attempt) for attempt in grown])
        sync_all({self.path(attempt).parent for attempt in begun})

    def size(self, attempt: int) -> int:
        try:
            return self.path(attempt).stat().st_size
        except FileNotFoundError:
            return 0

    def open(self, attempt: int) -> BufferedReader:
        return self.path(attempt).open("rb")

    def attempts(self) -> Iterator[int]:
        """From the newest down."""
        folders = [folder for folder in self.root.glob("*") if folder.name.isdecimal()]
        for folder in sorted(folders, key=lambda each: int(each.name), reverse=True):
            numbers = (int(log.stem) for log in folder.glob("*.log") if log.stem.isdecimal())
            yield from sorted(numbers, reverse=True)

    def newest(self) -> int:
        return next(self.attempts(), 0)

    def delete(self, attempt: int) -> None:
        self.path(attempt).unlink(missing_ok=True)

    def location(self, attempt: int) -> str:
        return str(self.path(attempt))
