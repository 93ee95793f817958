"""The layer in which this machine's Python poses as the target's. `inside/posing.py` says how."""

import ast
from pathlib import Path

from wheelfarm_slave.roots.host_binaries import (
    NATIVE_PREFIX,
    SCRIPTS,
    UnfitError,
    output_of,
    same_source,
    write_file,
    write_link,
    write_script,
)
from wheelfarm_slave.roots.native_programs import PLAIN_PYTHON
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.root import ENVIRONMENT, Root

EMULATED_PYTHON = f"{ENVIRONMENT}/bin/python-emulated"
_MODULE = "_wheelfarm_posing"
_MACHINE_MODULES = ("_ctypes", "_test", "_xx", "xx")
"""These tell the sizes of C types. Without a native build, importing one starts the emulated Python."""


def python_versions(root: Root) -> dict[str, str]:
    """Only Debian's Python has a build for this machine from the same source."""
    name = f"python{root.target.python_minor}"
    return {name: root.packages[name]} if name in root.packages and not root.target.python_archive else {}


def make_python_layer(twin: Roots, root: Root, layer: Path) -> None:
    [(python, version)] = python_versions(root).items()
    if not same_source(version, own := twin.runtime().packages[python]):
        raise UnfitError(f"{python} is at {own}, and the root has {version}")
    ask = f"python - <<'END'\n{(SCRIPTS / 'python_facts.py').read_text()}END"
    answers = output_of(root, ask, layer)
    facts = ast.literal_eval(answers.partition("\n")[0])

    site = f"{ENVIRONMENT}/lib/{python}/site-packages"
    write_script(layer, f"{site}/{_MODULE}.py", "posing.py")
    twin.byte_compile(layer, site)
    # Python reads these files in the order of their names.
    write_file(layer, f"{site}/00-posing.pth", f"import {_MODULE}; {_MODULE}.pose({facts!r})\n")
    for name in ("python", "python3", python):
        # Python finds its environment by the path that it was started from.
        native, emulated = f"{ENVIRONMENT}/native/{name}", f"{ENVIRONMENT}/bin/{name}-emulated"
        write_link(layer, native, PLAIN_PYTHON)
        write_link(layer, emulated, "/usr/bin/python3")
        write_script(layer, f"{ENVIRONMENT}/bin/{name}", "python.sh", native=native, emulated=emulated)
    modules = f"lib/{python}/lib-dynload"
    for folder in root.folders:
        for module in (folder / NATIVE_PREFIX[1:] / modules).glob("*.so"):
            if not module.name.startswith(_MACHINE_MODULES):
                write_link(layer, f"/usr/{modules}/{module.name}", f"{NATIVE_PREFIX}/{modules}/{module.name}")

    posed = output_of(root.with_layers(layer), ask, layer)
    for theirs, ours in zip(answers.splitlines(), posed.splitlines(), strict=False):
        if theirs != ours:
            raise UnfitError(f"the native one answers {ours[:100]}, and the target's {theirs[:100]}")
