"""The content-addressed store: each wheel once, named by its sha256."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from wheelfarm_common.durable import make_folder, sync


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class FileStore:
    def __init__(self, home: Path) -> None:
        self.root = home / "files"
        self.spool = home / "spool"
        """Files on their way in. It shares the store's file system, so that adding one copies nothing."""

    def path(self, sha256: str) -> Path:
        return self.root / sha256[:2] / sha256

    def add(self, spooled: Path, sha256: str) -> None:
        """Make a spooled file durable under its hash. The spooled name stays, for its owner to remove."""
        stored = self.path(sha256)
        make_folder(stored.parent)
        spooled.chmod(0o644)
        # Pruning spares recent files, which a transaction may be about to refer to.
        os.utime(spooled)
        sync(spooled)
        with contextlib.suppress(FileNotFoundError):
            os.utime(stored)
            if not stored.samefile(spooled) and hash_file(stored) != sha256:
                # A damaged copy is mended by the first good one that arrives.
                stored.unlink()
        with contextlib.suppress(FileExistsError):
            stored.hardlink_to(spooled)
        sync(stored.parent)

    def __iter__(self) -> Iterator[Path]:
        return self.root.glob("??/*")
