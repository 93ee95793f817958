"""Fetching the tarball of a target's image, or of its Python."""

import shutil
from pathlib import Path

from wheelfarm_common.model.errors import TargetError
from wheelfarm_common.model.targets import Tarball
from wheelfarm_slave.building.downloads import Downloads
from wheelfarm_slave.building.errors import DownloadError
from wheelfarm_slave.building.slot import Farm


def fetch_python(downloads: Downloads, farm: Farm | None, archive: Tarball, destination: Path) -> None:
    """A file comes from the master. Without a farm, this is the master's own machine."""
    try:
        if archive.is_url:
            downloads.file(
                archive.location, {"sha256": archive.sha256} if archive.sha256 else {}, destination
            )
        elif farm:
            farm.fetch(archive, destination)
        else:
            shutil.copyfile(archive.location, destination)
    except DownloadError as error:
        remedy = "Check the target's image or python_archive, and restart the master if that has changed."
        raise TargetError(error.cause, remedy) from None
