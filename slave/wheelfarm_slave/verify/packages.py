"""The Debian packages that a wheel's binaries need at run time."""

import re
from collections.abc import Sequence

from wheelfarm_slave.roots.unpacking import STATUS
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.verify.binaries import Binary

_FIELD = re.compile(r"^(Package|Depends|Pre-Depends): (.*)", re.MULTILINE)
_FIRST_CHOICE = re.compile(r"(?:^|,) *([a-z0-9][a-z0-9+.-]*)")


def library_owners(binaries: Sequence[Binary], root: Root) -> dict[str, str | None]:
    """Each library that is needed directly and not bundled, with its package in the root it was built in."""
    bundled = {binary.path.name for binary in binaries}
    standard = (f"/usr/lib/{root.target.machine.triplet}", "/usr/lib")
    owners: dict[str, str | None] = {}
    for binary in binaries:
        for library in set(binary.needed) - bundled:
            folders = ("",) if library.startswith("/") else (*binary.search_path, *standard)
            found = (root.owner(f"{folder}/{library}") for folder in folders)
            owners[library] = owners.get(library) or next(filter(None, found), None)
    return owners


def brought_by_python(root: Root) -> set[str]:
    """Debian's python3 and all that it depends on, which every device has."""
    status = root.locate(STATUS)
    return dependency_closure(status.read_text(errors="replace") if status else "", "python3")


def dependency_closure(status: str, package: str) -> set[str]:
    depends: dict[str, list[str]] = {}
    current: list[str] = []
    for name, value in _FIELD.findall(status):
        if name == "Package":
            current = depends.setdefault(value, [])
        else:
            current += _FIRST_CHOICE.findall(value)
    found, pending = set(), [package]
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += depends.get(name, [])
    return found
