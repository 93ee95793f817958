"""Writing files so that a crash leaves the old content or the new, and never a part."""

import os
import tempfile
from collections.abc import Collection
from pathlib import Path


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_all(paths: Collection[Path]) -> None:
    """Flush several. All start to be written first, so that the first flush carries the others with it."""
    if len(paths) > 1:
        for path in paths:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                start_writing(descriptor)
            finally:
                os.close(descriptor)
    for path in paths:
        sync(path)


def start_writing(descriptor: int, offset: int = 0) -> None:
    """Send a file's new bytes to the disk without waiting, as Linux does when told to drop them."""
    os.posix_fadvise(descriptor, offset, 0, os.POSIX_FADV_DONTNEED)


def make_folder(path: Path) -> None:
    """Make a folder and its parents, so that they are still there after a power cut."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync(path.parent)


def write_private(path: Path, data: bytes) -> None:
    """Replace a file at once with one that only its owner can read."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync(path.parent)
