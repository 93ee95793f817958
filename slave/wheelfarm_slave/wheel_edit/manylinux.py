"""Making a wheel portable with auditwheel, which bundles its libraries and chooses its manylinux tag.

auditwheel runs in the sandbox, on this machine's architecture. It sees only the target's libraries that the
wheel needs.
"""

import calendar
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_common.wheels.archive import open_wheel, refusal
from wheelfarm_slave.sandbox.isolation import SEARCH_PATH, Mount
from wheelfarm_slave.sandbox.limits import LimitError, SandboxLimits
from wheelfarm_slave.sandbox.root import ENVIRONMENT, Root
from wheelfarm_slave.sandbox.runner import capture
from wheelfarm_slave.wheel_edit.binaries import Binary, find_library, outside_libraries, read_binary
from wheelfarm_slave.wheel_edit.bundling import DRIVERS
from wheelfarm_slave.wheel_edit.retagging import rewrite

# Debian 12's patchelf is too old for auditwheel.
REQUIREMENTS = ("auditwheel==6.8.2", "patchelf==0.17.2.4")
_LIBRARIES = "/opt/libraries"
_PROMISED_DRIVER = "libGL.so.1"
# patchelf aligns a segment that it adds to the page size, and a Pi 5 has pages of 16 KiB.
_PATCHELF = f'#!/bin/sh\nexec {ENVIRONMENT}/bin/patchelf --page-size 65536 "$@"\n'


@frozen
class Repaired:
    path: Path
    packages: dict[str, str]
    """The version of each Debian package whose libraries went into it."""
    left_outside: tuple[str, ...]
    """Libraries that manylinux does not promise, and that could not be bundled."""


def repair(
    wheel: Path, binaries: Sequence[Binary], root: Root, tools: Root, limits: SandboxLimits
) -> Repaired:
    """Replace the wheel, which was built in `root`. `tools` has the `REQUIREMENTS`."""
    libraries, left_outside = _needed_libraries(binaries, root)
    files = {name: file for name, path in libraries.items() if (file := root.locate(path))}
    # auditwheel goes by the name where a small module is not linked with the C library.
    wheel = rewrite(wheel, {}, _own_tag(root.target))
    repaired = _run_auditwheel(wheel, files, left_outside, tools, limits)
    # No tag says that time_t is wide, but the target's own keeps the wheel from the systems where it is not.
    if root.target.machine.debian == "armhf" and root.target.has_wide_time:
        repaired = rewrite(repaired, {}, _own_tag(root.target))
    with open_wheel(repaired) as archive:
        members = {name.rpartition("/")[2] for name in archive.files}
    owners = {
        root.owner(libraries[name]) for name, file in files.items() if _copy_name(name, file) in members
    }
    packages = {name: root.packages[name] for name in sorted(filter(None, owners))}
    return Repaired(repaired, packages, tuple(left_outside))


def _needed_libraries(binaries: Sequence[Binary], root: Root) -> tuple[dict[str, str], list[str]]:
    """The root's path of each library that they need, also through others, and the names of the rest."""
    found: dict[str, str] = {}
    left_outside: list[str] = []
    pending = outside_libraries(binaries)
    while pending:
        name, run_path = pending.popitem()
        path = find_library(name, run_path, root)
        file = root.locate(path) if path and "/" not in name else None
        # A graphics library loads the driver of the device that it is on.
        if path is None or file is None or (DRIVERS.match(name) and name != _PROMISED_DRIVER):
            left_outside.append(name)
            continue
        found[name] = path
        if name != _PROMISED_DRIVER and (library := read_binary(file.parent, file.name)):
            further = outside_libraries([library]).items()
            pending |= {each: folders for each, folders in further if each not in (*found, *left_outside)}
    # auditwheel drops a link with libpython.
    return found, sorted(name for name in left_outside if not name.startswith("libpython3"))


def _run_auditwheel(
    wheel: Path, libraries: dict[str, Path], excluded: Sequence[str], tools: Root, limits: SandboxLimits
) -> Path:
    with tempfile.TemporaryDirectory(dir=wheel.parent) as scratch:
        output_folder, patchelf = Path(scratch, "repaired"), Path(scratch, "patchelf")
        output_folder.mkdir()
        patchelf.write_text(_PATCHELF)
        patchelf.chmod(0o755)
        given = Mount(wheel, f"/opt/given/{wheel.name}")
        options = ["--plat=auto", f"--ldpaths={_LIBRARIES}", *(f"--exclude={name}" for name in excluded)]
        ended, output = capture(
            tools,
            ["python", "-Im", "auditwheel", "repair", *options, "--wheel-dir=/mnt", given.destination],
            mounts=[
                given,
                Mount(output_folder, "/mnt", writable=True),
                Mount(patchelf, "/opt/wrappers/patchelf"),
                *(Mount(file, f"{_LIBRARIES}/{name}") for name, file in libraries.items()),
            ],
            environment={"PATH": f"/opt/wrappers:{SEARCH_PATH}", "SOURCE_DATE_EPOCH": str(_date_of(wheel))},
            limits=limits,
            scratch=Path(scratch),
        )
        if ended.exceeded:
            raise LimitError(ended.exceeded)
        made = [path for path in output_folder.glob("*.whl") if not path.is_symlink() and path.is_file()]
        if ended.exit_status or len(made) != 1:
            last_line = output.strip().rpartition("\n")[2].replace(given.destination, wheel.name)
            raise refusal(f"auditwheel can't make a manylinux wheel of it: {one_line(last_line, 300)}")
        wheel.unlink()
        return Path(shutil.move(made[0], wheel.with_name(made[0].name)))


def _date_of(wheel: Path) -> int:
    """auditwheel dates every member anew. With the wheel's own date, the same input gives the same bytes."""
    with open_wheel(wheel) as archive:
        year, month, day, *time = max(member.date_time for member in archive.files.values())
    return calendar.timegm((year, min(max(month, 1), 12), day or 1, *time))


def _copy_name(soname: str, file: Path) -> str:
    """The name that auditwheel gives its copy of a library."""
    digest = hash_file(file)[:8]
    stem, _, suffix = soname.partition(".")
    return f"{stem}-{digest}.{suffix}"


def _own_tag(target: Target) -> str:
    """auditwheel keeps it, and adds those of older systems that the wheel suits."""
    return f"manylinux_{target.glibc.replace('.', '_')}_{target.architecture}"
