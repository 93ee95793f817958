"""The compilers, the assembler and the linker of an emulated root, swapped for their cross builds.

The headers and libraries stay the target's. A swap is kept only if the versions match and probes come out the
same, byte for byte. There is one exception, which `make_cross_layer` explains.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wheelfarm_common.model.text import one_line
from wheelfarm_slave.roots.host_binaries import (
    NATIVE_PREFIX,
    UnfitError,
    copy_file,
    in_place,
    keep_emulated,
    matching_donor,
    transplant,
    write_link,
    write_script,
)
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.sandbox.runner import capture

_COMPILERS = ("cc1", "cc1plus", "f951", "lto1")
_DRIVERS = ("cpp", "gcc", "g++", "gfortran")
_BINUTILS = ("as", "ld.bfd", "ld.gold", "ar", "nm", "ranlib", "objcopy", "objdump", "readelf", "strip")
_LINKER_PLUGIN = "liblto_plugin.so"
_SOURCES = {
    "probe.c": "#include <stdio.h>\n#include <time.h>\n"
    "double probe(int n, long long m, double x) {\n"
    "  char text[LENGTH]; long double wide = x;\n"
    '  snprintf(text, n, "%zu %lld", sizeof(time_t), m / n);\n'
    "  for (int i = 0; i < n; i++) wide = wide * x + text[i];\n"
    "  return wide;\n}\n"
    "int main(int count, char **words) { return probe(count, 1, 2); }\n",
    "probe.cpp": "#include <exception>\nstruct Failure : std::exception {};\n"
    "int twice(int n) { if (n < 0) throw Failure(); return 2 * n; }\n",
    "probe.f90": "real function total(x)\nreal :: x(:)\ntotal = sum(x * x)\nend function\n",
}
_PROBE = """
flags="-O2 -g -fno-ident"
mkdir made
gcc $flags -fPIC -DLENGTH=n -c probe.c -o c.o
g++ $flags -fPIC -c probe.cpp -o cpp.o
# gfortran would record the folder of its own modules, which a cross driver reaches by another path.
if [ -e /usr/bin/gfortran ]; then gfortran $flags -gno-record-gcc-switches -fPIC -c probe.f90 -o fortran.o; fi
g++ -shared *.o -o made/library
gcc c.o -o made/program
gcc $flags -fPIC -fstack-protector-strong -DLENGTH=64 -c probe.c -o made/protected-array
gcc $flags -fPIC -fstack-protector-strong -DLENGTH=n -c probe.c -o made/protected-alloca
gcc -E -dM -xc /dev/null | sort > made/macros
"""


def toolchain_versions(root: Root) -> dict[str, str]:
    """The root's packages that have a cross build, with their versions."""
    major = _major(root)
    names = ("binutils", f"gcc-{major}", f"g++-{major}", f"gfortran-{major}")
    return {name: root.packages[name] for name in names if name in root.packages}


def driver_versions(root: Root) -> dict[str, str]:
    """The cross driver is of use only with the cross compilers."""
    return toolchain_versions(root) if root.resolve(f"{NATIVE_PREFIX}/cross") else {}


def make_cross_layer(twin: Roots, root: Root, layer: Path) -> None:
    """Fill the layer with stand-ins for the build root's compilers proper, or raise UnfitError.

    Debian 12's gcc for aarch64 got the fix for CVE-2023-4039, and its cross build did not. The fix moves a
    stack-protected function's variables below its saved registers. Both layouts follow the same ABI, and
    protect arrays of a fixed size alike, so that difference is accepted. Only the new one protects alloca and
    variable-length arrays, so the target's own compiler still gets the files that have those.
    """
    with ThreadPoolExecutor(1) as pool:
        emulated = pool.submit(_probe, root, layer.parent)
        compilers = _swap_compilers(_donor(twin, root), root, layer)
        differing = _differing(_probe(root.with_layers(layer), layer.parent), emulated.result())
    if differing == {"protected-array", "protected-alloca"} and root.target.architecture == "aarch64":
        for compiler in compilers:
            native = f"{NATIVE_PREFIX}/cross/{Path(compiler).name}"
            (layer / compiler[1:]).rename(layer / native[1:])
            emulated_path = keep_emulated(root, compiler, layer)
            write_script(layer, compiler, "guard_stack.sh", native=native, emulated=emulated_path)
        differing = _differing(_probe(root.with_layers(layer), layer.parent), emulated.result())
        differing.discard("protected-array")
    _refuse_differences(differing)


