"""A wheel on a system like a fresh device: the target's Python with no compiler, and what is added to it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfarm_common.model.text import one_line
from wheelfarm_slave.building.environments import Environment
from wheelfarm_slave.building.errors import BuildError, NoWheelError, UnsatisfiableError
from wheelfarm_slave.building.installation import site_packages
from wheelfarm_slave.building.resolution import BuildRequirements
from wheelfarm_slave.building.source import applicable_requirement
from wheelfarm_slave.building.wheel_layers import venv_seed
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.root import ENVIRONMENT, Root

MAX_DEPENDENCY_BYTES = 64 * 2**20
"""A larger wheel is not fetched only to try an import."""
MAX_DEPENDENCIES = 200
"""Each is a layer of an overlay, which has at most 500. OctoPrint has over 60."""

_PROJECT = re.compile(r"[A-Za-z0-9._-]*")
_FOR_DEVELOPERS = re.compile(r"""extra *== *['"][\w.-]*?(?:test|dev|doc|lint|typ(?:e|ing)|bench)""")
_NO_WHEELS = Environment((), ())


def project_of(requirement: str) -> str:
    match = _PROJECT.match(requirement.strip())
    return canonicalize_name(match[0] if match else "")


@dataclass(frozen=True)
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
    def __init__(
        self,
        project: str,
        declared: Sequence[str],
        roots: Roots,
        environment: Callable[[BuildRequirements], Environment],
        scratch: Path,
    ) -> None:
        self.project = canonicalize_name(project)
        self.roots = roots
        self.scratch = scratch
        self.site = site_packages(ENVIRONMENT, roots.target)
        self.layer = scratch / "wheel"
        self.folder = self.layer / self.site[1:]
        """Where to unpack the wheel."""
        self.folder.mkdir(parents=True)
        self.installed: Environment | None = None
        """The wheels of its dependencies, once they were asked for."""
        self.requirements: list[str] = []
        self._environment = environment
        self.seeds: list[Path] = []
        optional, absent = set(), set()
        for text in declared:
            try:
                if applicable_requirement(text, roots.target.markers):
                    self.requirements.append(text)
                elif not _FOR_DEVELOPERS.search(text):
                    optional.add(project_of(text))
            except BuildError:
                absent.add(project_of(text))
        direct = frozenset({*absent, *map(project_of, self.requirements)}) - {self.project}
        self.dependencies = Dependencies(frozenset(optional), frozenset(absent), direct)

    def install_dependencies(self) -> None:
        """Install those that have a wheel. Nothing is built for this, and nothing here fails the wheel."""
        if self.installed is not None:
            return
        self.installed, absent, why = _NO_WHEELS, set(self.dependencies.absent), ""
        for _ in range(MAX_DEPENDENCIES if self.requirements else 0):
            try:
                found = self._prepare(sorted(absent), MAX_DEPENDENCY_BYTES)
            except NoWheelError as error:
                absent |= set(map(project_of, error.requirements))
            except UnsatisfiableError as error:
                absent.add(project_of(error.requirement))
            except BuildError as error:
                why = one_line(error.cause)
                break
            else:
                if len(found.layers) > MAX_DEPENDENCIES:
                    found, why = _NO_WHEELS, f"it has more than {MAX_DEPENDENCIES} dependencies"
                self.installed = found
                break
        absent |= self.dependencies.direct - self.installed.versions.keys()
        self.dependencies = replace(self.dependencies, absent=frozenset(absent), error=why)

    def require_dependencies(self) -> None:
        """Install them all. Raises NoWheelError for those that the farm must build first."""
        if self.installed is None or self.dependencies.absent:
            self.installed = self._prepare([], None)
            self.dependencies = replace(self.dependencies, absent=frozenset(), error="")

    def add_requirements(self, projects: Sequence[str]) -> None:
        """Also install these, as far as they have wheels."""
        self.requirements += [name for name in projects if name != self.project]
        self.dependencies = replace(
            self.dependencies, direct=frozenset(map(project_of, self.requirements)) - {self.project}
        )
        self.installed = None
        self.install_dependencies()

    def add_setuptools(self) -> bool:
        """`python3 -m venv` installs it, up to Python 3.11. Returns whether it is new here."""
        if self.seeds or Version(self.roots.target.python) >= Version("3.12"):
            return False
        self.seeds = [venv_seed(self.roots, "setuptools", ENVIRONMENT).layer]
        return True

    def libraries_in_dependencies(self) -> set[str]:
        self.install_dependencies()
        return {path.name for layer in (self.installed or _NO_WHEELS).layers for path in layer.rglob("*.so*")}

    def root(self, packages: Sequence[str]) -> Root:
        installed = self.installed or _NO_WHEELS
        root = self.roots.runtime([*packages, *installed.runtime_packages])
        return root.with_layers(self.layer, *installed.layers, *self.seeds)

    def _prepare(self, left_out: Sequence[str], max_bytes: int | None) -> Environment:
        provided = (self.project, *left_out)
        needed = BuildRequirements(tuple(self.requirements), provided=provided, max_wheel_bytes=max_bytes)
        return self._environment(needed)
