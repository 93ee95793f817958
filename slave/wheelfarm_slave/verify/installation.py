"""A wheel on a system like a fresh device: the target's Python with no compiler, and what is added to it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.text import one_line
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.environments import Environment
from wheelfarm_slave.building.errors import BuildError, NoWheelError, UnsatisfiableError
from wheelfarm_slave.building.installation import read_metadata, site_packages
from wheelfarm_slave.building.resolution import BuildRequirements
from wheelfarm_slave.building.source import applicable_requirement
from wheelfarm_slave.building.wheel_layers import venv_seed
from wheelfarm_slave.roots.apt import UnknownPackageError
from wheelfarm_slave.sandbox.root import ENVIRONMENT, Root
from wheelfarm_slave.wheel_edit.binaries import unpack

MAX_DEPENDENCY_BYTES = 64 * 2**20
"""A larger wheel is not fetched only to try an import."""
MAX_DEPENDENCIES = 200
"""Each is a layer of an overlay, which has at most 500. OctoPrint has over 60."""

_PROJECT = re.compile(r"[A-Za-z0-9._-]*")
_FOR_DEVELOPERS = re.compile(r"""extra *== *['"][\w.-]*?(?:test|dev|doc|lint|typ(?:e|ing)|bench)""")


def project_of(requirement: str) -> str:
    match = _PROJECT.match(requirement.strip())
    return canonicalize_name(match[0] if match else "")


@frozen
class Dependencies:
    """What a verdict needs to know about them."""

    optional: frozenset[str] = frozenset()
    """The projects that a user's extra may bring, or that it requires on other systems."""
    absent: frozenset[str] = frozenset()
    """Those that it requires, and that could not be installed."""
    direct: frozenset[str] = frozenset()
    """Those that it requires itself, and not through another."""
    error: str = ""
    """Why none could be installed, if it was not for want of wheels."""


class Installation:
    def __init__(self, wheel: Path, attempt: Attempt, scratch: Path) -> None:
        self.project = canonicalize_name(attempt.order.project)
        self.roots, self.limits, self._prepare = attempt.roots, attempt.limits, attempt.environment
        self.scratch, self.progress = scratch, attempt.slot.farm.progress
        self.site = site_packages(ENVIRONMENT, self.roots.target)
        self.layer = scratch / "wheel"
        self.folder = self.layer / self.site[1:]
        """Where to unpack the wheel."""
        self.folder.mkdir(parents=True)
        self.installed = Environment((), ())
        self.seeds: list[Path] = []
        self._required: tuple[str, ...] = ()
        optional, uninstallable = set(), set()
        for text in read_metadata(wheel).requires:
            try:
                if applicable_requirement(text, self.roots.target.markers):
                    self._required += (text,)
                elif not _FOR_DEVELOPERS.search(text):
                    optional.add(project_of(text))
            except BuildError:
                uninstallable.add(project_of(text))
        self.dependencies = Dependencies(frozenset(optional), frozenset(uninstallable))

    def install_dependencies(self, also: Sequence[str] = ()) -> None:
        """Add those that have a wheel of modest size. Nothing is built for this, or fails the wheel."""
        wanted, absent, why = (*self._required, *also), set(self.dependencies.absent), ""
        direct = frozenset({*absent, *map(project_of, wanted)}) - {self.project}
        # Each round but the last leaves out a project that has no wheel.
        for _ in range(MAX_DEPENDENCIES if wanted else 0):
            provided = (self.project, *self.installed.versions, *sorted(absent))
            needed = BuildRequirements(wanted, provided=provided, max_wheel_bytes=MAX_DEPENDENCY_BYTES)
            try:
                found = self._prepare(needed)
                if len(found.layers) > MAX_DEPENDENCIES:
                    raise BuildError(f"it has more than {MAX_DEPENDENCIES} dependencies")
                wheels, layers = self.installed.wheels + found.wheels, self.installed.layers + found.layers
                self.installed = Environment(wheels, layers)
                break
            except NoWheelError as error:
                absent |= set(map(project_of, error.requirements))
            except UnsatisfiableError as error:
                absent.add(project_of(error.requirement))
            except BuildError as error:
                why = one_line(error.cause)
                break
        absent |= direct - self.installed.versions.keys()
        self.dependencies = replace(self.dependencies, absent=frozenset(absent), direct=direct, error=why)

    def require_dependencies(self) -> None:
        """Install them all. Raises NoWheelError for those that the farm must build first."""
        self.installed = self._prepare(BuildRequirements(self._required, provided=(self.project,)))

    def add_setuptools(self) -> bool:
        """`python3 -m venv` installs it, up to Python 3.11. Returns whether it is new here."""
        if self.seeds or Version(self.roots.target.python) >= Version("3.12"):
            return False
        self.seeds = [venv_seed(self.roots, "setuptools", ENVIRONMENT).layer]
        return True

    def root(self, packages: Sequence[str]) -> Root:
        of_dependencies = self.installed.runtime_packages
        try:
            root = self.roots.runtime([*packages, *of_dependencies])
        except UnknownPackageError:
            # An imported dependency may name a package of another archive, which is no fault of this wheel.
            root = self.roots.runtime([*packages, *filter(self.roots.has_package, of_dependencies)])
        return root.with_layers(self.layer, *self.installed.layers, *self.seeds)


def fresh_device(wheel: Path, attempt: Attempt, scratch: Path) -> Installation:
    """With the wheel unpacked, and as many of its dependencies as can be had."""
    device = Installation(wheel, attempt, scratch)
    unpack(wheel, device.folder, limit_mb=attempt.order.limits.disk_mb)
    device.install_dependencies()
    return device


def libraries_inside(environment: Environment) -> set[str]:
    """The filenames of the libraries in its wheels. Each is found only once its project is imported."""
    return {path.name for layer in environment.layers for path in layer.rglob("*.so*")}
