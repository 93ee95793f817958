"""Layers that spare an emulated build most of its emulation.

Each holds this machine's build of some of the root's programs, from the same source, set up to describe the
target. It is tried against the root's own when it is made. What a build compiles still runs as the target.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path

from wheelfarm_common.model.frozen import frozen
from wheelfarm_slave.roots import cross_compilers, host_binaries, native_programs, native_python, native_rust
from wheelfarm_slave.roots.apt import archive_key
from wheelfarm_slave.roots.cache import cache_key
from wheelfarm_slave.roots.host_binaries import SCRIPTS, UnfitError
from wheelfarm_slave.roots.other_python import interpreter
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.host_programs import remove_tree
from wheelfarm_slave.sandbox.root import Root

SHELL = "pip and the shell"
PYTHON = "Python"
CMAKE = "cmake"
_REFUSAL = "refusal"


@frozen
class _Tool:
    name: str
    versions: Callable[[Root], Mapping[str, str]]
    """The root's packages that it stands in for. With none, it has no layer."""
    make: Callable[[Roots, Root, Path], None]


def _versions(names: Collection[str], root: Root) -> dict[str, str]:
    return {name: root.packages[name] for name in names if name in root.packages}


# Each is made and tried on top of those before it.
_TOOLS = (
    _Tool(SHELL, partial(_versions, native_programs.SHELL_PROGRAMS), native_programs.make_shell_layer),
    _Tool("the compilers", cross_compilers.toolchain_versions, cross_compilers.make_cross_layer),
    _Tool("the gcc driver", cross_compilers.driver_versions, cross_compilers.make_driver_layer),
    _Tool("pkg-config", partial(_versions, ["pkgconf-bin"]), native_programs.make_pkg_config_layer),
    *(
        _Tool(package, partial(_versions, [package]), partial(native_programs.make_tool_layer, package))
        for package in native_programs.BUILD_TOOLS
    ),
    _Tool("autotools", native_programs.autotools_versions, native_programs.make_autotools_layer),
    _Tool("Rust", native_rust.rust_versions, native_rust.make_rust_layer),
    _Tool(PYTHON, native_python.python_versions, native_python.make_python_layer),
)


@frozen
class Toolbox:
    root: Root
    native: tuple[str, ...] = ()
    """The names of the tools that run natively."""
    refusals: tuple[str, ...] = ()
    """For the log: what stays emulated, and why."""

    @property
    def python(self) -> str:
        """The quickest interpreter for work that does not depend on the architecture."""
        # pip checks Requires-Python against the Python that it runs on.
        if PYTHON in self.native:
            return native_python.UNPOSED_PYTHON
        if SHELL in self.native and not self.root.target.has_own_python:
            return native_programs.PLAIN_PYTHON
        return interpreter(self.root.target)

    @property
    def variables(self) -> dict[str, str]:
        file = self.root.locate(native_programs.VARIABLES)
        variables = dict(line.split("=", 1) for line in file.read_text().splitlines()) if file else {}
        if PYTHON in self.native and self.root.target.has_own_python:
            variables["WHEELFARM_PYTHON_VERSION"] = self.root.target.python
        return variables

    @property
    def remark(self) -> str:
        return "\n".join(
            [*([f"run natively: {', '.join(self.native)}"] if self.native else []), *self.refusals]
        )


def with_native_tools(roots: Roots, root: Root, without: Collection[str] = ()) -> Toolbox:
    """The build root with native tools on top, as far as its target and this machine allow."""
    if (twin := roots.twin) is None:
        return Toolbox(root)
    archives = [archive_key(roots.target), archive_key(twin.target), roots.target.architecture]
    # Each tool is tried in the root, so what holds with one Python may not hold with another.
    archives += [each.sha256 or each.location for each in roots.target.tarballs]
    native, refusals = [], []
    for tool in _TOOLS:
        if tool.name in without or not (versions := dict(tool.versions(root))):
            continue
        donor = roots.python_twin if tool.name == PYTHON else twin
        if donor is None:
            refusals.append(
                f"emulated: Python, since there is no {roots.target.python_minor} for this machine"
            )
            continue
        key = cache_key(archives, tool.name, versions, _source_digest(tool.make))
        content = roots.cache.entry("native-tools", key, partial(_make_or_refuse, tool, donor, root))
        if not (content / _REFUSAL).exists():
            native.append(tool.name)
            root = root.with_layers(content / "layer")
            continue
        refusals.append(f"emulated: {tool.name}, since {(content / _REFUSAL).read_text()}")
        # The other layers' scripts need the native shell.
        if tool.name == SHELL:
            break
    return Toolbox(root, tuple(native), tuple(refusals))


@functools.cache
def _source_digest(make: Callable[..., None]) -> str:
    """Of the code and scripts that make a layer. Another version of wheelfarm may share the cache."""
    code = Path(inspect.getfile(make.func if isinstance(make, partial) else make)).read_text()
    scripts = [path.read_text() for path in sorted(SCRIPTS.iterdir()) if path.name in code]
    return cache_key(code, scripts, Path(host_binaries.__file__).read_text())


def _make_or_refuse(tool: _Tool, twin: Roots, root: Root, content: Path) -> None:
    """A refusal is cached too, or every build would try again."""
    twin.progress(f"setting up {tool.name} to run natively for {root.target.name}")
    (content / "layer").mkdir()
    try:
        tool.make(twin, root, content / "layer")
    except UnfitError as refusal:
        remove_tree(content / "layer")
        (content / _REFUSAL).write_text(str(refusal))
