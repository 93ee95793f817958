"""The content-addressed store: each wheel once, named by its sha256."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from wheelfarm_common.system.durable_files import make_folder, sync_all


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class FileStore:
    def __init__(self, home: Path) -> None:
        self.root = home / "files"
        self.spool = home / "spool"
        """Files on their way in. It shares the store's file system, so that adding one copies nothing."""

    def path(self, sha256: str) -> Path:
        return self.root.joinpath(sha256[:2], sha256)

    def add(self, spooled: Path, sha256: str) -> None:
        """Make a spooled file durable under its hash. The spooled name stays, for its owner to remove."""
        self.add_all({sha256: spooled})

    def add_all(self, spooled: Mapping[str, Path]) -> None:
        """The same for several files, by their hashes, with the flushes shared."""
        for path in spooled.values():
            path.chmod(0o644)
            # Pruning spares recent files, which a transaction may be about to refer to.
            os.utime(path)
        sync_all(spooled.values())
        sync_all({self._link(path, sha256) for sha256, path in spooled.items()})

    def _link(self, spooled: Path, sha256: str) -> Path:
        """Gives the folder that now lists the file."""
        stored = self.path(sha256)
        folder = stored.parent
        make_folder(folder)
        with contextlib.suppress(FileNotFoundError):
            os.utime(stored)
            if not stored.samefile(spooled) and hash_file(stored) != sha256:
                # A damaged copy is mended by the first good one that arrives.
                stored.unlink()
        with contextlib.suppress(FileExistsError):
            stored.hardlink_to(spooled)
        return folder

    def __iter__(self) -> Iterator[Path]:
        return self.root.glob("??/*")
