"""Build environments. A wheel is installed and byte-compiled once, as a layer, and layers are stacked."""

import json
from pathlib import Path

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.text import without_credentials
from wheelfarm_slave.building.candidates import Candidate, WheelCatalogue, wheel_key
from wheelfarm_slave.building.downloads import Downloads
from wheelfarm_slave.building.resolution import BuildRequirements, resolve
from wheelfarm_slave.building.slot import Farm
from wheelfarm_slave.building.wheel_layers import install_wheels, venv_seed
from wheelfarm_slave.roots.cache import cache_key
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.root import ENVIRONMENT

RESOLUTION_SECONDS = 600
"""For this long, the same requirements get the same wheels without a question to upstream."""

PIP_PREFIX = "/opt/pip"
PIP_VERSION = "26.3.1"
_PIP_SHA256 = "5a08f47025d7d2502ca1434017098ba9ad26ab253cbfde8065aa4accc0d22afb"
# By Python, the last pip that runs on it. For 3.9 that is 26.0.1.post1.
_OLDER_PIP_SHA256 = {"3.9": "656ce990e20e410ea2311d8a1ca96c12bba641766c749c7d96d7d3ac77e63a49"}


@frozen
class InstalledWheel:
    project: str
    version: str
    layer_key: str
    runtime_packages: tuple[str, ...]
    farm_wheels: tuple[str, ...]
    """The hashes of what the farm had of this project when the wheel was chosen."""
    from_upstream: bool = True


@frozen
class Environment:
    wheels: tuple[InstalledWheel, ...]
    layers: tuple[Path, ...]

    @property
    def versions(self) -> dict[str, str]:
        return {wheel.project: wheel.version for wheel in self.wheels}

    @property
    def runtime_packages(self) -> tuple[str, ...]:
        return tuple(name for wheel in self.wheels for name in wheel.runtime_packages)


class Environments:
    def __init__(self, roots: Roots, upstream: str, downloads: Downloads, farm: Farm) -> None:
        self._roots = roots
        self._cache = roots.cache
        self._upstream = without_credentials(upstream)
        self._farm = farm
        self._catalogue = WheelCatalogue(roots.target, downloads, farm, roots.cache)

    def prepare(self, needed: BuildRequirements) -> Environment:
        key = cache_key(self._upstream, to_json(self._roots.target), to_json(needed))
        if environment := self._recall(key):
            return environment
        self._roots.progress("preparing the Python packages that it needs")
        wheels, layers = [], []
        for wheel in sorted(
            resolve(needed, self._roots.target, self._catalogue), key=lambda each: each.project
        ):
            layer_key = cache_key(wheel_key(wheel), self._roots.python_key)
            layers.append(self._layer(layer_key, wheel, ENVIRONMENT))
            packages = wheel.farm_wheel.runtime_packages if wheel.farm_wheel else ()
            offered = self._farm_wheels(wheel.project)
            wheels.append(
                InstalledWheel(
                    wheel.project, str(wheel.version), layer_key, packages, offered, not wheel.farm_wheel
                )
            )
        self._cache.remember(key, json.dumps(to_json(wheels)))
        return Environment(tuple(wheels), tuple(layers))

    def pip(self) -> Path:
        """A layer with the farm's own pip at `PIP_PREFIX`. An upstream that lacks it gets the target's."""
        python = self._roots.target.python_minor
        sha256 = _OLDER_PIP_SHA256.get(python, _PIP_SHA256)
        key = cache_key(sha256, self._roots.python_key)
        if layer := self._cache.find("installed", key):
            return layer
        lacking = cache_key(self._upstream, to_json(self._roots.target), sha256)
        if self._cache.recall(lacking, RESOLUTION_SECONDS) is None:
            for wheel in self._catalogue.candidates("pip"):
                if ("sha256", sha256) in wheel.hashes:
                    return self._layer(key, wheel, PIP_PREFIX)
            self._cache.remember(lacking, "")
        return venv_seed(self._roots, "pip", PIP_PREFIX).layer

    def _recall(self, key: str) -> Environment | None:
        try:
            remembered = json.loads(self._cache.recall(key, RESOLUTION_SECONDS) or "")
            wheels = tuple(from_json(InstalledWheel, each) for each in remembered)
        except ValueError:
            return None
        layers = []
        for wheel in wheels:
            layer = self._cache.find("installed", wheel.layer_key)
            if layer is None or wheel.farm_wheels != self._farm_wheels(wheel.project):
                return None
            if wheel.from_upstream and self._farm.is_private(wheel.project):
                return None
            layers.append(layer)
        return Environment(wheels, tuple(layers))

    def _farm_wheels(self, project: str) -> tuple[str, ...]:
        return tuple(sorted(wheel.sha256 for wheel in self._farm.wheels(project) if not wheel.yanked))

    def _layer(self, key: str, wheel: Candidate, prefix: str) -> Path:
        return self._cache.entry(
            "installed",
            key,
            lambda layer: install_wheels(self._roots, [self._catalogue.download(wheel)], layer, prefix),
        )
