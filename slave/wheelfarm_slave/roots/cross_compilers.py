"""The compiler proper, the assembler and the linker of an emulated root, swapped for their cross builds.

The root's own gcc driver stays, and with it the target's defaults, headers and libraries. The swap is kept
only if the versions match and a probe comes out the same, byte for byte.
"""

import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wheelfarm_slave.roots.apt import UnknownPackageError
from wheelfarm_slave.roots.host_binaries import UnfitError, copy_file, transplant
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.sandbox.runner import capture

_COMPILERS = ("cc1", "cc1plus", "f951", "lto1")
_BINUTILS = ("as", "ld.bfd", "ld.gold", "ar", "nm", "ranlib", "objcopy", "strip")
_LINKER_PLUGIN = "liblto_plugin.so"
_PROBE_FLAGS = "-O2 -g -fPIC -fno-ident -fstack-protector-strong"
_PROBES = {
    "gcc": (
        "probe.c",
        "#include <stdio.h>\n#include <time.h>\n"
        "double probe(int n, long long m, double x) {\n"
        "  char text[n]; long double wide = x;\n"
        '  snprintf(text, n, "%zu %lld", sizeof(time_t), m / n);\n'
        "  for (int i = 0; i < n; i++) wide = wide * x + text[i];\n"
        "  return wide;\n}\n",
    ),
    "g++": (
        "probe.cpp",
        "#include <exception>\nstruct Failure : std::exception {};\n"
        "int twice(int n) { if (n < 0) throw Failure(); return 2 * n; }\n",
    ),
    "gfortran": ("probe.f90", "real function total(x)\nreal :: x(:)\ntotal = sum(x * x)\nend function\n"),
}


def toolchain_versions(root: Root) -> dict[str, str]:
    """The root's packages that have a cross build, with their versions."""
    major = root.packages["gcc"].rpartition(":")[2].partition(".")[0]
    names = ("binutils", f"gcc-{major}", f"g++-{major}", f"gfortran-{major}")
    return {name: root.packages[name] for name in names if name in root.packages}


def same_source(version: str, other: str) -> bool:
    """Whether two Debian versions differ at most by a rebuild or a stable update. The probe judges those."""
    suffixes = r"(cross\d+|\+b\d+|\+deb\d+u\d+)+$"
    return re.sub(suffixes, "", version) == re.sub(suffixes, "", other)


def make_cross_layer(twin: Roots, root: Root, layer: Path) -> None:
    """Fill the layer with stand-ins for the build root's compilers, or raise UnfitError."""
    with ThreadPoolExecutor(1) as pool:
        emulated = pool.submit(_probe, root, layer.parent)
        _swap_compilers(twin, root, layer)
        native = _probe(root.with_layers(layer), layer.parent)
    if native is None or native != emulated.result():
        raise UnfitError("the cross build gives different code")


def _swap_compilers(twin: Roots, root: Root, layer: Path) -> None:
    triplet = root.target.machine.triplet
    wanted = {f"{name}-{triplet}": version for name, version in toolchain_versions(root).items()}
    try:
        donor = twin.runtime(wanted)
    except UnknownPackageError:
        raise UnfitError("the archive has no cross build of them") from None
    for name, version in wanted.items():
        if not same_source(version, donor.packages[name]):
            raise UnfitError(f"{name} is at {donor.packages[name]}, and the root has {version}")
    major = next(name for name in wanted if name.startswith("gcc-")).split("-")[1]
    swaps = {f"/usr/bin/{triplet}-{name}": f"/usr/bin/{triplet}-{name}" for name in _BINUTILS}
    for base in ("/usr/lib", "/usr/libexec"):
        own, cross = f"{base}/gcc/{triplet}/{major}", f"{base}/gcc-cross/{triplet}/{major}"
        swaps |= {f"{own}/{name}": f"{cross}/{name}" for name in _COMPILERS}
        if plugin := root.resolve(f"{own}/{_LINKER_PLUGIN}"):
            copy_file(donor, f"{cross}/{_LINKER_PLUGIN}", layer, plugin)
    present = {
        path: cross for own, cross in swaps.items() if (path := root.resolve(own)) and donor.resolve(cross)
    }
    transplant(donor, present, layer, "cross")
    _link_headers(layer, triplet, major)


def _link_headers(layer: Path, triplet: str, major: str) -> None:
    """Lead the places where a cross compiler looks to the root's own headers."""
    links = {
        "usr/lib/gcc-cross": "gcc",
        f"usr/{triplet}/include": "../local/include",
        "usr/local/include/c++": "../../include/c++",
        f"usr/include/c++/{major}/{triplet}": f"../../{triplet}/c++/{major}",
    }
    for link, destination in links.items():
        (layer / link).parent.mkdir(parents=True, exist_ok=True)
        (layer / link).symlink_to(destination)


def _probe(root: Root, scratch: Path) -> bytes | None:
    """A library made by each of the root's compilers together, and the macros that they predefine."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder, steps = Path(name), []
        for compiler, (filename, text) in _PROBES.items():
            if root.resolve(f"/usr/bin/{compiler}"):
                (folder / filename).write_text(text)
                steps.append(f"{compiler} {_PROBE_FLAGS} -c {filename} -o {filename}.o")
        steps += ["g++ -shared *.o -o probe.so", "gcc -E -dM -xc /dev/null | sort > macros"]
        mounts = [Mount(folder, "/mnt", writable=True)]
        ending, _ = capture(
            root, ["sh", "-ec", "\n".join(steps)], mounts=mounts, directory="/mnt", scratch=scratch
        )
        if ending.exit_status:
            return None
        return (folder / "probe.so").read_bytes() + (folder / "macros").read_bytes()
