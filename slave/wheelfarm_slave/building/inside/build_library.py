"""Build the library of a Debian source package into a folder. Usage: build_library.py TRIPLET ABSENT...

Debian's own rules need a debhelper and build dependencies as new as their release. So the library's build
system is run directly, with the options that those rules give it. ABSENT are libraries that the root lacks.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

DOWNLOADS, SOURCE, OBJECTS, STAGE = (
    Path("/downloads"),
    Path("/build/source"),
    "/build/objects",
    "/build/stage",
)
# A wheel can't hold plug-ins, so their code has to be in the library. The rest is of no use in one.
_UNWANTED = (
    r"plugins?|docs?|documentation|doxygen|man|tests?|testing|examples?|apps|tools|introspection|vapi"
    r"|python|bindings?|pixbuf|werror"
)
_STAND_IN = '#!/bin/sh\n[ -e "$0.arguments" ] || printf "%s\\n" "$@" > "$0.arguments"\n'


def main(triplet: str, absent: list[str]) -> None:
    _run("dpkg-source", "--no-check", "--no-copy", "-x", str(next(DOWNLOADS.glob("*.dsc"))), str(SOURCE))
    os.chdir(SOURCE)
    options = [without_unwanted(each, absent) for each in _debians_options()]
    try:
        _configure(triplet, options)
    except subprocess.CalledProcessError:
        if not options:
            raise
        # An option may ask for more than the root's older libraries have. The slave compares what comes out.
        shutil.rmtree(OBJECTS, ignore_errors=True)
        _configure(triplet, [])
    _run("ninja" if Path(OBJECTS, "build.ninja").exists() else "make", "-C", OBJECTS)
    os.environ["DESTDIR"] = STAGE
    _run("ninja" if Path(OBJECTS, "build.ninja").exists() else "make", "-C", OBJECTS, "install")
    shutil.copyfile("debian/copyright", Path(STAGE, "copyright"))


def without_unwanted(option: str, absent: list[str]) -> str:
    """An option of CMake, meson or configure, turned off if it is for something unwanted or absent."""
    name, _, value = option.partition("=")
    words = re.split(r"[^a-z0-9]+", name.lower().removeprefix("-d"))
    # A name as short as z would be in any option.
    is_absent = any(library in "".join(words) for library in absent if len(library) > 2)
    if not is_absent and not any(re.fullmatch(_UNWANTED, word) for word in words):
        return option
    if name.startswith(("--enable-", "--with-")):
        return name.replace("--enable-", "--disable-", 1).replace("--with-", "--without-", 1)
    opposites = {"true": "false", "enabled": "disabled", "auto": "disabled"}
    opposites.update(dict.fromkeys(("ON", "on", "On", "1", "TRUE", "YES", "SYSTEM"), "OFF"))
    return f"{name}={opposites[value]}" if value in opposites else option


def _debians_options() -> list[str]:
    """What debian/rules passes to dh_auto_configure after `--`, learned from a stand-in for that."""
    stand_in = Path("/build/stand-ins/dh_auto_configure")
    stand_in.parent.mkdir()
    stand_in.write_text(_STAND_IN)
    stand_in.chmod(0o755)
    variables = {"PATH": f"{stand_in.parent}:{os.environ['PATH']}", "MAKEFLAGS": ""}
    variables.update(dict.fromkeys(("DEB_BUILD_OPTIONS", "DEB_BUILD_PROFILES"), "nocheck nodoc"))
    recorded = stand_in.with_suffix(".arguments")
    for goal in ("override_dh_auto_configure-arch", "override_dh_auto_configure"):
        # Rules that override nothing hand the goal to dh, which is not there.
        command = ["make", "--ignore-errors", "-f", "debian/rules", goal]
        subprocess.run(command, env={**os.environ, **variables}, capture_output=True)
    arguments = recorded.read_text().splitlines() if recorded.exists() else []
    return arguments[arguments.index("--") + 1 :] if "--" in arguments else []


def _configure(triplet: str, options: list[str]) -> None:
    """With the build system whose tool is in the root, since Debian's package asked for that one."""
    libraries = f"lib/{triplet}"
    if Path("meson.build").exists() and shutil.which("meson"):
        places = ("--prefix=/usr", f"--libdir={libraries}", "--wrap-mode=nodownload")
        _run("meson", "setup", OBJECTS, "--buildtype=debugoptimized", *places, *options)
    elif Path("CMakeLists.txt").exists() and shutil.which("cmake"):
        places = (
            "-DCMAKE_INSTALL_PREFIX=/usr",
            f"-DCMAKE_INSTALL_LIBDIR={libraries}",
            "-DCMAKE_SKIP_RPATH=ON",
        )
        shared = ("-DCMAKE_BUILD_TYPE=RelWithDebInfo", "-DBUILD_SHARED_LIBS=ON", "-DBUILD_TESTING=OFF")
        # Projects have no common name for these, and CMake passes over an option that is unknown.
        unwanted = [f"-D{verb}_{part}=OFF" for verb in ("BUILD", "WITH") for part in ("EXAMPLES", "TESTS")]
        _run("cmake", "-S", ".", "-B", OBJECTS, *places, *options, *shared, *unwanted)
    else:
        if not Path("configure").exists():
            _run("autoreconf", "--install", "--force")
        Path(OBJECTS).mkdir()
        places = ("--prefix=/usr", f"--libdir=/usr/{libraries}", "--disable-maintainer-mode")
        _run("sh", str(SOURCE / "configure"), *places, *options, "--disable-static", folder=OBJECTS)


def _run(*command: str, folder: str | None = None) -> None:
    print("running", *command, flush=True)
    subprocess.run(command, cwd=folder, check=True)


if __name__ == "__main__":
    try:
        main(sys.argv[1], sys.argv[2:])
    except (subprocess.CalledProcessError, OSError) as error:
        sys.exit(str(error))
