"""What this machine can run, natively or under qemu-user, and what it lacks. Cheap to import."""

import functools
import mmap
import os
import shutil
import struct
import sys
from pathlib import Path

from wheelfarm_common.model.errors import FarmError, MachineError
from wheelfarm_common.model.targets import ARCHITECTURES
from wheelfarm_slave.sandbox import cgroups
from wheelfarm_slave.sandbox.host_programs import DEBIAN_PACKAGES, missing_package, run_program
from wheelfarm_slave.sandbox.permissions import sandbox_remedy

DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")
EMULATOR_REMEDY = "Install the package qemu-user-static with apt, or qemu-user-binfmt where apt lacks that."
ELF_MACHINES = {"arm": (32, 40), "aarch64": (64, 183), "x86_64": (64, 62)}
"""By qemu's name, the bits of an architecture and its number in an ELF header."""
_ELF_MASK = b"\xff" * 7 + b"\x00" + b"\xff" * 8 + b"\xfe\xff\xff\xff"
"""It admits any operating system's ABI, and shared objects as well as executables."""
_EMULATORS = ("/usr/libexec/qemu-binfmt/{}-binfmt-P", "/usr/bin/qemu-{}-static", "/usr/bin/qemu-{}")
_ARM32 = ("armv7l", "armv6l")
_SMALL_PAGE = 4096


@functools.cache
def native_architectures() -> tuple[str, ...]:
    """The architectures that the processor runs by itself, its own first."""
    kernel = os.uname().machine
    if kernel == "aarch64":
        # The kernel refuses the 32-bit personality on a processor that lacks the instructions.
        has_arm32 = sys.maxsize < 2**32 or run_program(["setarch", "linux32", "true"]).returncode == 0
        return ("aarch64", *_ARM32) if has_arm32 else ("aarch64",)
    if kernel in ("armv7l", "armv8l"):
        return _ARM32
    return (kernel,) if kernel in ARCHITECTURES else ()


def is_emulated(architecture: str) -> bool:
    return architecture not in native_architectures()


def elf_start(bits: int, number: int) -> bytes:
    """The first bytes of a little-endian executable, up to the number of its machine."""
    return struct.pack("<4s3B9x2H", b"\x7fELF", bits // 32, 1, 1, 2, number)


def binfmt_rule(architecture: str) -> str | None:
    """The line that hands the architecture's programs to qemu-user, or None if that is not installed.

    Debian's arm64 packages ship no rule for qemu-arm, although Apple's processors run no 32-bit code.
    """
    name = ARCHITECTURES[architecture].qemu
    emulator = next((path for each in _EMULATORS if _is_static(path := Path(each.format(name)))), None)
    if emulator is None:
        return None
    magic, mask = (
        "".join(f"\\x{byte:02x}" for byte in each) for each in (elf_start(*ELF_MACHINES[name]), _ELF_MASK)
    )
    return f":qemu-{name}:M::{magic}:{mask}:{emulator}:OPF"


def _is_static(program: Path) -> bool:
    """An emulator that needs the host's libraries can't run in a root. bookworm's qemu-user is such a one."""
    try:
        with program.open("rb") as file:
            return b"/ld-linux" not in file.read(4096)
    except OSError:
        return False


def runnable_architectures() -> tuple[str, ...]:
    # Debian aligns only aarch64's programs for larger pages, and an emulator does not make up for that.
    fitting = ARCHITECTURES if mmap.PAGESIZE == _SMALL_PAGE else ("aarch64",)
    return tuple(name for name in fitting if not is_emulated(name) or binfmt_rule(name))


def page_size_problem() -> MachineError | None:
    if mmap.PAGESIZE == _SMALL_PAGE:
        return None
    return MachineError(
        f"This kernel has {mmap.PAGESIZE // 1024} KiB pages, so it can build only for aarch64",
        "For the 32-bit targets, boot a kernel with 4 KiB pages. "
        "On a Pi 5, add kernel=kernel8.img to /boot/firmware/config.txt, and restart.",
    )


def describe_limits(controllers: frozenset[str]) -> str:
    """How a slave with those cgroup controllers holds builds to their limits, and how to do better."""
    if controllers == cgroups.CONTROLLERS:
        return "Under its systemd unit, a slave has a cgroup enforce the memory and process limits."
    if controllers:
        return (
            "Under its systemd unit, a slave has a cgroup enforce the process limit. Memory is polled, as "
            "the memory cgroup is off. To turn it on, add cgroup_enable=memory to the kernel's command line "
            "(on a Pi, the one line of /boot/firmware/cmdline.txt), and restart."
        )
    return "The memory and process limits are polled, because this machine has no cgroup v2 to delegate."


def certificate_bundle() -> Path | None:
    """The certificates that this machine trusts."""
    named = (os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"))
    return next((Path(path) for path in (*named, _CERTIFICATES) if path and Path(path).is_file()), None)


def missing_emulator() -> MachineError:
    return MachineError("The emulator qemu-user is not installed", EMULATOR_REMEDY)


def missing_keyring() -> MachineError:
    return missing_package("Debian's archive keyring", "debian-archive-keyring")


def check_namespaces() -> MachineError | None:
    command = ["unshare", "--user", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "tmpfs", "/proc"]
    result = run_program(command)
    if result.returncode == 0:
        return None
    return MachineError(
        f"This machine does not allow user namespaces, which the sandbox needs ({result.stderr.strip()})",
        sandbox_remedy(),
    )


def check_machine() -> list[FarmError]:
    """All that stands between this machine and any build. Only some targets need the emulator."""
    missing = [program for program in DEBIAN_PACKAGES if not shutil.which(program)]
    problems: list[FarmError] = [
        missing_package(f"The program {program}", DEBIAN_PACKAGES[program]) for program in missing
    ]
    if not DEBIAN_KEYRING.is_file():
        problems.append(missing_keyring())
    if {"setpriv", "unshare", "mount"}.isdisjoint(missing) and (problem := check_namespaces()):
        problems.append(problem)
    return problems
