"""What an image's files say about its system: the release, the architecture and Python. None of it runs."""

import email
import posixpath
import re
from pathlib import Path

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import ARCHITECTURES, OLDEST_PYTHON_MINOR, SUITES
from wheelfarm_common.model.text import one_line
from wheelfarm_common.wheels.elf import MalformedElfError, read_elf

_MAX_TEXT_BYTES = 32 * 2**20
_USUAL_PATH = "/usr/local/bin:/usr/bin"
_VERSION = r"3\.\d+\.\d+"


class UnfitImageError(Exception):
    def __init__(self, cause: str, remedy: str) -> None:
        """The cause follows "The image"."""
        self.cause = cause
        self.remedy = remedy


@frozen
class ImageSystem:
    suite: str
    architecture: str
    glibc: str
    python: str
    interpreter: str
    distribution_python: str


def describe_system(system: Path, search_path: str) -> ImageSystem:
    """The folder is one that `move_harmless_files` has filled."""
    release = _text(system / "etc/os-release") or _text(system / "usr/lib/os-release")
    versions = _installed_versions(system)
    glibc = re.match(r"2\.\d+", versions.get("libc6", ""))
    if glibc is None:
        name = _release_field(release, "PRETTY_NAME") or "an unknown system"
        raise UnfitImageError(
            f"is {one_line(name, 60)}, which is not based on apt and glibc",
            "Use an image of Debian or Ubuntu, such as python:3.13-slim.",
        )
    suite = _release_field(release, "VERSION_CODENAME")
    if not re.fullmatch("[a-z]+", suite):
        raise UnfitImageError(
            "does not name its release", "Give it an /etc/os-release with VERSION_CODENAME."
        )
    interpreter = _find_interpreter(system, search_path or _USUAL_PATH)
    python = _python_version(system, interpreter, versions)
    if int(python.split(".")[1]) < OLDEST_PYTHON_MINOR:
        raise UnfitImageError(
            f"has Python {python}", f"Use one with Python 3.{OLDEST_PYTHON_MINOR} or later."
        )
    return ImageSystem(
        suite,
        _architecture(system / interpreter[1:]),
        glibc[0],
        python,
        interpreter,
        _distribution_python(suite, versions),
    )


def _text(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open(errors="replace") as file:
        return file.read(_MAX_TEXT_BYTES)


def _release_field(release: str, name: str) -> str:
    found = re.search(rf"^{name}=(.*)", release, re.MULTILINE)
    return found[1].strip("\"' ") if found else ""


def _installed_versions(system: Path) -> dict[str, str]:
    stanzas = map(email.message_from_string, _text(system / "var/lib/dpkg/status").split("\n\n"))
    return {
        str(stanza["Package"]): str(stanza["Version"])
        for stanza in stanzas
        if str(stanza["Status"]).endswith(" installed")
    }


def _find_interpreter(system: Path, search_path: str) -> str:
    """The first Python on the path that has its own standard library, as a pyenv shim does not."""
    for folder in search_path.split(":"):
        for name in ("python3", "python"):
            path = system / posixpath.normpath(f"/{folder}/{name}").lstrip("/")
            if not path.is_file():
                continue
            program = path.resolve()
            is_cpython = program.parent.name == "bin" and re.fullmatch(r"python3\.\d+", program.name)
            if is_cpython and (program.parents[1] / "lib" / program.name / "os.py").is_file():
                return f"/{program.relative_to(system.resolve())}"
    raise UnfitImageError(
        "has no CPython 3 on its PATH", "Use an image with the Python that your devices run."
    )


def _python_version(system: Path, interpreter: str, versions: dict[str, str]) -> str:
    prefix, _, name = interpreter.rpartition("/bin/")
    if prefix == "/usr" and (packaged := re.match(_VERSION, versions.get(f"{name}-minimal", ""))):
        return packaged[0]
    header = _text(system / prefix[1:] / "include" / name / "patchlevel.h")
    if found := re.search(rf'define\s+PY_VERSION\s+"({_VERSION})', header):
        return found[1]
    raise UnfitImageError(
        f"has no headers for {one_line(interpreter)}, so nothing can be compiled for it",
        "Use an image that keeps that Python's include folder.",
    )


def _distribution_python(suite: str, versions: dict[str, str]) -> str:
    """The farm's own tools run on it."""
    if suite in SUITES:
        return SUITES[suite][0]
    if found := re.match(_VERSION, versions.get("python3-minimal", "")):
        return found[0]
    raise UnfitImageError(
        f"is of {one_line(suite, 60)}, and the farm does not know which python3 that release has",
        "Install python3-minimal in the image.",
    )


def _architecture(program: Path) -> str:
    """The oldest processor that runs the program."""
    try:
        with program.open("rb") as file:
            elf = read_elf(file)
    except MalformedElfError:
        raise UnfitImageError("has a damaged Python", "Build the image again.") from None
    for architecture in ARCHITECTURES:
        if not elf.misfit(architecture) and (architecture != "armv6l" or elf.is_safe_for_armv6):
            return architecture
    raise UnfitImageError(
        f"has a Python that {elf.misfit('armv7l')}",
        "Use its linux/arm/v7, linux/arm64 or linux/amd64 variant. A Pi Zero needs one based on Raspbian.",
    )
