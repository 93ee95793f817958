"""A slot for tests, with a stand-in for the master's side of it."""

import hashlib
import os
import shutil
from pathlib import Path

from packaging.utils import parse_wheel_filename

from wheelfarm_common.model.builds import WheelFile
from wheelfarm_common.model.targets import BUILT_IN_TARGETS, Tarball
from wheelfarm_slave.building.slot import Slot

NATIVE = BUILT_IN_TARGETS[f"bookworm-{os.uname().machine}"]


class LocalFarm:
    def __init__(self):
        self.stages = []
        self._published = {}
        self.private_names = set()

    def publish(self, path, runtime_packages=()):
        content = path.read_bytes()
        wheel = WheelFile(
            path.name, hashlib.sha256(content).hexdigest(), len(content), tuple(runtime_packages)
        )
        self._published[wheel] = path
        return wheel

    def progress(self, stage):
        self.stages.append(stage)

    def wheels(self, project):
        return tuple(wheel for wheel in self._published if parse_wheel_filename(wheel.filename)[0] == project)

    def is_private(self, project):
        return project in self.private_names

    def fetch(self, wheel, destination):
        shutil.copyfile(wheel.location if isinstance(wheel, Tarball) else self._published[wheel], destination)


def shared_cache():
    """Build roots take a while to make, so all tests and all runs share them."""
    return Path(os.environ.get("WHEELFARM_CACHE") or Path(__file__).parents[2] / ".tools" / "cache")


def make_slot(folder, **fields):
    """A slot whose workspace, output and log are in the folder. Any field can be given instead."""
    for name in ("workspace", "output"):
        (folder / name).mkdir(parents=True)
    defaults = {
        "slave": "test-slave",
        "cache": shared_cache(),
        "workspace": folder / "workspace",
        "output": folder / "output",
        "log": folder / "build.log",
        "cores": 2,
        "memory_mb": 4096,
        "cache_limit_mb": None,
        "farm": LocalFarm(),
    }
    return Slot(**defaults | fields)
