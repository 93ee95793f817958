"""A second major version of PostgreSQL, from Debian's archive, unpacked into the shared cache."""

import fcntl
import shlex
import shutil
import subprocess

from tests.support.slots import shared_cache
from wheelfarm_master.db.server_programs import debian_versions

SUITES = {15: "bookworm", 17: "trixie"}


def two_versions():
    """The folders of programs of the host's version and of another, by major version."""
    host = max(debian_versions())
    other = 15 if host > 15 else 17
    root = shared_cache() / "tests" / f"postgresql-{other}"
    root.parent.mkdir(parents=True, exist_ok=True)
    with (root.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (root / "ready").exists():
            unpack(other, root)
    return {host: debian_versions()[host], other: root / f"usr/lib/postgresql/{other}/bin"}


def unpack(major, root):
    shutil.rmtree(root, ignore_errors=True)
    unpack_package(f"postgresql-{major}", SUITES[major], root)
    use_own_libraries(major, root)


def unpack_package(package, suite, root):
    options = ["--quiet", "--mode=chrootless", "--variant=extract", "--skip=check/empty,check/chrootless"]
    subprocess.run(["mmdebstrap", *options, f"--include={package}", suite, root], check=True)


def use_own_libraries(major, root):
    """The other suite has another C library, so each program starts through that suite's loader."""
    programs = root / f"usr/lib/postgresql/{major}/bin"
    real = programs.rename(programs.with_name("real"))
    programs.mkdir()
    libraries = [*root.glob("lib/*-linux-*"), *root.glob("usr/lib/*-linux-*")]
    loader = next(path for folder in libraries for path in folder.glob("ld-linux*"))
    for program in real.iterdir():
        wrapper = programs / program.name
        command = [loader, "--library-path", ":".join(map(str, libraries)), "--argv0", wrapper, program]
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        wrapper.chmod(0o755)
    (root / "ready").touch()
