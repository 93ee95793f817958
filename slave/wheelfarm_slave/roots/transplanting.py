"""Copying this machine's programs into a layer for an emulated root, where they then run at full speed."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from wheelfarm_common.errors import MachineError
from wheelfarm_common.text import one_line
from wheelfarm_slave.roots.root import Root
from wheelfarm_slave.sandbox.sandbox import Mount, capture

NATIVE_PREFIX = "/opt/native"


def transplant(donor: Root, programs: Mapping[str, str], layer: Path, name: str) -> None:
    """Copy programs, given as the donor's path by the path in the layer, with a loader and libraries.

    Those go in a folder of their own, so that a build that looks in /usr/lib sees only its target's.
    The donor must have patchelf.
    """
    libraries = f"{NATIVE_PREFIX}/{name}"
    (layer / libraries[1:]).mkdir(parents=True)
    system = f"usr/lib/{donor.target.machine.triplet}"
    for filename in {path.name for folder in donor.folders for path in (folder / system).glob("*.so*")}:
        if library := donor.locate(f"/{system}/{filename}"):
            os.link(library, layer / libraries[1:] / filename)
    for destination, source in programs.items():
        copy_file(donor, source, layer, destination)
    loader = next((layer / libraries[1:]).glob("ld-linux*")).name
    # Unlike RUNPATH, RPATH also holds for what the program's libraries and plug-ins need.
    patchelf = [
        "patchelf",
        "--set-interpreter",
        f"{libraries}/{loader}",
        "--force-rpath",
        "--set-rpath",
        libraries,
    ]
    ending, output = capture(
        donor,
        [*patchelf, *(f"/mnt{destination}" for destination in programs)],
        mounts=[Mount(layer, "/mnt", writable=True)],
        scratch=layer.parent,
    )
    if ending.exit_status:
        raise MachineError(f"patchelf failed: {one_line(output)}", "Delete the cache, and try again.")


def copy_file(donor: Root, source: str, layer: Path, destination: str) -> None:
    original = donor.locate(source)
    if original is None:
        raise MachineError(
            f"The root of {donor.target.name} lacks {source}", "Delete the cache, and try again."
        )
    copy = layer / destination[1:]
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(original, copy)
