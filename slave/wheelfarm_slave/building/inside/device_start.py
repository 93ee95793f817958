"""Runs in a device root, under the target's Python: imports projects, and then runs a command.

Arguments: the projects to import, `--`, and the command.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import PurePath

# Wheels often carry these by mistake, and no user of the project imports them.
_STRAYS = {
    "benchmarks",
    "conftest",
    "doc",
    "docs",
    "example",
    "examples",
    "scripts",
    "setup",
    "test",
    "tests",
}
_IMPORT_SECONDS = 300
_OUTPUT_CHARACTERS = 100_000


def entry_modules(files: Iterable[PurePath]) -> list[str]:
    """A project's outermost packages and modules. A namespace package runs no code, so its members count."""
    found = set()
    for file in files:
        parts = [*file.parts[:-1], file.name.partition(".")[0]]
        # A shared library is a module only if it was built for Python, and then its name says so.
        is_module = file.suffix == ".py" or (
            file.name.endswith(".so") and (".cpython-" in file.name or ".abi3." in file.name)
        )
        if is_module and all(map(str.isidentifier, parts)) and parts[-1] != "__main__":
            found.add(tuple(parts[:-1] if parts[-1] == "__init__" else parts))
    outermost = [
        parts for parts in found if parts and not any(parts[:end] in found for end in range(1, len(parts)))
    ]
    wanted = [parts for parts in outermost if not _STRAYS.intersection(parts)]
    return sorted(".".join(parts) for parts in wanted or outermost)


def import_error(module: str) -> str | None:
    """In a process of its own, so that a crash is reported and one import can't help another."""
    command = [sys.executable, "-c", f"import sys; del sys.path[0]; __import__({module!r})"]
    # A file, since a process that the module leaves running would hold a pipe open.
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            status = subprocess.call(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, timeout=_IMPORT_SECONDS
            )
        except subprocess.TimeoutExpired:
            return f"It was still running after {_IMPORT_SECONDS} seconds."
        output.seek(0)
        ending = f"It was ended by a signal: {signal.strsignal(-status)}." if status < 0 else ""
        return f"{output.read(_OUTPUT_CHARACTERS)}{ending}".strip() if status else None


def can_import(module: str) -> bool:
    error = import_error(module)
    print(f"import {module}: {'ok' if error is None else 'failed'}", flush=True)
    if error:
        print("".join(each for each in error if each.isprintable() or each == "\n"), file=sys.stderr)
    return error is None


def import_projects(names: Iterable[str]) -> bool:
    results: list[bool] = []
    for name in names:
        # A marker may leave a project out on this machine.
        for distribution in metadata.distributions(name=name):
            modules = entry_modules(distribution.files or ())
            if not modules:
                print(f"{name} has no module to import", flush=True)
            results += map(can_import, modules)
    return all(results)


def main(*arguments: str) -> None:
    end = arguments.index("--")
    if not import_projects(arguments[:end]):
        sys.exit(1)
    # Python ignores these signals, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(arguments[end + 1], arguments[end + 1 :])


if __name__ == "__main__":
    main(*sys.argv[1:])
