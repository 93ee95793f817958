"""What the parts of one pruning share: its cut-off, and its count of what went."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from wheelfarm_master.farm import Farm


@dataclass
class Tally:
    count: int = 0
    bytes: int = 0

    def add(self, size: int) -> None:
        self.count += 1
        self.bytes += size


@dataclass(frozen=True)
class Sweep:
    farm: Farm
    before: datetime
    dry_run: bool
    stopping: threading.Event

    def is_old(self, path: Path, *, at_least: timedelta) -> bool:
        """Whether it was last written before the cut-off, and longer ago than `at_least`."""
        try:
            written = path.lstat().st_mtime
        except FileNotFoundError:
            return False
        return written < min(self.before, datetime.now(UTC) - at_least).timestamp()

    def folders(self, root: Path, pattern: str) -> Iterator[Path]:
        """A store's folders, each small enough for one query, until told to stop."""
        for folder in sorted(root.glob(pattern)):
            if self.stopping.is_set():
                return
            if folder.is_dir():
                yield folder
