"""Which processors can run an ELF file, from its header and its ARM attributes.

The file is a stranger's, and may be a huge zip member in which seeking is dear. So this makes a few
bounded reads of its own, where pyelftools would follow every offset and count that the file names.
"""

import struct
from collections.abc import Iterable
from dataclasses import field
from typing import IO

from wheelfarm_common.model.frozen import frozen

MAGIC = b"\x7fELF"

_ARM = 40
_MACHINES = {"armv6l": (_ARM, 32), "armv7l": (_ARM, 32), "aarch64": (183, 64), "x86_64": (62, 64)}
_MACHINE_NAMES = {
    3: "x86",
    8: "MIPS",
    21: "PowerPC",
    _ARM: "ARM",
    62: "x86_64",
    183: "aarch64",
    243: "RISC-V",
}
_LINUX_SYSTEMS = (0, 3)
_EABI_VERSION = 5
_SOFT_FLOAT_FLAG, _HARD_FLOAT_FLAG = 0x200, 0x400

_SECTION_HEADER = struct.Struct("<4xI8xII16x")
_ATTRIBUTES_SECTION = 0x70000003
_MAX_ATTRIBUTES_BYTES = 4096

# Tags and values of the ARM ABI's addendum on build attributes.
CPU_ARCH, THUMB_ISA_USE, FP_ARCH, SIMD_ARCH, VFP_ARGUMENTS = 6, 9, 10, 12, 28
_FILE_SCOPE, _COMPATIBILITY, _TEXT_TAGS = 1, 32, (4, 5)
_ARMV6_CPUS = frozenset({0, 1, 2, 3, 4, 5, 6, 7, 9})  # 8 is ARMv6T2, which has Thumb-2.
_FIRST_ARMV8_CPU = 14
_PROCESSOR_PROBES = (b"getauxval", b"/proc/self/auxv", b"/proc/cpuinfo")


class MalformedElfError(Exception):
    """A file that starts like an ELF file and is not one."""


@frozen
class Elf:
    machine: int
    bits: int
    little_endian: bool
    system: int
    flags: int
    attributes: dict[int, int] = field(default_factory=dict)

    @property
    def is_for_pcs(self) -> bool:
        return _MACHINE_NAMES.get(self.machine) in ("x86", "x86_64")

    @property
    def is_safe_for_armv6(self) -> bool:
        """Whether the attributes prove that a Pi Zero or Pi 1 runs it."""
        hard_float = self.attributes.get(VFP_ARGUMENTS) == 1 or bool(self.flags & _HARD_FLOAT_FLAG)
        return CPU_ARCH in self.attributes and hard_float and not self._exceeds_armv6

    @property
    def _exceeds_armv6(self) -> bool:
        return (
            self.attributes.get(CPU_ARCH, 0) not in _ARMV6_CPUS
            or self.attributes.get(FP_ARCH, 0) > 2
            or self.attributes.get(SIMD_ARCH, 0) > 0
            or self.attributes.get(THUMB_ISA_USE, 0) > 1
        )

    def misfit(self, architecture: str) -> str | None:
        """Why the architecture can't run it, as the end of a sentence. None when it can."""
        return self.foreign_abi(architecture) or self.newer_processor(architecture)

    def foreign_abi(self, architecture: str) -> str | None:
        if (self.machine, self.bits) != _MACHINES[architecture] or not self.little_endian:
            name = _MACHINE_NAMES.get(self.machine, f"machine {self.machine}")
            return f"is for {self.bits}-bit {'' if self.little_endian else 'big-endian '}{name}"
        if self.system not in _LINUX_SYSTEMS:
            return "is for a system other than Linux"
        if self.machine != _ARM:
            return None
        if self.flags >> 24 != _EABI_VERSION:
            return "is for an old ARM ABI"
        if self.flags & _SOFT_FLOAT_FLAG:
            return "is for the soft-float ABI"
        return None

    def newer_processor(self, architecture: str) -> str | None:
        """A linker records the most that any part of a file needs, whether or not that part is ever run."""
        if self.attributes.get(CPU_ARCH, 0) >= _FIRST_ARMV8_CPU:
            return "needs an ARMv8 processor"
        if architecture == "armv6l" and self._exceeds_armv6:
            return "needs more than an ARMv6 processor with VFPv2"
        return None


