"""The scripts that come first on a build's PATH, so that its options reach the programs that they are for."""

import shlex
from pathlib import Path

from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.targets import Target
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.root import Root

SCRIPTS = Mount(Path(__file__).with_name("inside"), "/opt/wheelfarm")
_COMPILERS = ("cc", "c++", "gcc", "g++", "gfortran")
_NINJA = "/usr/bin/ninja"
# meson puts ccache before the compiler by itself. That one would not see the flags that our script adds.
_NO_SECOND_CCACHE = 'case $1 in -*) exec /usr/bin/ccache "$@" ;; esac\nexec "$@"\n'


def alignment_flags(target: Target) -> tuple[str, ...]:
    """Some linkers for 32-bit ARM align segments to 4 KiB, and a Pi 5 has pages of 16 KiB."""
    return ("-Wl,-z,max-page-size=16384",) if target.machine.debian == "armhf" else ()


def write_wrappers(folder: Path, root: Root, options: BuildOptions, jobs: int) -> None:
    scripts = dict.fromkeys(_compilers_in(root), compiler_script(root.target, options))
    scripts["ccache"] = _NO_SECOND_CCACHE
    if options.lenient_patch:
        scripts["patch"] = (SCRIPTS.source / "lenient_patch.sh").read_text()
    if root.resolve(_NINJA):
        # ninja takes its number of jobs from no variable.
        scripts["ninja"] = f'exec {_NINJA} -j {jobs} "$@"\n'
    folder.mkdir(parents=True)
    for name, text in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}")
        (folder / name).chmod(0o755)


def compiler_script(target: Target, options: BuildOptions) -> str:
    """The flags are written into it, because a build may clear its environment."""
    settings = {
        "c_flags": options.c_flags,
        "cxx_flags": options.cxx_flags,
        "link_flags": (*options.link_flags, *alignment_flags(target)),
        "dropped_flags": options.dropped_flags,
        "last_flags": options.last_flags,
        "before": ("sh", f"{SCRIPTS.destination}/regenerate.sh") if options.regenerate_cython else (),
    }
    lines = [f"{name}={shlex.quote(' '.join(words))}\n" for name, words in settings.items()]
    return "".join(lines) + (SCRIPTS.source / "compiler.sh").read_text()


def _compilers_in(root: Root) -> list[str]:
    """Also under their long names, such as arm-linux-gnueabihf-gcc-12."""
    # The version of the package gcc is like 4:12.2.0-3.
    major = root.packages.get("gcc", "").rpartition(":")[2].partition(".")[0]
    prefixes, suffixes = ("", f"{root.target.machine.triplet}-"), ("", f"-{major}")
    names = (f"{prefix}{name}{suffix}" for name in _COMPILERS for prefix in prefixes for suffix in suffixes)
    return [name for name in names if root.resolve(f"/usr/bin/{name}")]
