"""Filling a folder with wheels, so that pip installs from it with --no-index."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from wheelfarm_common.index_pages.listing import ListedFile
from wheelfarm_common.model.builds import WheelFile
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target
from wheelfarm_master.storage.blobs import BlobStore
from wheelfarm_master.upstream.wheel_downloads import UpstreamWheels, matches

Wheel = WheelFile | ListedFile
"""The farm's, or upstream's."""


@frozen
class Wheelhouse:
    folder: Path
    filenames: tuple[str, ...]
    problems: tuple[str, ...]


def folder_of(target: Target, out: Path, targets: Sequence[Target]) -> Path:
    """Two targets may give one filename to different wheels."""
    return out / target.name if len(targets) > 1 else out


def fill_wheelhouse(
    folder: Path, wheels: Sequence[Wheel], files: BlobStore, downloads: UpstreamWheels, *, links: bool = False
) -> Wheelhouse:
    """Files that are already right stay, and no file appears in part.

    With `links`, which suits a folder that ends with the command, wheels on this machine are not copied.
    """
    folder.mkdir(exist_ok=True)
    missing = [wheel for wheel in wheels if not _has(folder, wheel)]
    for wheel in missing:
        if isinstance(wheel, ListedFile):
            downloads.files.start(wheel)
    problems = {}
    for wheel in missing:
        try:
            if links and (path := _local_file(wheel, files, downloads)):
                (folder / wheel.filename).symlink_to(path)
            else:
                _copy(wheel, folder, files, downloads)
        except FarmError as error:
            problems[wheel.filename] = str(error)
    filenames = tuple(wheel.filename for wheel in wheels if wheel.filename not in problems)
    return Wheelhouse(folder, filenames, tuple(problems.values()))


def _has(folder: Path, wheel: Wheel) -> bool:
    path = folder / wheel.filename
    hashes = wheel.hashes if isinstance(wheel, ListedFile) else {"sha256": wheel.sha256}
    return path.is_file() and matches(path, hashes)


def _local_file(wheel: Wheel, files: BlobStore, downloads: UpstreamWheels) -> Path | None:
    if isinstance(wheel, WheelFile):
        return files.local_file(wheel.sha256)
    path = downloads.files.result(wheel)
    return path if downloads.is_kept(path) else None


def _copy(wheel: Wheel, folder: Path, files: BlobStore, downloads: UpstreamWheels) -> None:
    with tempfile.TemporaryDirectory(dir=folder, prefix=".draft-") as drafts:
        draft = Path(drafts, "wheel")
        if isinstance(wheel, ListedFile):
            shutil.copyfile(downloads.files.result(wheel), draft)
        elif not files.copy_to(wheel.sha256, draft):
            raise FarmError(
                f"The store's copy of {wheel.filename} is missing or damaged", "Run `wheelfarm check`."
            )
        draft.replace(folder / wheel.filename)
