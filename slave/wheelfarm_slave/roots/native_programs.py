"""This machine's builds of the programs that only work on text and files, or start other programs."""

from collections.abc import Mapping
from pathlib import Path

from wheelfarm_slave.roots.host_binaries import (
    NATIVE_PREFIX,
    in_place,
    keep_emulated,
    link_folder,
    matching_donor,
    output_of,
    require_same_output,
    same_source,
    transplant,
    write_file,
    write_script,
)
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.root import Root

PLAIN_PYTHON = f"{NATIVE_PREFIX}/bin/python3"
"""It describes this machine, so it runs only the farm's own code and pip."""
LOADER = f"{NATIVE_PREFIX}/tools/ld.so"
VARIABLES = f"{NATIVE_PREFIX}/variables"
"""A file of NAME=VALUE lines, which a build with the native shell gets as its environment."""
_BASH = f"{NATIVE_PREFIX}/bin/bash"
_UNAME = "/usr/bin/uname"
_CONFIG_SHELL = f"{NATIVE_PREFIX}/configure/bash"

# Not uname, od or bash, which tell the architecture, nor ls, in which some tools look for the C library.
SHELL_PROGRAMS = {
    "ccache": ("ccache",),
    "coreutils": (
        *("basename", "cat", "chmod", "comm", "cp", "cut", "date", "dirname", "echo", "env", "expr"),
        *("false", "head", "install", "ln", "mkdir", "mktemp", "mv", "printf", "readlink", "realpath", "rm"),
        *("rmdir", "sleep", "sort", "tail", "tee", "test", "touch", "tr", "true", "uniq", "wc"),
    ),
    "dash": ("dash",),
    "diffutils": ("cmp", "diff"),
    "findutils": ("find", "xargs"),
    "grep": ("grep",),
    "gzip": ("gzip",),
    "make": ("make",),
    "mawk": ("mawk",),
    "sed": ("sed",),
    "tar": ("tar",),
}
BUILD_TOOLS = {
    "bison": ("bison",),
    "cmake": ("cmake", "cpack", "ctest"),
    "flex": ("flex",),
    "m4": ("m4",),
    "ninja-build": ("ninja",),
    "swig": ("swig",),
}
"""By Debian package. Each gets a layer when the root has it."""


def make_shell_layer(twin: Roots, root: Root, layer: Path) -> None:
    donor = twin.runtime(["ccache", "make"])
    programs = [
        f"/usr/bin/{name}"
        for package, names in SHELL_PROGRAMS.items()
        if same_source(root.packages.get(package, ""), donor.packages[package])
        for name in names
    ]
    own = {PLAIN_PYTHON: "/usr/bin/python3", _BASH: "/usr/bin/bash"}
    transplant(donor, in_place(root, programs) | own, layer, "tools")
    library = f"lib/python{twin.target.python_minor}"
    link_folder(donor, f"/usr/{library}", layer, f"{NATIVE_PREFIX}/{library}")
    # bash and make know the machine that they were built for, unless a variable names another.
    machine = output_of(root, "bash -c 'echo HOSTTYPE=$HOSTTYPE MACHTYPE=$MACHTYPE OSTYPE=$OSTYPE'", layer)
    write_file(layer, _CONFIG_SHELL, f'#!/bin/sh\n{machine.strip()} exec {_BASH} "$@"\n')
    make_host = output_of(root, "echo 'all: ; @echo $(MAKE_HOST)' | make -f -", layer).strip()
    # autoconf and libtool spend most of their time in the shell that CONFIG_SHELL names.
    write_file(layer, VARIABLES, f"CONFIG_SHELL={_CONFIG_SHELL}\nMAKE_HOST={make_host}\n")
    _remember_uname(root, layer)
    trial = f"{PLAIN_PYTHON} -ISc 'import bz2, hashlib, lzma, ssl'; ccache -V; {_CONFIG_SHELL} -c 'make -v'"
    output_of(root.with_layers(layer), trial, layer)


def _remember_uname(root: Root, layer: Path) -> None:
    """Builds ask it the same again and again, and each start of an emulated program takes a while."""
    options = ("-m", "-p", "-s")
    answers = output_of(root, "\n".join(f"uname {option}" for option in options), layer).split()
    cases = "".join(f"{option}) echo {answer} ;;\n" for option, answer in zip(options, answers, strict=True))
    otherwise = f'*) exec {keep_emulated(root, _UNAME, layer)} "$@" ;;\n'
    write_file(layer, _UNAME, f'#!/bin/sh\ncase "$*" in\n{cases}{otherwise}esac\n')


def make_tool_layer(package: str, twin: Roots, root: Root, layer: Path) -> None:
    donor = matching_donor(twin, {package: root.packages[package]})
    programs = [f"/usr/bin/{name}" for name in BUILD_TOOLS[package]]
    transplant(donor, in_place(root, programs), layer, package[:8])
    require_same_output(root, f"{programs[0]} --version | grep '[0-9]' | head -n 1", layer)


def make_pkg_config_layer(twin: Roots, root: Root, layer: Path) -> None:
    """pkgconf takes another machine's search paths from a personality file, which the root has."""
    donor = matching_donor(twin, {"pkgconf-bin": root.packages["pkgconf-bin"]})
    program, native = "/usr/bin/pkgconf", f"{NATIVE_PREFIX}/pkgconf/pkgconf"
    transplant(donor, {native: program}, layer, "pkgconf")
    write_script(
        layer,
        program,
        "either.sh",
        native=f"{native} --personality={root.target.machine.triplet}",
        emulated=keep_emulated(root, program, layer),
        questions="pkg-config | pkgconf | --*personality*",
    )
    require_same_output(
        root, "pkg-config --cflags --libs --static python3-embed; pkg-config --path python3", layer
    )


def autotools_versions(root: Root) -> Mapping[str, str]:
    names = ("autoconf", "automake", "perl") if "autoconf" in root.packages else ()
    return {name: root.packages[name] for name in names if name in root.packages}


def make_autotools_layer(twin: Roots, root: Root, layer: Path) -> None:
    """Only autoconf and automake get the native perl. It would tell other scripts of this machine."""
    donor, home = matching_donor(twin, {"perl": root.packages["perl"]}), f"{NATIVE_PREFIX}/perl"
    transplant(donor, {f"{home}/perl": "/usr/bin/perl"}, layer, "perl")
    series = ".".join(root.packages["perl"].split(".")[:2])
    for modules in ("perl-base", f"perl/{series}"):
        link_folder(donor, f"/usr/lib/{donor.target.machine.triplet}/{modules}", layer, f"{home}/modules")
    for program in {f"/usr/bin/{path.name}" for folder in root.folders for path in folder.glob("usr/bin/a*")}:
        if root.owner(program) in ("autoconf", "automake") and (file := root.locate(program)):
            first, _, rest = file.read_text().partition("\n")
            if (switches := first.partition("/usr/bin/perl"))[1]:
                script = f"#!{home}/perl -I{home}/modules{switches[2]}\n{rest}"
                write_file(layer, root.resolve(program) or program, script)
    output_of(root.with_layers(layer), "autom4te --version", layer)
