"""A wheel unpacked as an installer would, what each of its ELF files needs, and who supplies that."""

import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from elftools.elf.elffile import ELFFile

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target
from wheelfarm_common.wheels.archive import MEBIBYTE, open_wheel, refusal
from wheelfarm_common.wheels.survey import installed_path
from wheelfarm_slave.sandbox.host_programs import writing_to
from wheelfarm_slave.sandbox.root import Root

_FORMAT_FUNCTION = re.compile(rb"\0(?:PyArg_ParseTuple(?:AndKeywords)?|Py_BuildValue)\0")
_UNITS = rb"[szyUSYObBhHiIlkLKncCfdDpN!&*#|$()]{0,30}"
_LENGTH_FORMAT = re.compile(rb"\0" + _UNITS + rb"[szy]#" + _UNITS + rb"(?::\w{1,80})?\0")
_WORD = re.compile(rb"[A-Za-z_]{4}")
_NEAR_BYTES = 64
_LIBRARY_FILENAME = re.compile(rb"lib(?<=[\0/]lib)[\w.+-]{1,60}?\.so(?:\.\d{1,4}){0,3}(?=\0)")
_MAX_DYNAMIC_ENTRIES = 4096
_MAX_OPENED = 60
_MAX_STRINGS_BYTES = 64 * MEBIBYTE


@frozen
class Binary:
    path: PurePosixPath
    """Below the folder that the wheel was unpacked to."""
    needed: tuple[str, ...]
    run_path: tuple[str, ...]
    """The folders in which it has the loader look first."""
    alignment: int
    """The smallest alignment of its segments: the largest page size that it loads with."""
    is_program: bool
    module: str | None
    """The name by which it is imported, if it is an extension module."""
    has_int_lengths: bool = False
    """It uses '#' formats without PY_SSIZE_T_CLEAN, and each such call fails from Python 3.10 to 3.12."""
    soname: str | None = None
    """The name by which others ask for it, which need not be its file's."""
    opens: tuple[str, ...] = ()
    """The libraries whose filenames it spells out, if it calls dlopen."""

    @property
    def is_relocatable(self) -> bool:
        """Scripts and data files are installed at a distance from modules that only the installer knows."""
        return not self.path.parts[0].endswith(".data")


def unpack(wheel: Path, folder: Path, *, limit_mb: int) -> None:
    with open_wheel(wheel) as archive, writing_to(folder.parent):
        if sum(member.file_size for member in archive.files.values()) > limit_mb * MEBIBYTE:
            raise refusal(f"The wheel unpacks to more than the build's disk limit of {limit_mb} MiB")
        for name in archive.files:
            path = folder / installed_path(name)
            if max(len(part.encode()) for part in path.parts) > 255:
                raise refusal(f"The wheel's {name[:200]} has too long a name to be installed")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    file.writelines(archive.chunks(name))
            except (FileExistsError, IsADirectoryError, NotADirectoryError):
                raise refusal(f"The wheel installs {name} where it also installs a folder or file") from None
            path.chmod(0o755)


def read_binaries(folder: Path, members: Iterable[str]) -> list[Binary]:
    """Leaves out ELF files that are not linked dynamically, such as object files."""
    return [binary for member in members if (binary := read_binary(folder, member))]


def read_binary(folder: Path, member: str) -> Binary | None:
    path = installed_path(member)
    with (folder / path).open("rb") as stream:
        try:
            return _describe(ELFFile(stream), path)
        except Exception as error:  # On damaged input, pyelftools raises errors of any type.
            raise refusal(f"The wheel's {member} is not a valid ELF file: {error}") from None


def is_for_another_python(binary: Binary, target: Target) -> bool:
    suffix = binary.path.name.partition(".")[2]
    return binary.module is not None and suffix not in ("so", "abi3.so", target.extension_suffix[1:])


