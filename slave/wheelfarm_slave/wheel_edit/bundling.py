"""Copying Debian's libraries into an unpacked wheel, with their licences."""

import io
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from wheelfarm_common.system.hashing import hash_file
from wheelfarm_common.wheels.archive import refusal
from wheelfarm_slave.debian.relations import brought_by_python, installed_dependencies
from wheelfarm_slave.roots.apt import archive_key
from wheelfarm_slave.roots.cache import cache_key
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.host_programs import require
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.wheel_edit.binaries import (
    Binary,
    find_library,
    outside_libraries,
    read_binary,
)

ON_EVERY_DEVICE = frozenset({"libstdc++6", "libgcc-s1"})
"""apt itself needs these. A second C++ runtime in one process would also break exceptions."""

DRIVERS = re.compile(r"lib(?:GL|EGL|GLES\w*|GLX|OpenGL|OpenCL|vulkan|gbm)\.so")
_COMMON_LICENCE = re.compile(rb"/usr/share/common-licenses/([\w.-]*\w)")


@dataclass
class Bundle:
    binaries: list[Binary] = field(default_factory=list)
    """The copies. Each has the soname by which it was asked for, and a filename of its own."""
    packages: dict[str, str] = field(default_factory=dict)
    """The version of each Debian package that they come from."""
    licences: list[PurePosixPath] = field(default_factory=list)
    data_packages: list[str] = field(default_factory=list)
    """What those packages need besides libraries, which can't go into a wheel."""
    left_outside: Sequence[str] = ()
    """Libraries that a manylinux wheel needs, that manylinux does not promise, and that can't be bundled."""


def bundle_libraries(binaries: Sequence[Binary], folder: Path, root: Root, roots: Roots) -> Bundle:
    """Copy into the unpacked wheel all that its binaries link with, except what every device has."""
    dist_info = next(folder.glob("*.dist-info")).name
    home = PurePosixPath(f"{dist_info.partition('-')[0]}.libs")
    present = brought_by_python(roots.runtime()) | ON_EVERY_DEVICE
    bundle, own, seen = Bundle(), [each for each in binaries if each.is_relocatable], set[str]()
    while pending := {k: v for k, v in outside_libraries(own + bundle.binaries).items() if k not in seen}:
        seen |= pending.keys()
        for library, run_path in pending.items():
            path = find_library(library, run_path, root) or ""
            package, source = root.owner(path), root.locate(path)
            # A graphics library loads the driver of the device that it is on.
            if package and source and package not in present and not DRIVERS.match(library):
                bundle.binaries += [
                    replace(each, soname=library) for each in copy_library(source, folder, home)
                ]
                bundle.packages[package] = root.packages[package]
    add_licences_and_data(bundle, folder, root, roots)
    return bundle


def add_licences_and_data(bundle: Bundle, folder: Path, root: Root, roots: Roots) -> None:
    """Put its packages' licences into the unpacked wheel, and note what else those packages need."""
    dist_info = next(folder.glob("*.dist-info")).name
    present = brought_by_python(roots.runtime()) | ON_EVERY_DEVICE
    for name, text in _licences(bundle.packages, root, roots):
        bundle.licences.append(PurePosixPath(dist_info, "licenses/debian", name))
        (folder / bundle.licences[-1]).parent.mkdir(parents=True, exist_ok=True)
        (folder / bundle.licences[-1]).write_bytes(text)
    depends = installed_dependencies(root)
    others = {name for package in bundle.packages for name in depends[package]} - present
    libraries = f"usr/lib/{root.target.machine.triplet}"
    files = (path.relative_to(layer) for layer in root.folders for path in (layer / libraries).glob("*.so*"))
    with_libraries = {root.owner(f"/{file}") for file in files}
    bundle.data_packages = sorted((others & root.packages.keys()) - with_libraries)


def copy_library(source: Path, folder: Path, home: PurePosixPath) -> list[Binary]:
    """Its name gets a hash, since the loader takes any loaded library of the same name for this one."""
    digest = hash_file(source)[:8]
    stem, dot, version = source.name.partition(".so")
    path = home / f"{stem}-{digest}{dot}{version}"
    (folder / home).mkdir(exist_ok=True)
    shutil.copyfile(source, folder / path)
    return [binary] if (binary := read_binary(folder, str(path))) else []


def _licences(packages: Mapping[str, str], root: Root, roots: Roots) -> Iterator[tuple[str, bytes]]:
    """Each package's copyright file, which roots leave out, and the common licences that it refers to."""

    def fetch(entry: Path) -> None:
        with tempfile.TemporaryDirectory(dir=entry.parent) as downloads:
            files = roots.apt.download(sorted(packages), None, Path(downloads))
            for package in packages:
                by_name = {file.name.partition("_")[0]: file for file in files}
                (entry / package).write_bytes(_copyright(package, by_name))

    key = cache_key(archive_key(roots.target), sorted(packages.items()))
    for package in packages:
        text = (roots.cache.entry("licences", key, fetch) / package).read_bytes()
        yield f"{package}/copyright", text
        for name, path in common_licences(text, root).items():
            yield f"{package}/{name}", path.read_bytes()


def common_licences(copyright_text: bytes, root: Root) -> dict[str, Path]:
    """The files of those that a copyright file refers to, by their names."""
    names = sorted(set(map(bytes.decode, _COMMON_LICENCE.findall(copyright_text))))
    paths = {name: root.locate(f"/usr/share/common-licenses/{name}") for name in names}
    return {name: path for name, path in paths.items() if path and path.is_file()}


def _copyright(package: str, files: dict[str, Path]) -> bytes:
    """Debian lets a package's folder of documents be a link to that of one that it depends on."""
    if file := files.pop(package, None):
        command = [require("dpkg-deb"), "--fsys-tarfile", str(file)]
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process,
            tarfile.open(fileobj=process.stdout, mode="r|") as archive,
        ):
            for member in archive:
                if member.name == f"./usr/share/doc/{package}" and member.issym():
                    return _copyright(PurePosixPath(member.linkname).name, files)
                if member.name == f"./usr/share/doc/{package}/copyright" and member.isfile():
                    return (archive.extractfile(member) or io.BytesIO()).read()
    raise refusal(f"Debian's {package} has no copyright file, so its library can't be bundled")
