"""The layer in which this machine's Python poses as the target's. `inside/posing.py` says how.

For Debian's Python, it is built from the same source. For another, it is the PC's variant of the
image or archive, or else Debian's of the same minor version.
"""

import ast
from pathlib import Path

from wheelfarm_slave.roots.host_binaries import (
    NATIVE_PREFIX,
    SCRIPTS,
    UnfitError,
    copy_file,
    link_folder,
    output_of,
    same_source,
    transplant,
    write_file,
    write_link,
    write_script,
)
from wheelfarm_slave.roots.other_python import interpreter, standard_library
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.root import ENVIRONMENT, Root

EMULATED_PYTHON = f"{ENVIRONMENT}/bin/python-emulated"
_HOME = f"{NATIVE_PREFIX}/python"
UNPOSED_PYTHON = f"{_HOME}/bin/python3"
"""The same program on its own standard library. It describes this machine."""
_MODULE = "_wheelfarm_posing"
_MACHINE_MODULES = ("_ctypes", "_test", "_xx", "xx")
"""These tell the sizes of C types. Without a native build, importing one starts the emulated Python."""


def python_versions(root: Root) -> dict[str, str]:
    name = f"python{root.target.python_minor}"
    if root.target.has_own_python:
        return {name: root.target.python}
    return {name: root.packages[name]} if name in root.packages else {}


def make_python_layer(twin: Roots, root: Root, layer: Path) -> None:
    target, donor = root.target, twin.runtime()
    [(python, version)] = python_versions(root).items()
    if not target.has_own_python and not same_source(version, donor.packages[python]):
        raise UnfitError(f"{python} is at {donor.packages[python]}, and the root has {version}")
    ask = f"python - <<'END'\n{(SCRIPTS / 'python_facts.py').read_text()}END"
    answers = output_of(root, ask, layer)
    facts = ast.literal_eval(answers.partition("\n")[0])

    site = f"{ENVIRONMENT}/lib/{python}/site-packages"
    write_script(layer, f"{site}/{_MODULE}.py", "posing.py")
    twin.byte_compile(layer, site)
    # Python reads these files in the order of their names.
    write_file(layer, f"{site}/00-posing.pth", f"import {_MODULE}; {_MODULE}.pose({facts!r})\n")
    _place_programs(donor, root, layer)
    modules = f"{_HOME}/lib/{python}/lib-dynload"
    for module in (layer / modules[1:]).glob("*.so"):
        if not module.name.startswith(_MACHINE_MODULES):
            place = f"{standard_library(target)}/lib-dynload/{module.name}"
            write_link(layer, place, f"{modules}/{module.name}")

    posed = output_of(root.with_layers(layer), ask, layer)
    for theirs, ours in zip(answers.splitlines(), posed.splitlines(), strict=False):
        if theirs != ours:
            raise UnfitError(f"the native one answers {ours[:100]}, and the target's {theirs[:100]}")


def _place_programs(donor: Root, root: Root, layer: Path) -> None:
    python = f"python{root.target.python_minor}"
    # Python finds its environment by the path that it was started from, and 3.9 by where that leads.
    program = f"{ENVIRONMENT}/native/.python"
    transplant(donor, dict.fromkeys((program, UNPOSED_PYTHON), interpreter(donor.target)), layer, "python")
    library = standard_library(donor.target)
    link_folder(donor, library, layer, f"{_HOME}/lib/{python}")
    # The official images' program is only a few lines around this library.
    shared = f"lib{python}.so.1.0"
    if donor.resolve(source := f"{Path(library).parent}/{shared}"):
        copy_file(donor, source, layer, f"{_HOME}/{shared}")
    # Modules such as os are also built into the program, and may be of another release than the target's.
    options = "-Xfrozen_modules=off" if root.target.has_own_python else ""
    for name in ("python", "python3", python):
        native, emulated = f"{ENVIRONMENT}/native/{name}", f"{ENVIRONMENT}/bin/{name}-emulated"
        write_link(layer, native, program)
        write_link(layer, emulated, interpreter(root.target))
        script = f"{ENVIRONMENT}/bin/{name}"
        write_script(layer, script, "python.sh", native=f"{native} {options}", emulated=emulated)
