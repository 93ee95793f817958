"""What installing would have done beyond unpacking: accounts, the linker's cache and byte code."""

import os
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wheelfarm_common.model.errors import MachineError
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_slave.sandbox.isolation import HOME, Mount
from wheelfarm_slave.sandbox.limits import SandboxLimits
from wheelfarm_slave.sandbox.root import ENVIRONMENT, USER_ID, Root
from wheelfarm_slave.sandbox.runner import capture

DEBIANS_PYTHON = "/usr/bin/python3"
_COMPILING = SandboxLimits(seconds=1800, memory_mb=2048)


def write_accounts(layer: Path) -> None:
    files = {
        "etc/passwd": f"root:x:0:0::/root:/bin/sh\nbuilder:x:{USER_ID}:{USER_ID}::{HOME}:/bin/sh\n",
        "etc/group": f"root:x:0:\nbuilder:x:{USER_ID}:\n",
        "etc/hosts": "127.0.0.1 localhost wheelfarm\n::1 localhost\n",
    }
    (layer / "etc").mkdir(exist_ok=True)
    for name, text in files.items():
        (layer / name).write_text(text)


def write_environment(layer: Path, target: Target, python: str, *, with_system_packages: bool) -> None:
    """An empty virtual environment of that interpreter."""
    environment = layer / ENVIRONMENT[1:]
    for folder in (environment / "bin", environment / f"lib/python{target.python_minor}/site-packages"):
        folder.mkdir(parents=True)
    for name in ("python", "python3", f"python{target.python_minor}"):
        (environment / "bin" / name).symlink_to(python)
    (environment / "pyvenv.cfg").write_text(
        f"home = {Path(python).parent}\ninclude-system-site-packages = {str(with_system_packages).lower()}\n"
    )


def write_linker_cache(layer: Path, root: Root) -> None:
    """Without it the loader misses folders named in ld.so.conf, and ctypes.util finds no library."""
    (layer / "etc").mkdir(exist_ok=True)
    with _adding_only_files(layer / "etc"):
        ending, output = capture(
            root,
            ["/usr/sbin/ldconfig", "-X", "-C", "/mnt/ld.so.cache"],
            mounts=[Mount(layer / "etc", "/mnt", writable=True)],
            scratch=layer.parent,
        )
    if ending.exit_status:
        raise MachineError(
            f"Programs of {root.target.name} do not run on this machine: {one_line(output)}",
            "Check that the target's mirror has its architecture, and that qemu-user-static is installed.",
        )


@contextmanager
def _adding_only_files(folder: Path) -> Iterator[None]:
    """The program that writes here may be an image's. The slave would follow a link of its on the host."""
    before = _links_and_pipes(folder)
    try:
        yield
    finally:
        for path, _ in _links_and_pipes(folder) - before:
            path.unlink()


def _links_and_pipes(folder: Path) -> set[tuple[Path, Path | None]]:
    """Each with the place that it leads to."""
    found: set[tuple[Path, Path | None]] = set()
    folder.chmod(0o755)
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                found.add((Path(entry), Path(entry).readlink()))
            elif entry.is_dir():
                found |= _links_and_pipes(Path(entry))
            elif not entry.is_file():
                found.add((Path(entry), None))
    return found


def copy_folders(layer: Path, skeleton: Path) -> None:
    for folder, _, _ in os.walk(layer):
        (skeleton / Path(folder).relative_to(layer)).mkdir(exist_ok=True)


def borrow_byte_code(compiled: Path, modules: Path, python_minor: str) -> None:
    """Give each of the modules the byte code that the same source has in another folder.

    A Pi mostly runs its target's release, and so has already done the slowest part of making a root.
    """
    for source in modules.rglob("*.py"):
        own = compiled / source.relative_to(modules)
        name = f"__pycache__/{source.stem}.cpython-{python_minor.replace('.', '')}.pyc"
        with suppress(OSError):
            code = (own.parent / name).read_bytes()
            if code[4:16] == _stamp(own) and own.read_bytes() == source.read_bytes():
                (source.parent / name).parent.mkdir(exist_ok=True)
                with (source.parent / name).open("xb") as file:
                    file.write(code[:4] + _stamp(source) + code[16:])


def _stamp(source: Path) -> bytes:
    """By this, as PEP 552 lays it out, Python knows that byte code is of that source."""
    status = source.lstat()
    return struct.pack("<3L", 0, int(status.st_mtime) & 0xFFFFFFFF, status.st_size & 0xFFFFFFFF)


def byte_compile(layer: Path, folder: str, interpreter: Root, python: str = DEBIANS_PYTHON) -> None:
    """Compile the modules in a folder of the layer, with the Python of any root of the same version.

    Byte code is the same on every architecture. A module that does not compile is left for Python to
    complain about, should anything import it.
    """
    source = layer / folder[1:]
    if not source.is_dir() or not source.resolve().is_relative_to(layer.resolve()):
        return
    with tempfile.TemporaryDirectory(dir=layer.parent) as scratch, _adding_only_files(source):
        capture(
            interpreter,
            [python, "-I", "-m", "compileall", "-qq", "-j0", "-x", "/tests?/", "-d", folder, "/mnt"],
            mounts=[Mount(source, "/mnt", writable=True)],
            limits=_COMPILING,
            scratch=Path(scratch),
        )
