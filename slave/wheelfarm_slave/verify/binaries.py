"""A wheel unpacked as an installer would, and what each of its ELF files needs."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from elftools.elf.elffile import ELFFile

from wheelfarm_common.model.targets import Target
from wheelfarm_common.wheels.archive import MEBIBYTE, open_wheel, refusal
from wheelfarm_slave.sandbox.host_programs import writing_to

_IMPORTABLE_DATA = re.compile(r"^[^/]+\.data/(?:purelib|platlib)/")
_FORMAT_FUNCTION = re.compile(rb"\0(?:PyArg_ParseTuple(?:AndKeywords)?|Py_BuildValue)\0")
_UNITS = rb"[szyUSYObBhHiIlkLKncCfdDpN!&*#|$()]{0,30}"
_LENGTH_FORMAT = re.compile(rb"\0" + _UNITS + rb"[szy]#" + _UNITS + rb"(?::\w{1,80})?\0")
_MAX_DYNAMIC_ENTRIES = 4096
_MAX_STRINGS_BYTES = 64 * MEBIBYTE


@dataclass(frozen=True)
class Binary:
    path: PurePosixPath
    """Below the folder that the wheel was unpacked to."""
    needed: tuple[str, ...]
    search_path: tuple[str, ...]
    alignment: int
    """The smallest alignment of its segments: the largest page size that it loads with."""
    is_program: bool
    module: str | None
    """The name by which it is imported, if it is an extension module."""
    has_int_lengths: bool = False
    """It uses '#' formats without PY_SSIZE_T_CLEAN, and each such call fails from Python 3.10 to 3.12."""


def installed_path(member: str) -> PurePosixPath:
    return PurePosixPath(_IMPORTABLE_DATA.sub("", member))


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


def read_binary(folder: Path, member: str) -> Binary | None:
    """None for an ELF file that is not linked dynamically, such as an object file."""
    path = installed_path(member)
    with (folder / path).open("rb") as stream:
        try:
            return _describe(ELFFile(stream), path)
        except Exception as error:  # On damaged input, pyelftools raises errors of any type.
            raise refusal(f"The wheel's {member} is not a valid ELF file: {error}") from None


def is_for_another_python(binary: Binary, target: Target) -> bool:
    suffix = binary.path.name.partition(".")[2]
    ours = f"cpython-{target.abi[2:]}-{target.machine.triplet}.so"
    return binary.module is not None and suffix not in ("so", "abi3.so", ours)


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
        search_path=tuple(folder for folder in ":".join(folders).split(":") if folder.startswith("/")),
        alignment=min(each["p_align"] for each in segments if each["p_type"] == "PT_LOAD"),
        is_program=has_interpreter and module is None,
        module=module,
        has_int_lengths=module is not None and _has_int_lengths(elf, strings),
    )


def _has_int_lengths(elf: Any, strings: bytes) -> bool:
    if b"_SizeT\0" in strings or not _FORMAT_FUNCTION.search(strings):
        return False
    constants = elf.get_section_by_name(".rodata")
    if constants is None:
        return False
    elf.stream.seek(constants["sh_offset"])
    return bool(_LENGTH_FORMAT.search(elf.stream.read(min(constants["sh_size"], _MAX_STRINGS_BYTES))))


def _module_name(path: PurePosixPath, strings: bytes) -> str | None:
    """Libraries for ctypes are often named like extensions, so the entry point decides."""
    stem, _, suffix = path.name.partition(".")
    parts = [*path.parent.parts, *([] if stem == "__init__" else [stem])]
    if not parts or not suffix.endswith("so") or any("." in part or "-" in part for part in parts):
        return None
    has_own_entry = f"PyInit_{parts[-1]}\0".encode() in strings
    has_any_entry = b"PyInit_" in strings or b"PyInitU_" in strings or f"\0init{stem}\0".encode() in strings
    return ".".join(parts) if has_own_entry or (has_any_entry and suffix != "so") else None
