"""Recording what went into a build's wheels: source, patches, crates, and libraries of every kind."""

import contextlib
import fnmatch
import functools
import hashlib
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from wheelfarm_common.model.builds import WheelFile
from wheelfarm_common.model.errors import MachineError
from wheelfarm_common.model.inventory import Inventory, Library, Linkage, original_name
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.text import one_line
from wheelfarm_common.wheels import elf
from wheelfarm_common.wheels.archive import MEBIBYTE, WheelArchive, open_wheel
from wheelfarm_common.wheels.survey import installed_path, survey_wheel
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.debian.relations import installed_sources
from wheelfarm_slave.sandbox.root import MANIFEST, Root
from wheelfarm_slave.wheel_edit.binaries import Binary, library_owners, read_binaries, unpack

# The report has to fit into one message.
_MAX_LIBRARIES = 500
_MAX_CRATES = 2000
_MAX_NAME = 200
_MAX_NOTES_BYTES = 16 * MEBIBYTE
# Every binary has a little of the compiler's and the C library's archives.
_TOOLCHAIN = re.compile(r"libc6-dev|libgcc-.*|libpython3.*|(?:gcc|cpp|binutils).*")
# cargo prints a folder after the version of a crate that is part of the project.
_COMPILED_CRATE = re.compile(r" Compiling ([\w-]{1,64}) v(\d[\w.+-]{0,60}) *\r?$", re.MULTILINE | re.ASCII)


def take_inventory(wheels: Sequence[WheelFile], recipe: Recipe, attempt: Attempt) -> Inventory | None:
    """For the wheels in the slot's output. None, with a note in the log, when a binary can't be read."""
    with _noting_failure(attempt.log.note):
        return _inventory(wheels, recipe, attempt)
    return None


def examined_inventory(wheel: Path, runtime_packages: Collection[str], attempt: Attempt) -> Inventory | None:
    """For a wheel that the farm did not build, which stands as its own source. Static code can't be seen."""
    with _noting_failure(attempt.log.note):
        device = _Packages(attempt.roots.runtime(runtime_packages))
        with _unpacked(wheel, attempt.slot.workspace, attempt.order.limits.disk_mb) as (folder, members):
            binaries = read_binaries(folder, members)
            libraries = _shared(binaries, folder, device)
        libraries |= _opened(_names_opened(wheel, binaries), runtime_packages, libraries, device)
        return Inventory(wheel.name, _sha256(wheel), libraries=_bounded(libraries))
    return None


@contextlib.contextmanager
def _noting_failure(note: Callable[[str], None]) -> Iterator[None]:
    try:
        yield
    except (MachineError, OSError):
        raise
    except Exception as error:  # On damaged input, pyelftools raises errors of any type.
        note(one_line(f"What went into the wheel is not recorded: {error!r}"))


def _inventory(wheels: Sequence[WheelFile], recipe: Recipe, attempt: Attempt) -> Inventory:
    libraries, opened_names = set[Library](), set[str]()
    is_compiled = not all(wheel.filename.endswith("-any.whl") for wheel in wheels)
    for path in (attempt.slot.output / wheel.filename for wheel in wheels):
        with _unpacked(path, attempt.slot.workspace, attempt.order.limits.disk_mb) as (folder, members):
            binaries = read_binaries(folder, members)
            opened_names |= _names_opened(path, binaries)
            if members:
                is_compiled = True
                builder = _Packages(attempt.roots.build(recipe.debian_packages))
                libraries |= _shared(binaries, folder, builder)
                files = [folder / installed_path(member) for member in members]
                libraries.update(_static(files, attempt.slot.workspace, builder))
    runtime_packages = {package for wheel in wheels for package in wheel.runtime_packages}
    if opened_names or runtime_packages - {library.package for library in libraries}:
        device = _Packages(attempt.roots.runtime(runtime_packages))
        libraries |= _opened(opened_names, runtime_packages, libraries, device)
    source = attempt.sdist()
    has_rust = any(member.endswith("Cargo.toml") for member in source.members)
    return Inventory(
        attempt.order.sdist.filename,
        attempt.source_sha256,
        {patch.name: hashlib.sha256(patch.text.encode()).hexdigest() for patch in recipe.patches},
        _bounded(libraries),
        compiled_crates(attempt.log.read(0, attempt.log.position)) if has_rust else (),
        dict(attempt.roots.build(recipe.debian_packages).packages) if is_compiled else {},
        replace(recipe, patches=(), check=""),
        image.digest if (image := attempt.order.target.image) else "",
    )


def _bounded(libraries: Collection[Library]) -> tuple[Library, ...]:
    return tuple(sorted(libraries, key=lambda each: (not each.package, repr(each)))[:_MAX_LIBRARIES])


def compiled_crates(log: str) -> tuple[str, ...]:
    """A lock file also lists the crates for other systems and for tests, and many sdists have none."""
    return tuple(sorted({f"{name}@{version}" for name, version in _COMPILED_CRATE.findall(log)}))[
        :_MAX_CRATES
    ]


