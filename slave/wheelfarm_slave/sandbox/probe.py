"""Starting the real sandbox on a tiny program, to learn whether a build could start."""

import struct
import tempfile
from pathlib import Path

from wheelfarm_common.model.errors import MachineError
from wheelfarm_common.model.targets import SUITES, Target
from wheelfarm_common.model.text import one_line
from wheelfarm_slave.sandbox import machine
from wheelfarm_slave.sandbox.host_programs import writing_to
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.sandbox.runner import capture

_EXIT_CODE = {
    # The machine code of exit(0): set the system call's number and its argument, and call.
    "arm": struct.pack("<3L", 0xE3A07001, 0xE3A00000, 0xEF000000),
    "aarch64": struct.pack("<3L", 0xD2800BA8, 0xD2800000, 0xD4000001),
    "x86_64": bytes.fromhex("b83c000000 31ff 0f05"),
}
_LOAD_ADDRESS = 0x400000
_ARM_EABI_5 = 0x05000000


def check_sandbox(architecture: str, cache: Path) -> None:
    """Raises MachineError unless a program of the architecture runs in a root that lies in the cache."""
    target = Target("probe", "bookworm", architecture, *SUITES["bookworm"])
    with writing_to(cache):
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache, prefix="probe-") as folder:
            layer = Path(folder, "layer")
            layer.mkdir()
            (layer / "probe").write_bytes(_program_that_exits(target.machine.qemu))
            (layer / "probe").chmod(0o755)
            ending, output = capture(Root(target, (layer,)), ["/probe"], scratch=Path(folder))
    if ending.exit_status:
        raise MachineError(
            f"A program for {architecture} failed in the sandbox: {one_line(output)}", machine.EMULATOR_REMEDY
        )


def _program_that_exits(qemu: str) -> bytes:
    """The smallest ELF executable: its header, one segment that maps the whole file, and the code."""
    bits, number = machine.ELF_MACHINES[qemu]
    word, header_size, segment_size = ("L", 52, 32) if bits == 32 else ("Q", 64, 56)
    code_at = header_size + segment_size
    size = code_at + len(_EXIT_CODE[qemu])
    flags = _ARM_EABI_5 if qemu == "arm" else 0
    header = machine.elf_start(bits, number) + struct.pack(
        f"<L3{word}L6H",
        1,
        _LOAD_ADDRESS + code_at,
        header_size,
        0,
        flags,
        header_size,
        segment_size,
        1,
        0,
        0,
        0,
    )
    loadable, readable_code, alignment = 1, 5, 0x10000
    place = (0, _LOAD_ADDRESS, _LOAD_ADDRESS, size, size)
    if bits == 32:
        segment = struct.pack("<8L", loadable, *place, readable_code, alignment)
    else:
        segment = struct.pack("<2L6Q", loadable, readable_code, *place, alignment)
    return header + segment + _EXIT_CODE[qemu]
