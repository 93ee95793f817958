"""Finding the code of a static archive, such as libssl.a, inside a binary.

No log shows every link, so the files are compared: by the names and sizes of their functions or, when the
binary is stripped, by the sentences that they hold.
"""

import io
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from elftools.elf.elffile import ELFFile

_AR_MAGIC, _AR_HEADER_BYTES = b"!<arch>\n", 60
_FUNCTION, _GLOBAL = 2, 1
_SENTENCE = re.compile(rb"(?<=\0)[ -~]{20,200}+(?=\n?\0)")
_COMPILER_NOTES = (b"GCC:", b"GNU ", b"basic_string", b"vector::", b"cannot create std::")
_SAMPLE = 20
_TRIVIAL_FUNCTION_BYTES = 32
_FUNCTIONS_OF_A_COPY = 5
_SENTENCES_OF_A_LINK = 3


class Match(Enum):
    LINKED = auto()
    """The binary has this very archive's code."""
    SAME_LIBRARY = auto()
    """It has the same library, perhaps from a copy in the project's source, and so of any version."""


@dataclass(frozen=True)
class Code:
    """What identifies the code in a binary."""

    function_sizes: dict[bytes, int]
    sentences: frozenset[bytes]
    """Empty unless the binary is stripped."""


def read_code(content: bytes) -> Code:
    elf = ELFFile(io.BytesIO(content))
    is_stripped = not any(elf.iter_sections("SHT_SYMTAB"))
    sizes = {name: size for name, size, _ in _functions(elf, content)}
    return Code(sizes, _sentences(content) if is_stripped else frozenset())


def compare(codes: Sequence[Code], archive: bytes) -> set[Match]:
    """How the archive's code is in these binaries. Empty when it is in none."""
    offsets = _symbol_index(archive)
    sentences = _sentences(archive) if any(code.sentences for code in codes) else frozenset()
    matches = set()
    for code in codes:
        if match := _by_functions(code, archive, offsets):
            matches.add(match)
        elif len(code.sentences & sentences) >= _SENTENCES_OF_A_LINK:
            matches.add(Match.SAME_LIBRARY)
    return matches


def _by_functions(code: Code, archive: bytes, offsets: dict[bytes, int]) -> Match | None:
    # Names from the C++ library's templates are in every archive that uses them.
    shared = [name for name in offsets if name in code.function_sizes and not re.match(rb"_ZN?K?S", name)]
    same = different = 0
    for name in shared[:: len(shared) // _SAMPLE + 1]:
        member = _member(archive, offsets[name])
        if member.startswith(b"\x7fELF"):
            for other, size, binding in _functions(ELFFile(io.BytesIO(member)), member):
                if other == name and binding == _GLOBAL:
                    same += size == code.function_sizes[name] and size >= _TRIVIAL_FUNCTION_BYTES
                    different += size != code.function_sizes[name]
    if same and not different:
        return Match.LINKED
    return Match.SAME_LIBRARY if same + different >= _FUNCTIONS_OF_A_COPY else None


def _functions(elf: Any, content: bytes) -> Iterator[tuple[bytes, int, int]]:
    """The name, size and binding of each function defined. pyelftools takes seconds for a large table."""
    is_32_bit = elf.elfclass == 32
    layout = struct.Struct("<I4xIBxH" if is_32_bit else "<IBxH8xQ")
    for kind in ("SHT_SYMTAB", "SHT_DYNSYM"):
        if (table := next(elf.iter_sections(kind), None)) is None:
            continue
        names, start = table.stringtable["sh_offset"], table["sh_offset"]
        for fields in layout.iter_unpack(content[start : start + table["sh_size"]]):
            name, size, info, section = fields if is_32_bit else (fields[0], fields[3], *fields[1:3])
            if section and info & 15 == _FUNCTION:
                yield content[names + name : names + name + 200].partition(b"\0")[0], size, info >> 4
        return


def _sentences(content: bytes) -> frozenset[bytes]:
    found = _SENTENCE.findall(content)
    return frozenset(text for text in found if text.count(b" ") > 1 and not text.startswith(_COMPILER_NOTES))


def _member(archive: bytes, offset: int) -> bytes:
    size = int(archive[offset + 48 : offset + 58])
    return archive[offset + _AR_HEADER_BYTES : offset + _AR_HEADER_BYTES + size]


def _symbol_index(archive: bytes) -> dict[bytes, int]:
    """The offset of the member that defines each symbol. Some files named .a are linker scripts."""
    if not archive.startswith(_AR_MAGIC + b"/ "):
        return {}
    index = _member(archive, len(_AR_MAGIC))
    (count,) = struct.unpack_from(">I", index)
    offsets = struct.unpack_from(f">{count}I", index, 4)
    return dict(zip(index[4 + 4 * count :].split(b"\0"), offsets, strict=False))
