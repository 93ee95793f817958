"""A device's virtual environment, as cached layers. The PC installs and byte-compiles its wheels."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from packaging.version import Version

from wheelfarm_common.system import host
from wheelfarm_slave.building.locked_wheels import LockedWheel, choose_wheels
from wheelfarm_slave.building.wheel_layers import install_wheels, venv_seed
from wheelfarm_slave.roots.cache import cache_key
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.root import ENVIRONMENT, Root

_LARGE_WHEEL_BYTES = 2**20
_MAX_OWN_LAYERS = 100
"""An overlay has at most 500 layers."""
_CONFIGURATION = f"{ENVIRONMENT}/pyvenv.cfg"


def device_root(roots: Roots, debian_packages: Sequence[str], wheels: Path | None) -> Root:
    """The runtime root with what `python3 -m venv` makes, and in that the wheels which the folder pins."""
    # bullseye's python3-venv brings distutils, without which pip does not start on Python 3.9.
    needs_distutils = roots.target.suite == "bullseye" and not roots.target.has_own_python
    root = roots.runtime([*debian_packages, "python3-distutils"] if needs_distutils else debian_packages)
    projects = ["pip", "setuptools"] if Version(roots.target.python) < Version("3.12") else ["pip"]
    seeds = [venv_seed(roots, project, ENVIRONMENT) for project in projects]
    seed_layers = {LockedWheel.of_file(seed.wheel): seed.layer for seed in seeds}
    chosen = choose_wheels(wheels, roots.target, list(seed_layers)) if wheels else list(seed_layers)
    # Whoever asks for one of Debian's Python modules makes the environment with --system-site-packages.
    sees_system = any(name.startswith("python3-") for name in debian_packages)
    return root.with_layers(
        _configuration_layer(roots, root, sees_system),
        *_wheel_layers(roots, [wheel for wheel in chosen if wheel not in seed_layers]),
        *(seed_layers[wheel] for wheel in chosen if wheel in seed_layers),
    )


def _wheel_layers(roots: Roots, wheels: Sequence[LockedWheel]) -> list[Path]:
    """A large wheel has a layer of its own, which outlasts a change to any other pin.

    The small ones share a layer, since making each would take longer than installing them all.
    """
    large = [wheel for wheel in wheels if wheel.path.stat().st_size >= _LARGE_WHEEL_BYTES][:_MAX_OWN_LAYERS]
    groups = [[wheel] for wheel in large]
    if small := [wheel for wheel in wheels if wheel not in large]:
        groups.insert(0, small)
    with ThreadPoolExecutor(host.cores()) as pool:
        return list(pool.map(partial(_layer_of, roots), groups))


def _layer_of(roots: Roots, wheels: Sequence[LockedWheel]) -> Path:
    # For one wheel, this is the key under which a slave has installed it to verify a build.
    key = cache_key(*(cache_key(wheel.path.name, wheel.sha256) for wheel in wheels), roots.python_key)
    files = [wheel.path for wheel in wheels]
    return roots.cache.entry("installed", key, lambda layer: install_wheels(roots, files, layer, ENVIRONMENT))


def _configuration_layer(roots: Roots, root: Root, sees_system: bool) -> Path:
    original = root.locate(_CONFIGURATION)
    assert original
    text = re.sub(r"(?<=include-system-site-packages = )\w+", str(sees_system).lower(), original.read_text())

    def make(layer: Path) -> None:
        (layer / ENVIRONMENT[1:]).mkdir(parents=True)
        (layer / _CONFIGURATION[1:]).write_text(text)

    return roots.cache.entry("installed", cache_key(_CONFIGURATION, text), make)