def read_elf(stream: IO[bytes]) -> Elf:
    header = _read(stream, 0, 52)
    bits, little_endian = {1: 32, 2: 64}.get(header[4]), header[5] == 1
    if bits is None or header[5] not in (1, 2):
        raise MalformedElfError("its class or byte order is unknown")
    order = "<" if little_endian else ">"
    (machine,) = struct.unpack_from(order + "H", header, 18)
    (flags,) = struct.unpack_from(order + "I", header, 36 if bits == 32 else 48)
    is_arm = (machine, bits, little_endian) == (_ARM, 32, True)
    return Elf(
        machine, bits, little_endian, header[7], flags, _arm_attributes(stream, header) if is_arm else {}
    )


def asks_about_processor(chunks: Iterable[bytes]) -> bool:
    """Whether a file names one of the ways to learn from Linux what the processor can do."""
    tail = b""
    for chunk in chunks:
        window = tail + chunk
        if any(probe in window for probe in _PROCESSOR_PROBES):
            return True
        tail = window[-max(map(len, _PROCESSOR_PROBES)) :]
    return False


def _read(stream: IO[bytes], offset: int, size: int) -> bytes:
    stream.seek(offset)
    content = stream.read(size)
    if len(content) != size:
        raise MalformedElfError("it is cut short")
    return content


def _arm_attributes(stream: IO[bytes], header: bytes) -> dict[int, int]:
    table, entry_size, count = struct.unpack_from("<I10xHH", header, 32)
    if not count:
        return {}
    if entry_size != _SECTION_HEADER.size:
        raise MalformedElfError("its section headers have the wrong size")
    for kind, offset, size in _SECTION_HEADER.iter_unpack(_read(stream, table, count * entry_size)):
        if kind == _ATTRIBUTES_SECTION:
            if size > _MAX_ATTRIBUTES_BYTES:
                raise MalformedElfError("its ARM attributes are too long")
            try:
                return _parse_attributes(_read(stream, offset, size))
            except (IndexError, ValueError):
                raise MalformedElfError("its ARM attributes are damaged") from None
    return {}


def _parse_attributes(section: bytes) -> dict[int, int]:
    """The numeric attributes that the vendor `aeabi` gives for the whole file."""
    if section[:1] != b"A":
        raise ValueError("unknown format")
    attributes: dict[int, int] = {}
    for _, subsection in _blocks(section[1:], prefix=0):
        vendor, _, content = subsection.partition(b"\0")
        if vendor == b"aeabi":
            for scope, pairs in _blocks(content, prefix=1):
                if scope == bytes([_FILE_SCOPE]):
                    attributes |= _numeric_pairs(pairs)
    return attributes


def _blocks(content: bytes, *, prefix: int) -> list[tuple[bytes, bytes]]:
    """Split blocks that each hold a prefix, their whole length in four bytes, and a body."""
    blocks = []
    while content:
        length = int.from_bytes(content[prefix : prefix + 4], "little")
        if not prefix + 4 <= length <= len(content):
            raise ValueError("wrong length")
        blocks.append((content[:prefix], content[prefix + 4 : length]))
        content = content[length:]
    return blocks


def _numeric_pairs(content: bytes) -> dict[int, int]:
    pairs = {}
    position = 0
    while position < len(content):
        tag, position = _number(content, position)
        is_text = tag in _TEXT_TAGS or (tag > _COMPATIBILITY and tag % 2 == 1)
        if not is_text:
            pairs[tag], position = _number(content, position)
        if is_text or tag == _COMPATIBILITY:
            position = content.index(b"\0", position) + 1
    return pairs


def _number(content: bytes, position: int) -> tuple[int, int]:
    """An unsigned LEB128 number, and the position after it."""
    value = shift = 0
    while True:
        byte = content[position]
        value |= (byte & 0x7F) << shift
        position, shift = position + 1, shift + 7
        if byte < 0x80:
            return value, position
