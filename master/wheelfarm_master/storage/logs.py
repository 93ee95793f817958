"""Build logs: one file for each attempt, which only ever grows."""

import os
from pathlib import Path

from wheelfarm_common.system.durable_files import make_folder


class LogStore:
    def __init__(self, home: Path) -> None:
        self.root = home / "logs"

    def path(self, attempt: int) -> Path:
        """Where an attempt's log is. The file is absent until its first line arrives."""
        return self.root.joinpath(str(attempt // 1000), f"{attempt}.log")

    def size(self, attempt: int) -> int:
        try:
            return self.path(attempt).stat().st_size
        except FileNotFoundError:
            return 0

    def write(self, attempt: int, offset: int, data: bytes) -> None:
        """Put bytes at their offset, so that a chunk which comes twice is stored once. Nothing is flushed."""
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
