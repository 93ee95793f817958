"""Copying this machine's programs into a layer for an emulated root, where they then run at full speed."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from elftools.elf.elffile import ELFFile

from wheelfarm_common.model.text import one_line
from wheelfarm_slave.roots.apt import UnknownPackageError
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.sandbox.runner import capture

NATIVE_PREFIX = "/opt/native"
SCRIPTS = Path(__file__).with_name("inside")


class UnfitError(Exception):
    """Why native programs must not stand in for a root's own."""


def same_source(version: str, other: str) -> bool:
    """Whether two versions differ at most by a rebuild, a stable update or Raspberry Pi's packaging."""
    suffixes = r"(cross\d+|\+b\d+|[+~]deb\d+u\d+|\+rp[it]\d+)+$"
    return re.sub(suffixes, "", version) == re.sub(suffixes, "", other)


def matching_donor(twin: Roots, versions: Mapping[str, str]) -> Root:
    """A root of this machine with the packages, each from the same source as the given version."""
    # The target's architecture may have no security suite any more, while this machine's still has one.
    older = twin.without_updates
    if older and _has_other_versions(twin, versions) and not _has_other_versions(older, versions):
        twin = older
    try:
        donor = twin.runtime(versions)
    except UnknownPackageError:
        raise UnfitError(f"{twin.target.name} has no {' or '.join(versions)}") from None
    for name, version in versions.items():
        if not same_source(version, donor.packages.get(name, "")):
            raise UnfitError(f"{name} is at {donor.packages.get(name)}, and the root has {version}")
    return donor


def _has_other_versions(roots: Roots, versions: Mapping[str, str]) -> bool:
    return not all(same_source(version, roots.apt.version(name) or "") for name, version in versions.items())


def output_of(root: Root, script: str, layer: Path) -> str:
    """What a shell script prints in the root, while the layer is being made."""
    result, output = capture(root, ["sh", "-ec", script], scratch=layer.parent)
    if result.exit_status:
        raise UnfitError(f"a trial run failed: {one_line(output[-300:])}")
    return output


def require_same_output(root: Root, script: str, layer: Path) -> None:
    if output_of(root.with_layers(layer), script, layer) != output_of(root, script, layer):
        raise UnfitError("the native build answers differently")


def write_file(layer: Path, path: str, text: str) -> None:
    file = _place(layer, path)
    file.write_text(text)
    file.chmod(0o755 if text.startswith("#!") else 0o644)


def write_link(layer: Path, path: str, destination: str) -> None:
    _place(layer, path).symlink_to(destination)


def write_script(layer: Path, path: str, name: str, **values: str) -> None:
    """Copy a script from the folder `inside`, with each `@NAME@` filled in."""
    text = (SCRIPTS / name).read_text()
    write_file(layer, path, re.sub(r"@([A-Z]+)@", lambda match: values[match[1].lower()], text))


def keep_emulated(root: Root, program: str, layer: Path) -> str:
    """Give the root's own program a second path, for a script that takes its place."""
    path = f"{NATIVE_PREFIX}/emulated/{program.rpartition('/')[2]}"
    copy_file(root, program, layer, path)
    return path


def link_folder(donor: Root, source: str, layer: Path, destination: str) -> None:
    """Hard-link a folder's files into the layer. A symbolic link becomes the file that it leads to."""
    resolved = donor.resolve(source) or source
    for folder in donor.folders:
        top = folder / resolved[1:]
        for path in top.rglob("*") if top.is_dir() else ():
            name = path.relative_to(top)
            if (file := donor.locate(f"{resolved}/{name}")) and file.is_file():
                os.link(file, _place(layer, f"{destination}/{name}"))


def in_place(root: Root, programs: Iterable[str]) -> dict[str, str]:
    """For `transplant`: the programs that the root has, each to replace the file that it leads to."""
    return {path: program for program in programs if (path := root.resolve(program))}


def _place(layer: Path, path: str) -> Path:
    """A free place in the layer. What was there may be a hard link into another layer."""
    file = layer / path[1:]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    return file


def transplant(donor: Root, programs: Mapping[str, str], layer: Path, name: str) -> None:
    """Copy programs, given as the donor's path by the path in the layer, with a loader and libraries.

    Those get a folder of their own, so that a build that looks in /usr/lib sees only its target's. Two paths
    are overwritten in place to lead there: each program's loader, and the loader's own search path.
    Making room for longer paths, as patchelf does, can break programs that are not position-independent.
    """
    home = f"{NATIVE_PREFIX}/{name}"
    (layer / home[1:]).mkdir(parents=True, exist_ok=True)
    system = f"/usr/lib/{donor.target.machine.triplet}/"
    for filename in {path.name for folder in donor.folders for path in (folder / system[1:]).glob("*.so*")}:
        if library := donor.locate(system + filename):
            os.link(library, layer / home[1:] / filename)
    loaders = {
        _set_loader(copy_file(donor, source, layer, destination), f"{home}/ld.so")
        for destination, source in programs.items()
    }
    loader = copy_file(donor, loaders.pop(), layer, f"{home}/ld.so")
    own_path = home.ljust(len(system), "/")
    loader.write_bytes(loader.read_bytes().replace(f"{system}\0".encode(), f"{own_path}\0".encode()))


def copy_file(donor: Root, source: str, layer: Path, destination: str) -> Path:
    original = donor.locate(source)
    if original is None:
        raise UnfitError(f"{donor.target.name} has no {source}")
    copy = _place(layer, destination)
    shutil.copy(original, copy)
    return copy


def use_loader(file: Path, loader: str) -> bool:
    """Make a program of this machine start in an emulated root. False for a file that is no program."""
    with file.open("rb") as stream:
        if not os.access(file, os.X_OK) or ".so" in file.name or stream.read(4) != b"\x7fELF":
            return False
        is_dynamic = any(ELFFile(stream).iter_segments("PT_INTERP"))
    if is_dynamic:
        _set_loader(file, loader)
    return True


def _set_loader(program: Path, loader: str) -> str:
    """Name another loader in the program's header. The result is the one that it named."""
    with program.open("r+b") as file:
        segment = next(ELFFile(file).iter_segments("PT_INTERP"), None)
        if segment is None or segment["p_filesz"] <= len(loader):
            raise UnfitError(f"{program.name} has no room for another loader")
        original = segment.data().rstrip(b"\0").decode()
        file.seek(segment["p_offset"])
        file.write(loader.encode().ljust(segment["p_filesz"], b"\0"))
    return str(original)