def make_driver_layer(twin: Roots, root: Root, layer: Path) -> None:
    """The same for `gcc` itself, which holds an archive's defaults, such as ARMv6 in Raspberry Pi OS."""
    donor, triplet, major = _donor(twin, root), root.target.machine.triplet, _major(root)
    programs = _counterparts(donor, root, ("collect2", "lto-wrapper"))
    home = f"/usr/lib/gcc/{triplet}/{major}"
    folders = f"-B{home}/ -B{home}/../../../{triplet}/"
    for name in _DRIVERS:
        path, native = f"/usr/bin/{triplet}-{name}-{major}", f"{NATIVE_PREFIX}/driver/{name}"
        if own := root.resolve(path):
            programs[native] = path
            emulated = keep_emulated(root, own, layer)
            write_script(layer, own, "gcc_driver.sh", native=native, emulated=emulated, folders=folders)
    transplant(donor, programs, layer, "driver")
    _refuse_differences(_differing(_probe(root.with_layers(layer), layer.parent), _probe(root, layer.parent)))


def _major(root: Root) -> str:
    return root.packages["gcc"].rpartition(":")[2].partition(".")[0]


def _donor(twin: Roots, root: Root) -> Root:
    triplet = root.target.machine.triplet.replace("_", "-")
    return matching_donor(
        twin, {f"{name}-{triplet}": each for name, each in toolchain_versions(root).items()}
    )


def _counterparts(donor: Root, root: Root, names: tuple[str, ...]) -> dict[str, str]:
    """The donor's path for each of gcc's internal files that the root has."""
    pairs = (
        (root.resolve(f"{base}/gcc/{place}"), f"{base}/gcc-cross/{place}")
        for base in ("/usr/lib", "/usr/libexec")
        for place in (f"{root.target.machine.triplet}/{_major(root)}/{name}" for name in names)
    )
    return {own: cross for own, cross in pairs if own and donor.resolve(cross)}


def _swap_compilers(donor: Root, root: Root, layer: Path) -> list[str]:
    """Gives the paths of the compilers proper."""
    triplet, major = root.target.machine.triplet, _major(root)
    for own, cross in _counterparts(donor, root, (_LINKER_PLUGIN,)).items():
        copy_file(donor, cross, layer, own)
    compilers = _counterparts(donor, root, _COMPILERS)
    binutils = in_place(root, filter(donor.resolve, (f"/usr/bin/{triplet}-{name}" for name in _BINUTILS)))
    transplant(donor, compilers | binutils, layer, "cross")
    # These lead the places where a cross compiler looks to the root's own files.
    write_link(layer, "/usr/lib/gcc-cross", "gcc")
    write_link(layer, "/usr/libexec/gcc-cross", "gcc")
    write_link(layer, f"/usr/{triplet}/include", "../local/include")
    write_link(layer, "/usr/local/include/c++", "../../include/c++")
    write_link(layer, f"/usr/include/c++/{major}/{triplet}", f"../../{triplet}/c++/{major}")
    return list(compilers)


def _probe(root: Root, scratch: Path) -> dict[str, bytes]:
    """What the root's compilers make of some small sources, and the macros that they predefine."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        for filename, text in _SOURCES.items():
            (folder / filename).write_text(text)
        mounts = [Mount(folder, "/mnt", writable=True)]
        result, output = capture(
            root, ["sh", "-ec", _PROBE], mounts=mounts, directory="/mnt", scratch=scratch
        )
        if result.exit_status:
            raise UnfitError(f"a probe does not compile: {one_line(output[-300:])}")
        # An image's compiler could have left a link to one of the host's files.
        made = (path for path in folder.resolve().glob("made/*") if path.resolve() == path and path.is_file())
        return {path.name: path.read_bytes() for path in made}


def _differing(native: dict[str, bytes], emulated: dict[str, bytes]) -> set[str]:
    return {name for name in emulated if native.get(name) != emulated[name]}


def _refuse_differences(differing: set[str]) -> None:
    if differing:
        raise UnfitError(
            f"the cross build gives different code for the probes: {', '.join(sorted(differing))}"
        )
