"""Layers that spare an emulated build most of its emulation.

What does the same on every architecture runs natively, from the same Debian release: the compilers proper,
the shell and its tools, and the Python that runs pip. The package's own Python code, and whatever it compiles
and runs, still see only the target.
"""

import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from wheelfarm_common.model.text import one_line
from wheelfarm_slave.roots.apt import archive_key
from wheelfarm_slave.roots.cache import cache_key
from wheelfarm_slave.roots.cross_compilers import make_cross_layer, toolchain_versions
from wheelfarm_slave.roots.host_binaries import NATIVE_PREFIX, UnfitError, transplant
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.host_programs import remove_tree
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.sandbox.runner import capture

SWITCH = "WHEELFARM_NATIVE_TOOLS"
"""A recipe that sets this variable to 0 gets a wholly emulated build."""

# Not uname or bash, which tell the architecture, nor ls, in which some tools look for the C library.
_PORTABLE_PROGRAMS = (
    *("basename", "cat", "ccache", "chmod", "cp", "cut", "dash", "dirname", "expr", "grep", "ln", "make"),
    *("mawk", "mkdir", "mv", "rm", "sed", "sort", "touch", "tr"),
)
_PYTHON = f"{NATIVE_PREFIX}/bin/python3"
# For autoconf and libtool alone, which spend most of their time in the shell, and ask uname for the machine.
_CONFIG_SHELL = f"{NATIVE_PREFIX}/bin/bash"
_PROGRAMS = {f"/usr/bin/{name}": f"/usr/bin/{name}" for name in _PORTABLE_PROGRAMS} | {
    _PYTHON: "/usr/bin/python3",
    _CONFIG_SHELL: "/usr/bin/bash",
}
_REFUSAL = "refusal"
_TOOLS = "pip and the shell"
_COMPILERS = "the compilers"


@dataclass(frozen=True)
class Toolbox:
    root: Root
    python: str = "/usr/bin/python3"
    """The quickest interpreter for work that does not depend on the architecture."""
    remark: str = ""
    """For the log: what runs natively."""

    @property
    def variables(self) -> dict[str, str]:
        return {"CONFIG_SHELL": _CONFIG_SHELL} if self.root.resolve(_CONFIG_SHELL) else {}


def with_native_tools(roots: Roots, root: Root, environment: Mapping[str, str]) -> Toolbox:
    """The build root with native tools on top, as far as its target and this machine allow."""
    twin = roots.twin
    if twin is None or environment.get(SWITCH) == "0":
        return Toolbox(root)
    archives = [archive_key(roots.target), archive_key(twin.target)]
    toolbox, remarks = Toolbox(root), []
    for what, versions, make in (
        (_TOOLS, _PROGRAMS, _make_tools_layer),
        (_COMPILERS, toolchain_versions(root), make_cross_layer),
    ):
        key = cache_key(archives, what, versions)
        content = roots.cache.entry("native-tools", key, partial(_make_or_refuse, make, what, twin, root))
        if (content / _REFUSAL).exists():
            remarks.append(f"{what} are emulated, since {(content / _REFUSAL).read_text()}")
        else:
            remarks.append(f"{what} run natively")
            python = _PYTHON if what == _TOOLS else toolbox.python
            toolbox = Toolbox(toolbox.root.with_layers(content / "layer"), python)
    return replace(toolbox, remark="; ".join(remarks))


def _make_or_refuse(
    make: Callable[[Roots, Root, Path], None], what: str, twin: Roots, root: Root, content: Path
) -> None:
    """A refusal is cached too, or every build would try again."""
    twin.progress(f"setting up {what} to run natively for {root.target.name}")
    (content / "layer").mkdir()
    try:
        make(twin, root, content / "layer")
    except UnfitError as refusal:
        remove_tree(content / "layer")
        (content / _REFUSAL).write_text(str(refusal))


def _make_tools_layer(twin: Roots, root: Root, layer: Path) -> None:
    donor = twin.runtime(["ccache", "make"])
    transplant(donor, _PROGRAMS, layer, "tools")
    library = f"lib/python{twin.target.python_minor}"
    for folder in donor.folders[::-1]:
        if (folder / "usr" / library).is_dir():
            copy = layer / NATIVE_PREFIX[1:] / library
            shutil.copytree(
                folder / "usr" / library, copy, copy_function=_link_over, ignore=_links, dirs_exist_ok=True
            )
    trial = f"{_PYTHON} -ISc 'import bz2, hashlib, lzma, ssl' && ccache --version && make --version"
    ending, output = capture(root.with_layers(layer), [_CONFIG_SHELL, "-c", trial], scratch=layer.parent)
    if ending.exit_status:
        raise UnfitError(f"the native ones do not start: {one_line(output)}")


def _links(folder: str, names: list[str]) -> list[str]:
    """Links that lead out of the standard library."""
    return [
        name
        for name in names
        if Path(folder, name).is_symlink() and "/" in str(Path(folder, name).readlink())
    ]


def _link_over(source: str, destination: str) -> None:
    Path(destination).unlink(missing_ok=True)
    os.link(Path(source).resolve(), destination)