class _Packages:
    """A root's Debian packages, and their libraries."""

    def __init__(self, root: Root) -> None:
        self.root = root
        self._sources = installed_sources(root)

    def library(
        self,
        name: str,
        linkage: Linkage,
        package: str | None,
        *,
        is_debians: bool = True,
        through: str | None = None,
    ) -> Library:
        version = self.root.packages.get(package or "") if is_debians else None
        source, source_version = self._sources.get(package or "", (package, ""))
        own_version = source_version if version and source_version else None
        return Library(one_line(name, _MAX_NAME), linkage, package, version, source, through, own_version)

    @functools.cached_property
    def files(self) -> dict[str, list[str]]:
        """The paths of the shared libraries and static archives, by their filenames."""
        paths = defaultdict(list)
        for manifest in filter(Path.is_file, (folder / MANIFEST for folder in self.root.folders)):
            for files in json.loads(manifest.read_text()).values():
                for path in files:
                    if path.startswith("/usr/lib/") and (path.endswith(".a") or ".so" in path):
                        paths[path.rpartition("/")[2]].append(path)
        return paths


@contextlib.contextmanager
def _unpacked(wheel: Path, workspace: Path, limit_mb: int) -> Iterator[tuple[Path, list[str]]]:
    """The folder, and the wheel's ELF files. A wheel that has none is not unpacked."""
    with open_wheel(wheel) as archive:
        members = [name for name in archive.files if _is_elf(archive, name)]
    with tempfile.TemporaryDirectory(dir=workspace) as scratch:
        if members:
            unpack(wheel, Path(scratch, "wheel"), limit_mb=limit_mb)
        yield Path(scratch, "wheel"), members


def _shared(binaries: Sequence[Binary], folder: Path, packages: _Packages) -> set[Library]:
    """Those that the binaries link with, and those that the wheel has a copy of."""
    owners = library_owners(binaries, packages.root)
    linked = {packages.library(name, Linkage.DYNAMIC, package) for name, package in owners.items()}
    return linked | {_bundled(each, folder, packages) for each in binaries if _is_library(each)}


def _names_opened(wheel: Path, binaries: Sequence[Binary]) -> set[str]:
    """The filenames that its code spells out. One that ends in `.*` stands for any version."""
    return {*survey_wheel(wheel).libraries, *(name for binary in binaries for name in binary.opens)}


def _opened(
    names: Collection[str], runtime_packages: Collection[str], known: Collection[Library], device: _Packages
) -> set[Library]:
    """A library that comes with Python is in no `apt install` line, so only its name shows its use."""
    opened = set()
    for pattern in names:
        for filename in sorted(fnmatch.filter(device.files, pattern), key=len)[:1]:
            opened.add(device.library(filename, Linkage.OPENED, device.root.owner(device.files[filename][0])))
    linked = {library.package for library in known if library.linkage is Linkage.DYNAMIC}
    opened = {library for library in opened if library.package not in linked}
    others = set(runtime_packages) - linked - {library.package for library in opened}
    return opened | {device.library("", Linkage.OPENED, package) for package in others}


def _is_elf(archive: WheelArchive, name: str) -> bool:
    with archive.stream(name) as stream:
        return stream.read(len(elf.MAGIC)) == elf.MAGIC


def _is_library(binary: Binary) -> bool:
    return binary.module is None and binary.path.name.startswith("lib") and ".so" in binary.path.name


def _bundled(binary: Binary, folder: Path, packages: _Packages) -> Library:
    """It is Debian's own file if it has its bytes or, once relinked, their hash in its name."""
    name = original_name(binary.path.name)
    paths = packages.files.get(name) or packages.files.get(original_name(binary.soname or "")) or []
    for path in paths:
        if (file := packages.root.locate(path)) and file.is_file():
            digest = _sha256(file)
            if digest[:8] in binary.path.name or digest == _sha256(folder / binary.path):
                return packages.library(name, Linkage.BUNDLED, packages.root.owner(path))
    package = packages.root.owner(paths[0]) if paths else None
    return packages.library(name, Linkage.BUNDLED, package, is_debians=False)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _static(binaries: Sequence[Path], workspace: Path, packages: _Packages) -> Iterator[Library]:
    """The archives from which the linker took code for these binaries, and not for a build's own probes."""
    build_ids, root = set(map(_build_id, binaries)), packages.root
    for build_id, _, archive in (line.partition(" ") for line in _linkers_notes(workspace)):
        name = archive.rpartition("/")[2]
        through = root.owner(packages.files[name][0]) if name in packages.files else None
        if build_id in build_ids and through and not _TOOLCHAIN.fullmatch(through):
            package = root.owner(f"{packages.files[name][0].removesuffix('.a')}.so") or through
            # One from the build's own tree is the project's copy of that library, of any version.
            is_debians = archive.startswith(("/usr/lib/", "/lib/"))
            yield packages.library(name, Linkage.STATIC, package, is_debians=is_debians, through=through)


def _linkers_notes(workspace: Path) -> list[str]:
    """What building/inside/compiler.sh wrote. The build could have put anything in its place."""
    path = workspace / "compiled/archives"
    with contextlib.suppress(PermissionError):
        if not path.is_symlink() and path.is_file():
            with path.open(errors="replace") as file:
                return file.read(_MAX_NOTES_BYTES).splitlines()
    return []


def _build_id(path: Path) -> str:
    with path.open("rb") as file:
        section: Any = ELFFile(file).get_section_by_name(".note.gnu.build-id")
        return str(next(section.iter_notes())["n_desc"]) if section else ""