def _describe(elf: Any, path: PurePosixPath) -> Binary | None:
    segments = list(elf.iter_segments())
    dynamic = next((each for each in segments if each["p_type"] == "PT_DYNAMIC"), None)
    if dynamic is None or not dynamic["p_filesz"]:
        return None
    tags = list(itertools.islice(dynamic.iter_tags(), _MAX_DYNAMIC_ENTRIES))
    values = {tag["d_tag"]: tag["d_val"] for tag in tags}
    needed = tuple(tag.needed for tag in tags if tag["d_tag"] == "DT_NEEDED")
    has_interpreter = any(each["p_type"] == "PT_INTERP" for each in segments)
    if not has_interpreter and values.get("DT_FLAGS_1", 0) & 0x08000000:  # A static PIE program.
        return None
    # Searching the string table is far quicker than parsing each symbol.
    elf.stream.seek(dynamic.get_table_offset("DT_STRTAB")[1])
    strings = elf.stream.read(min(values["DT_STRSZ"], _MAX_STRINGS_BYTES))
    folders = [getattr(tag, "runpath", None) or getattr(tag, "rpath", "") for tag in tags]
    module = _module_name(path, strings)
    return Binary(
        path=path,
        needed=needed,
        run_path=tuple(filter(None, ":".join(folders).split(":"))),
        soname=next((tag.soname for tag in tags if tag["d_tag"] == "DT_SONAME"), None),
        alignment=min(each["p_align"] for each in segments if each["p_type"] == "PT_LOAD"),
        is_program=has_interpreter and module is None,
        module=module,
        has_int_lengths=module is not None and _has_int_lengths(elf, strings),
        opens=_spelled_out_libraries(elf) if b"dlopen\0" in strings else (),
    )


def _has_int_lengths(elf: Any, strings: bytes) -> bool:
    if b"_SizeT\0" in strings or not _FORMAT_FUNCTION.search(strings):
        return False
    return has_length_format(_constants(elf))


def has_length_format(constants: bytes) -> bool:
    """A table of numbers can spell `z#` by chance. A real format lies among the program's other strings."""
    return any(
        _WORD.search(constants, max(found.start() - _NEAR_BYTES, 0), found.end() + _NEAR_BYTES)
        for found in _LENGTH_FORMAT.finditer(constants)
    )


def _spelled_out_libraries(elf: Any) -> tuple[str, ...]:
    names = dict.fromkeys(_LIBRARY_FILENAME.findall(_constants(elf)))
    return tuple(name.decode() for name in names)[:_MAX_OPENED]


def _constants(elf: Any) -> bytes:
    """Each of its strings has a zero byte on both sides, the first one too."""
    if (section := elf.get_section_by_name(".rodata")) is None:
        return b""
    elf.stream.seek(section["sh_offset"])
    return b"\0" + bytes(elf.stream.read(min(section["sh_size"], _MAX_STRINGS_BYTES)))


def _module_name(path: PurePosixPath, strings: bytes) -> str | None:
    """Libraries for ctypes are often named like extensions, so the entry point decides."""
    stem, _, suffix = path.name.partition(".")
    parts = [*path.parent.parts, *([] if stem == "__init__" else [stem])]
    if not parts or not suffix.endswith("so") or any("." in part or "-" in part for part in parts):
        return None
    has_own_entry = f"PyInit_{parts[-1]}\0".encode() in strings
    has_any_entry = b"PyInit_" in strings or b"PyInitU_" in strings or f"\0init{stem}\0".encode() in strings
    return ".".join(parts) if has_own_entry or (has_any_entry and suffix != "so") else None


def _own_names(binaries: Sequence[Binary]) -> set[str | None]:
    return {name for binary in binaries for name in (binary.path.name, binary.soname)}


def outside_libraries(binaries: Sequence[Binary]) -> dict[str, list[str]]:
    """Each library that is needed directly and is not in the wheel, with the run paths of those that ask."""
    inside = _own_names(binaries)
    needed: dict[str, list[str]] = {}
    for binary in binaries:
        for library in binary.needed:
            if library not in inside:
                needed.setdefault(library, []).extend(x for x in binary.run_path if x.startswith("/"))
    return needed


def find_library(library: str, run_path: Sequence[str], root: Root) -> str | None:
    """The file of a Debian package that the loader would take."""
    standard = (f"/usr/lib/{root.target.machine.triplet}", "/usr/lib")
    folders = ("",) if library.startswith("/") else (*run_path, *standard)
    return next((path for folder in folders if root.owner(path := f"{folder}/{library}")), None)


def library_owners(binaries: Sequence[Binary], root: Root) -> dict[str, str | None]:
    """Each library from outside the wheel, with its package in the root."""
    needed = outside_libraries(binaries).items()
    return {library: root.owner(find_library(library, folders, root) or "") for library, folders in needed}


def opened_packages(binaries: Sequence[Binary], root: Root) -> set[str]:
    """Of the packages that were added for the build, those with a library that a binary opens by name."""
    opened = {library for binary in binaries for library in binary.opens} - _own_names(binaries)
    owners = {root.owner(find_library(library, (), root) or "") for library in opened}
    return {package for package in root.added if package in owners}
