"""Programs of another Debian release, unpacked into the shared cache with the slave's own package lists."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from tests.support.slots import NATIVE, shared_cache
from wheelfarm_common.model.targets import debian_target
from wheelfarm_slave.building.wheel_layers import venv_seed
from wheelfarm_slave.roots.cache import Cache, cache_key
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.root import ENVIRONMENT


def debian_pip(suite):
    """The pip that a release puts in a virtual environment, as a path that Python can run."""
    with Cache(shared_cache()) as cache:
        wheel = venv_seed(_roots(suite, cache), "pip", ENVIRONMENT).wheel
        # Unpacked, it keeps its byte code.
        unpack = partial(shutil.unpack_archive, wheel, format="zip")
        return cache.entry("test-programs", cache_key(suite, wheel.name), unpack) / "pip"


def unpacked(package, suite, unused=(), finish=lambda root: None):
    """A folder with the package and what it depends on, but for the names that start as an `unused` one."""
    with Cache(shared_cache()) as cache:

        def make(root):
            with tempfile.TemporaryDirectory(dir=root.parent) as downloads:
                for file in _roots(suite, cache).apt.download([package], None, Path(downloads)):
                    if not file.name.startswith(unused):
                        subprocess.run(["dpkg-deb", "--extract", file, root], check=True)
            finish(root)

        return cache.entry("test-programs", cache_key(package, suite, unused), make)


def _roots(suite, cache):
    return Roots(debian_target(suite, NATIVE.architecture), cache)
