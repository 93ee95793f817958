"""Installing wheels into a layer, and the layers of what `python3 -m venv` installs."""

from collections.abc import Iterable
from pathlib import Path

from wheelfarm_common.model.frozen import frozen
from wheelfarm_slave.building.installation import install_wheel, site_packages
from wheelfarm_slave.roots import other_python
from wheelfarm_slave.roots.cache import cache_key
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.root import Root

CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


@frozen
class Seed:
    """A project that `python3 -m venv` installs, such as pip."""

    wheel: Path
    layer: Path


def venv_seed(roots: Roots, project: str, prefix: str) -> Seed:
    """In the version that comes with the target's Python, or else with its distribution."""
    root, pattern = roots.runtime(), f"{project}-*.whl"
    bundled = root.locate(f"{other_python.standard_library(roots.target)}/ensurepip/_bundled")
    if bundled and (wheel := max(bundled.glob(pattern), default=None)):
        version = wheel.name
    else:
        # bullseye's pip is not whole without twenty other wheels.
        supplier = roots.tools if roots.target.suite == "bullseye" else roots
        root = supplier.runtime([package := f"python3-{project}-whl"])
        wheel, version = max(_files_in(root, f"usr/share/python-wheels/{pattern}")), root.packages[package]

    def make(layer: Path) -> None:
        install_wheels(roots, [wheel], layer, prefix)
        _write_certificates(root, layer)

    key = cache_key("seed", project, version, prefix, roots.python_key)
    return Seed(wheel, roots.cache.entry("installed", key, make))


def _files_in(root: Root, pattern: str) -> list[Path]:
    return sorted(file for layer in root.folders for file in layer.glob(pattern))


def _write_certificates(root: Root, layer: Path) -> None:
    """trixie's pip does not start without the bundle that installing ca-certificates would have written."""
    if certificates := _files_in(root, "usr/share/ca-certificates/mozilla/*.crt"):
        bundle = layer / CERTIFICATES[1:]
        bundle.parent.mkdir(parents=True)
        bundle.write_bytes(b"\n".join(file.read_bytes() for file in certificates))


def install_wheels(roots: Roots, wheels: Iterable[Path], layer: Path, prefix: str) -> None:
    for wheel in wheels:
        install_wheel(wheel, layer, prefix, roots.target)
    roots.byte_compile(layer, site_packages(prefix, roots.target))
