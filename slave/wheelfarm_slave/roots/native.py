"""Layers that spare an emulated build most of its emulation.

What does the same on every architecture runs natively, from the same Debian release: the compilers proper,
the shell and its tools, and the Python that runs pip. The package's own Python code, and whatever it compiles
and runs, still see only the target.
"""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wheelfarm_slave.roots.cache import cache_key
from wheelfarm_slave.roots.cross_compilers import make_cross_layer, toolchain_versions
from wheelfarm_slave.roots.root import Root
from wheelfarm_slave.roots.roots import Roots
from wheelfarm_slave.roots.sources import archive_key
from wheelfarm_slave.roots.transplanting import NATIVE_PREFIX, transplant
from wheelfarm_slave.sandbox.programs import remove_tree

SWITCH = "WHEELFARM_NATIVE_TOOLS"
"""A recipe that sets this variable to 0 gets a wholly emulated build."""

# Not uname or bash, which tell the architecture, nor ls, in which some tools look for the C library.
_PORTABLE_PROGRAMS = (
    *("basename", "cat", "ccache", "chmod", "cp", "cut", "dash", "dirname", "expr", "grep", "ln", "make"),
    *("mawk", "mkdir", "mv", "rm", "sed", "sort", "touch", "tr"),
)
_PYTHON = f"{NATIVE_PREFIX}/bin/python3"
_REFUSAL = "refusal"


@dataclass(frozen=True)
class Toolbox:
    root: Root
    python: str = "/usr/bin/python3"
    """The quickest interpreter for work that does not depend on the architecture."""
    remark: str = ""
    """For the log: what runs natively."""


def with_native_tools(roots: Roots, root: Root, environment: Mapping[str, str]) -> Toolbox:
    """The build root with native tools on top, as far as its target and this machine allow."""
    twin = roots.twin
    if twin is None or environment.get(SWITCH) == "0":
        return Toolbox(root)
    pair = [archive_key(roots.target), archive_key(twin.target)]
    tools = roots.cache.entry("native", cache_key(pair, _PORTABLE_PROGRAMS), partial(_make_tools, twin))
    compilers = roots.cache.entry(
        "native", cache_key(pair, toolchain_versions(root)), partial(_make_compilers, twin, root)
    )
    if (compilers / _REFUSAL).exists():
        remark = f"the compilers are emulated, since {(compilers / _REFUSAL).read_text()}"
        return Toolbox(root.with_layers(tools), _PYTHON, remark)
    remark = "pip, the shell and cross builds of the root's compilers run natively"
    return Toolbox(root.with_layers(tools, compilers / "layer"), _PYTHON, remark)


def _make_tools(twin: Roots, layer: Path) -> None:
    donor = twin.runtime(["ccache", "make", "patchelf"])
    programs = {f"/usr/bin/{name}": f"/usr/bin/{name}" for name in _PORTABLE_PROGRAMS}
    transplant(donor, {**programs, _PYTHON: "/usr/bin/python3"}, layer, "tools")
    library = f"lib/python{twin.target.python_minor}"
    for folder in donor.folders[::-1]:
        if (folder / "usr" / library).is_dir():
            shutil.copytree(
                folder / "usr" / library,
                layer / NATIVE_PREFIX[1:] / library,
                copy_function=_link_over,
                ignore=_links,
                dirs_exist_ok=True,
            )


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


def _make_compilers(twin: Roots, root: Root, content: Path) -> None:
    twin.progress(f"setting up native compilers for {root.target.name}")
    (content / "layer").mkdir()
    if refusal := make_cross_layer(twin, root, content / "layer"):
        remove_tree(content / "layer")
        (content / _REFUSAL).write_text(refusal)
