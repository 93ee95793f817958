"""Getting an order's sdist into the workspace, under a name that pip is sure to understand."""

import shutil
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfarm_common.builds import BuildOrder
from wheelfarm_slave.build.downloads import Downloads
from wheelfarm_slave.build.source import archive_suffix
from wheelfarm_slave.roots.cache import Cache, cache_key
from wheelfarm_slave.sandbox.programs import writing_to

_KIND = "sdists"


def keep_sdist(order: BuildOrder, downloads: Downloads, cache: Cache) -> None:
    """Download the sdist ahead of its attempt. Without a hash it could not be recognised, and is left."""
    sdist = order.sdist
    if sdist.hashes:
        cache.entry(
            _KIND, _key(order), lambda content: downloads.file(sdist.url, sdist.hashes, content / "sdist")
        )


def fetch_sdist(order: BuildOrder, downloads: Downloads, cache: Cache, folder: Path) -> Path:
    arriving = folder / "arriving"
    with writing_to(folder.parent):
        folder.mkdir(exist_ok=True)
        if kept := cache.find(_KIND, _key(order)):
            shutil.copyfile(kept / "sdist", arriving)
        else:
            downloads.file(order.sdist.url, order.sdist.hashes, arriving)
    name = f"{canonicalize_name(order.project).replace('-', '_')}-{order.version}{archive_suffix(arriving)}"
    return arriving.rename(arriving.with_name(name))


def _key(order: BuildOrder) -> str:
    return cache_key(order.sdist.url, order.sdist.hashes)
