"""Putting into a wheel the libraries that were built for it from a later Debian release."""

import shutil
import tempfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.inventory import Library, Linkage, original_name
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_common.wheels import elf
from wheelfarm_common.wheels.archive import open_wheel, refusal
from wheelfarm_slave.building.newer_libraries import NewerLibrary, shared_libraries
from wheelfarm_slave.debian.names import library_name
from wheelfarm_slave.debian.relations import dependency_closure, installed_dependencies, installed_sources
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.limits import SandboxLimits
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.wheel_edit.binaries import (
    Binary,
    find_library,
    library_owners,
    outside_libraries,
    read_binaries,
    read_binary,
    unpack,
)
from wheelfarm_slave.wheel_edit.bundling import Bundle, common_licences, copy_library
from wheelfarm_slave.wheel_edit.relinking import relink


@frozen
class Bundled:
    libraries: tuple[Library, ...] = ()
    """For the inventory."""
    warnings: tuple[WheelWarning, ...] = ()

    def correct(self, found: Iterable[Library]) -> tuple[Library, ...]:
        """From the wheel alone, a library that the farm has built looks like the project's own copy."""
        built = {library.name: library for library in self.libraries}
        return tuple(built.get(library.name, library) for library in found)


def bundle_newer_libraries(
    wheel: Path, newer: Sequence[NewerLibrary], root: Root, roots: Roots, limits: SandboxLimits, disk_mb: int
) -> Bundled:
    """Rewrite the wheel. `root` is the build's without those libraries, and still supplies what they need."""
    with tempfile.TemporaryDirectory(dir=wheel.parent) as scratch:
        folder = Path(scratch, "wheel")
        unpack(wheel, folder, limit_mb=disk_mb)
        binaries, bundle = read_binaries(folder, _elf_members(wheel)), Bundle()
        records, warnings = [], []
        for library in newer:
            copies = _copy_needed(library, binaries, folder, root.target.machine.triplet)
            bundle.binaries += copies
            if copies:
                bundle.licences += _copy_licences(library, folder, root)
            records += [_record(library, copy) for copy in copies]
            warnings += _lost_features(library, copies, root)
        _refuse_second_copies(newer, [*binaries, *bundle.binaries], root)
        relink(wheel, folder, binaries, bundle, roots, limits)
    return Bundled(tuple(records), tuple(warnings))


def _elf_members(wheel: Path) -> list[str]:
    members = []
    with open_wheel(wheel) as archive:
        for name in archive.files:
            with archive.stream(name) as stream:
                if stream.read(len(elf.MAGIC)) == elf.MAGIC:
                    members.append(name)
    return members


def _copy_needed(
    library: NewerLibrary, binaries: Sequence[Binary], folder: Path, triplet: str
) -> list[Binary]:
    """Those of a source's shared libraries that the wheel links with, directly or through another of them."""
    home = PurePosixPath(f"{_dist_info(folder).partition('-')[0]}.libs")
    files = {}
    for path in shared_libraries(library.layer, triplet):
        if binary := read_binary(path.parent, path.name):
            files[binary.soname or path.name] = path
    copies: list[Binary] = []
    while pending := files.keys() & outside_libraries([*binaries, *copies]).keys():
        for name in sorted(pending):
            copies += [replace(each, soname=name) for each in copy_library(files.pop(name), folder, home)]
    return copies


def _copy_licences(library: NewerLibrary, folder: Path, root: Root) -> list[PurePosixPath]:
    home = PurePosixPath(_dist_info(folder), "licenses/debian", library.source.name)
    (folder / home).mkdir(parents=True, exist_ok=True)
    files = {"copyright": library.copyright, **common_licences(library.copyright.read_bytes(), root)}
    for name, path in files.items():
        shutil.copyfile(path, folder / home / name)
    return [home / name for name in files]


def _dist_info(folder: Path) -> str:
    if found := next(folder.glob("*.dist-info"), None):
        return found.name
    raise refusal("The wheel has no .dist-info folder")


def _record(library: NewerLibrary, copy: Binary) -> Library:
    """No binary package of Debian's has these bytes, so the source package stands for one."""
    source = library.source
    name = original_name(copy.path.name)
    return Library(name, Linkage.BUNDLED, source.name, source.version, source.name, suite=source.suite)


def _lost_features(library: NewerLibrary, copies: Sequence[Binary], root: Root) -> list[WheelWarning]:
    """Compare with the target's own build, for the libraries that the later source still asks for."""
    asked = _names(library.debian_packages)
    warnings = []
    for copy in copies:
        link = f"{original_name(copy.path.name).partition('.so')[0]}.so"
        path = root.locate(find_library(link, (), root) or link)
        old = read_binary(path.parent, path.name) if path else None
        if old and (lost := sorted((_names(old.needed) & asked) - _names(copy.needed))):
            sentence = (
                f"Its own copy of {library.source.name} does not use {', '.join(lost)}, unlike Debian's: "
                "check the features that you need with `wheelfarm try`."
            )
            warnings.append(WheelWarning(WarningCode.ABSENT_FEATURE, sentence))
    return warnings


def _names(spellings: Iterable[str]) -> set[str]:
    return set(map(library_name, spellings))


def _refuse_second_copies(newer: Collection[NewerLibrary], binaries: Sequence[Binary], root: Root) -> None:
    """Two versions of a library in one process take each other's symbols."""
    sources, dependencies = installed_sources(root), installed_dependencies(root)
    replaced = {library.source.name for library in newer}
    for linked in sorted(set(filter(None, library_owners(binaries, root).values()))):
        for package in dependency_closure(dependencies, linked) & sources.keys():
            if (source := sources[package][0]) in replaced:
                raise refusal(f"A newer {source} can't be bundled, since Debian's {linked} loads the old one")
