"""Recording what went into a build's wheels: source, patches, crates, and libraries of every kind."""

import contextlib
import fnmatch
import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from wheelfarm_common.model.inventory import Inventory, Library, Linkage, original_name
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.text import one_line
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_common.wheels.archive import MEBIBYTE
from wheelfarm_common.wheels.survey import installed_path
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.debian.relations import installed_sources
from wheelfarm_slave.roots.apt import UnknownPackageError
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.verify.judging import UnpackedWheel
from wheelfarm_slave.wheel_edit.binaries import Binary, library_owners

# The report has to fit into one message.
_MAX_LIBRARIES = 500
_MAX_CRATES = 2000
_MAX_NAME = 200
_MAX_NOTES_BYTES = 16 * MEBIBYTE
# Every binary has a little of the compiler's and the C library's archives.
_TOOLCHAIN = re.compile(r"libc6-dev|libgcc-.*|libpython3.*|(?:gcc|cpp|binutils).*")
# cargo prints a folder after the version of a crate that is part of the project.
_COMPILED_CRATE = re.compile(r" Compiling ([\w-]{1,64}) v(\d[\w.+-]{0,60}) *\r?$", re.MULTILINE | re.ASCII)


def take_inventory(
    libraries: Collection[Library], recipe: Recipe, attempt: Attempt, *, is_compiled: bool
) -> Inventory:
    has_rust = any(member.endswith("Cargo.toml") for member in attempt.sdist().members)
    return Inventory(
        attempt.order.sdist.filename,
        attempt.source_sha256,
        {patch.name: hashlib.sha256(patch.text.encode()).hexdigest() for patch in recipe.patches},
        bounded(libraries),
        compiled_crates(attempt.log.read(0, attempt.log.position)) if has_rust else (),
        dict(attempt.roots.build(recipe.debian_packages).packages) if is_compiled else {},
        replace(recipe, patches=(), check=""),
        image.digest if (image := attempt.order.target.image) else "",
    )


def bounded(libraries: Collection[Library]) -> tuple[Library, ...]:
    return tuple(sorted(libraries, key=lambda each: (not each.package, repr(each)))[:_MAX_LIBRARIES])


def compiled_crates(log: str) -> tuple[str, ...]:
    """A lock file also lists the crates for other systems and for tests, and many sdists have none."""
    crates = {f"{name}@{version}" for name, version in _COMPILED_CRATE.findall(log)}
    return tuple(sorted(crates)[:_MAX_CRATES])


def libraries_of(wheel: UnpackedWheel, runtime_packages: Collection[str], root: Root) -> set[Library]:
    """Those that it links with in that root, has a copy of, or opens on a device with those packages."""
    packages, binaries = _Packages(root), wheel.binaries
    linked = library_owners(binaries, root)
    libraries = {packages.library(name, Linkage.DYNAMIC, package) for name, package in linked.items()}
    for binary in binaries:
        if binary.module is None and binary.path.name.startswith("lib") and ".so" in binary.path.name:
            libraries.add(_bundled(binary, wheel.device.folder, packages))
    # A library that comes with Python is in no `apt install` line, so only its name shows its use.
    names = {*wheel.survey.libraries, *(name for binary in binaries for name in binary.opens)}
    others = set(runtime_packages) - set(linked.values())
    if names or others:
        with contextlib.suppress(UnknownPackageError):
            packages = _Packages(wheel.device.root(list(runtime_packages)))
    opened = {each for each in _opened(names, packages) if each.package not in linked.values()}
    others -= {library.package for library in opened}
    return libraries | opened | {packages.library("", Linkage.OPENED, package) for package in others}


def static_libraries(wheel: UnpackedWheel, workspace: Path, root: Root) -> Iterator[Library]:
    """The archives from which the linker took code for its binaries, and not for a build's own probes."""
    packages = _Packages(root)
    build_ids = {_build_id(wheel.device.folder / installed_path(name)) for name in wheel.survey.binaries}
    for build_id, _, archive in (line.partition(" ") for line in _linkers_notes(workspace)):
        name = archive.rpartition("/")[2]
        through = packages.owner_of(name) if build_id in build_ids else None
        if through and not _TOOLCHAIN.fullmatch(through):
            package = root.owner(f"{packages.files[name][0].removesuffix('.a')}.so") or through
            # One from the build's own tree is the project's copy of that library, of any version.
            is_debians = archive.startswith(("/usr/lib/", "/lib/"))
            library = packages.library(name, Linkage.STATIC, package, is_debians=is_debians)
            yield replace(library, development_package=through)


class _Packages:
    """A root's Debian packages, and their libraries."""

    def __init__(self, root: Root) -> None:
        self.root = root
        self._sources = installed_sources(root)

    def library(self, name: str, linkage: Linkage, package: str | None, is_debians: bool = True) -> Library:
        version = self.root.packages.get(package or "") if is_debians else None
        source, source_version = self._sources.get(package or "", (package, ""))
        own_version = source_version if version and source_version else None
        return Library(one_line(name, _MAX_NAME), linkage, package, version, source, None, own_version)

    def owner_of(self, filename: str) -> str | None:
        return self.root.owner(self.files[filename][0]) if filename in self.files else None

    @functools.cached_property
    def files(self) -> dict[str, list[str]]:
        """The paths of the shared libraries and static archives, by their filenames."""
        paths = defaultdict(list)
        for path in self.root.owners:
            if path.startswith("/usr/lib/") and (path.endswith(".a") or ".so" in path):
                paths[path.rpartition("/")[2]].append(path)
        return paths


def _opened(patterns: Iterable[str], device: _Packages) -> Iterator[Library]:
    for pattern in patterns:
        if filename := min(fnmatch.filter(device.files, pattern), key=len, default=None):
            yield device.library(filename, Linkage.OPENED, device.owner_of(filename))


def _bundled(binary: Binary, folder: Path, packages: _Packages) -> Library:
    """It is Debian's own file if it has its bytes or, once relinked, their hash in its name."""
    name = original_name(binary.path.name)
    paths = packages.files.get(name) or packages.files.get(original_name(binary.soname or "")) or []
    for path in paths:
        if (file := packages.root.locate(path)) and file.is_file():
            digest = hash_file(file)
            if digest[:8] in binary.path.name or digest == hash_file(folder / binary.path):
                return packages.library(name, Linkage.BUNDLED, packages.root.owner(path))
    package = packages.root.owner(paths[0]) if paths else None
    return packages.library(name, Linkage.BUNDLED, package, is_debians=False)


def _linkers_notes(workspace: Path) -> list[str]:
    """What building/inside/compiler.sh wrote. The build could have put anything in its place."""
    path = workspace / "compiled/archives"
    with contextlib.suppress(PermissionError):
        if not path.is_symlink() and path.is_file():
            with path.open(errors="replace") as file:
                return file.read(_MAX_NOTES_BYTES).splitlines()
    return []


def _build_id(path: Path) -> str:
    # On a damaged file, pyelftools raises errors of any type.
    with path.open("rb") as file, contextlib.suppress(Exception):
        section: Any = ELFFile(file).get_section_by_name(".note.gnu.build-id")
        return str(next(section.iter_notes())["n_desc"]) if section else ""
    return ""
