"""Copying this machine's programs into a layer for an emulated root, where they then run at full speed."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from elftools.elf.elffile import ELFFile

from wheelfarm_slave.sandbox.root import Root

NATIVE_PREFIX = "/opt/native"


class UnfitError(Exception):
    """Why native programs must not stand in for a root's own."""


def transplant(donor: Root, programs: Mapping[str, str], layer: Path, name: str) -> None:
    """Copy programs, given as the donor's path by the path in the layer, with a loader and libraries.

    Those get a folder of their own, so that a build that looks in /usr/lib sees only its target's. Two paths
    are overwritten in place to lead there: each program's loader, and the loader's own search path.
    Making room for longer paths, as patchelf does, can break programs that are not position-independent.
    """
    home = f"{NATIVE_PREFIX}/{name}"
    (layer / home[1:]).mkdir(parents=True)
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
    copy = layer / destination[1:]
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(original, copy)
    return copy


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
