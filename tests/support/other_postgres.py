"""A second major version of PostgreSQL, from Debian's archive."""

import shlex
from functools import partial

from tests.support.debian_programs import unpacked
from wheelfarm_master.db.server_programs import debian_versions

SUITES = {15: "bookworm", 17: "trixie"}
# The farm turns off the compiling of queries, and runs the server's programs without Debian's Perl scripts.
_UNUSED = ("libllvm", "libz3", "libperl", "perl", "locales", "libc-l10n")


def two_versions():
    """The folders of programs of the host's version and of another, by major version."""
    host = max(debian_versions())
    other = 15 if host > 15 else 17
    root = unpacked(f"postgresql-{other}", SUITES[other], _UNUSED, partial(use_own_libraries, other))
    return {host: debian_versions()[host], other: root / f"usr/lib/postgresql/{other}/bin"}


def use_own_libraries(major, root):
    """The other suite has another C library, so each program starts through that suite's loader."""
    programs = root / f"usr/lib/postgresql/{major}/bin"
    real = programs.rename(programs.with_name("real"))
    programs.mkdir()

    def at_run_time(path):
        """The cache renames the root once it is made."""
        return f'"$root"/{shlex.quote(str(path.relative_to(root)))}'

    libraries = [*root.glob("lib/*-linux-*"), *root.glob("usr/lib/*-linux-*")]
    loader = at_run_time(next(path for folder in libraries for path in folder.glob("ld-linux*")))
    options = f'--library-path {":".join(map(at_run_time, libraries))} --argv0 "$self"'
    for program in real.iterdir():
        wrapper = programs / program.name
        wrapper.write_text(
            '#!/bin/sh\nself=$(readlink -f "$0")\nroot=${self%/usr/lib/postgresql/*}\n'
            f'exec {loader} {options} {at_run_time(program)} "$@"\n'
        )
        wrapper.chmod(0o755)
