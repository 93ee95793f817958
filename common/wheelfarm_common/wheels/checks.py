"""Every check that needs only the wheel. A slave runs them before it uploads, and the master again."""

import email.message
import email.parser
import hashlib
import io
import re
from pathlib import Path

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_common.wheels import elf
from wheelfarm_common.wheels.archive import (
    MEBIBYTE,
    STRONG_HASHES,
    Entry,
    WheelArchive,
    encode_hash,
    open_wheel,
    read_record,
    refusal,
    unhashed_paths,
)

MAX_METADATA_BYTES = 16 * MEBIBYTE
MAX_HEADER_BYTES = MEBIBYTE
MAX_WHEEL_FILE_BYTES = 16 * 1024
MAX_DEPENDENCY_LENGTH = 4096
MAX_TAGS = 256

_FILENAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._!+-]{0,235}\.whl")
_END_OF_HEADERS = re.compile(rb"\n\r?\n")
_INSTALL_SCHEMES = ("purelib", "platlib", "headers", "scripts", "data")
_STATIC_LIBRARY = b"!<arch>\n"
_LARGEST_BUFFERED_BINARY = 32 * MEBIBYTE


class WrongReleaseError(InvalidWheelError):
    """A wheel of another project or version than the one asked for."""


class WrongMachineError(InvalidWheelError):
    """A wheel with machine code that the target can't run."""


class NewerProcessorError(WrongMachineError):
    """A wheel for the target's architecture, compiled for a later processor than the target has."""


@frozen
class CheckedWheel:
    metadata: bytes
    summary: str | None
    requires_python: str | None
    dependencies: tuple[str, ...]
    """Each Requires-Dist as written, which need not be a valid requirement."""
    safe_for_armv6: bool
    binaries: tuple[str, ...] = ()
    """The paths of its ELF files, other than those of `foreign_helpers`."""
    has_files: bool = True
    """False for a wheel that exists only to bring its dependencies."""
    adaptive_binaries: tuple[str, ...] = ()
    """Those that also hold code for newer processors, and ask which one they run on."""
    foreign_helpers: tuple[str, ...] = ()
    """Programs in its packages that are for another board, such as those of adafruit-blinka."""


def check_wheel(path: Path, *, filename: str, project: str, version: str, target: Target) -> CheckedWheel:
    """Raise InvalidWheelError unless the file at `path` may be published under `filename`."""
    tags = _check_filename(filename, project, version, target)
    with open_wheel(path) as archive:
        name, _, folder_version = archive.dist_info.removesuffix(".dist-info").rpartition("-")
        _check_release(".dist-info folder", name, folder_version, project, version)
        _check_wheel_file(archive, tags)
        metadata = archive.read_dist_info("METADATA", MAX_METADATA_BYTES)
        headers = _headers(metadata)
        _check_release("METADATA", _only(headers, "Name"), _only(headers, "Version"), project, version)
        dependencies = _dependencies(headers)
        has_files = _check_layout(archive)
        if not has_files and all("extra" in each.partition(";")[2] for each in dependencies):
            raise refusal("The wheel is empty: it installs no file and brings no dependency")
        binaries, has_static_library = _check_contents(archive, target)
    foreign = [name for name, binary in binaries.items() if binary.foreign_abi(target.architecture)]
    # A program for PCs that has no counterpart is no helper for a board. The build has made the wrong one.
    for_pcs = [name for name in foreign if binaries[name].is_for_pcs]
    if for_pcs and not any(is_helper_program(name) for name in binaries if name not in foreign):
        raise WrongMachineError(_misfit_problem(for_pcs[0], binaries[for_pcs[0]], target))
    binaries = {name: binary for name, binary in binaries.items() if name not in foreign}
    return CheckedWheel(
        metadata=metadata,
        summary=one_line(headers.get("Summary", "")) or None,
        requires_python=one_line(headers.get("Requires-Python", "")) or None,
        dependencies=dependencies,
        safe_for_armv6=all(tag.platform == "linux_armv7l" for tag in tags)
        and bool(binaries)
        and not has_static_library
        and all(binary.is_safe_for_armv6 for binary in binaries.values()),
        binaries=tuple(binaries),
        has_files=has_files,
        adaptive_binaries=tuple(name for name in binaries if binaries[name].misfit(target.architecture)),
        foreign_helpers=tuple(foreign),
    )


def is_helper_program(name: str) -> bool:
    """Of an ELF file: whether it is a program inside a package, which the code may or may not run."""
    top, _, inner = name.partition("/")
    return bool(inner) and not top.endswith(".data") and ".so" not in inner.rpartition("/")[2]


def _check_filename(filename: str, project: str, version: str, target: Target) -> frozenset[Tag]:
    try:
        if not _FILENAME.fullmatch(filename):
            raise ValueError(filename)
        tags = _expand_tags("-".join(filename.removesuffix(".whl").split("-")[-3:]))
        name, named_version, _, _ = parse_wheel_filename(filename)
    except ValueError:
        raise refusal(f"{filename[:250]!r} is not a wheel's filename") from None
    _check_release("filename", name, str(named_version), project, version)
    if target.rank(tags) is None:
        raise refusal(f"{target.name} can't install a wheel tagged {min(map(str, tags))}")
    return tags


def _expand_tags(text: str) -> frozenset[Tag]:
    interpreters, abis, platforms = (part.count(".") + 1 for part in text.split("-"))
    if interpreters * abis * platforms > MAX_TAGS:
        raise ValueError("too many tags")
    return parse_tag(text)


def _check_release(place: str, name: str, named_version: str, project: str, version: str) -> None:
    try:
        same_version = named_version == version or Version(named_version) == Version(version)
    except ValueError:
        # Older tools wrote '_' for the '!' and '+' of a version in a folder's name.
        same_version = named_version == re.sub(r"[!+]", "_", version)
    if not same_version or canonicalize_name(name) != canonicalize_name(project):
        found = f"{name[:100]} {named_version[:100]}"
        raise WrongReleaseError(one_line(f"The wheel's {place} says {found}, not {project} {version}"))


def _headers(content: bytes) -> email.message.Message:
    end = _END_OF_HEADERS.search(content)
    head = content[: end.start()] if end else content
    if len(head) > MAX_HEADER_BYTES:
        raise refusal(f"The wheel's METADATA has headers over the limit of {MAX_HEADER_BYTES} bytes")
    return email.parser.HeaderParser().parsestr(head.decode(errors="replace"))


def _only(headers: email.message.Message, name: str) -> str:
    values: list[str] = headers.get_all(name, [])
    if len(values) != 1:
        raise refusal(f"The wheel's metadata gives {name} {len(values)} times, and must give it once")
    return values[0].strip()


def _dependencies(headers: email.message.Message) -> tuple[str, ...]:
    values = headers.get_all("Requires-Dist", [])
    if any(len(value) > MAX_DEPENDENCY_LENGTH for value in values):
        raise refusal(f"The wheel has a dependency over the limit of {MAX_DEPENDENCY_LENGTH} characters")
    return tuple(one_line(value, MAX_DEPENDENCY_LENGTH) for value in values)


def _check_wheel_file(archive: WheelArchive, tags: frozenset[Tag]) -> None:
    headers = _headers(archive.read_dist_info("WHEEL", MAX_WHEEL_FILE_BYTES))
    if not _only(headers, "Wheel-Version").startswith("1."):
        raise refusal("The wheel's format is not version 1")
    try:
        declared = {tag for text in headers.get_all("Tag", []) for tag in _expand_tags(text.strip())}
    except ValueError:
        raise refusal("The wheel's WHEEL file has a malformed tag") from None
    if declared != tags:
        listed = ", ".join(sorted(map(str, declared))) or "no tag"
        raise refusal(f"The wheel's filename and its WHEEL file disagree: the latter has {listed}")


def _check_layout(archive: WheelArchive) -> bool:
    """Refuse what no installer can place, and tell whether anything but metadata gets installed."""
    has_files = False
    for name in archive.files:
        folder, *below = name.split("/", 2)
        has_files |= folder != archive.dist_info
        if folder.endswith(".data") and (len(below) < 2 or below[0] not in _INSTALL_SCHEMES):
            raise refusal(f"The wheel's {name} is in none of the places that an installer knows")
    return has_files


def _check_contents(archive: WheelArchive, target: Target) -> tuple[dict[str, elf.Elf], bool]:
    """Read each file once. Gives the ELF files, and whether a static library hides more of them."""
    record = read_record(archive)
    unhashed = unhashed_paths(archive)
    binaries = {}
    has_static_library = False
    for name in archive.files:
        if name in unhashed:
            continue
        if name not in record:
            raise refusal(f"The wheel's RECORD does not list {name}")
        content = _check_hash(archive, record[name])
        has_static_library |= content.startswith(_STATIC_LIBRARY)
        if content.startswith(elf.MAGIC):
            binaries[name] = _check_binary(archive, name, content, target)
    return binaries, has_static_library


def _check_hash(archive: WheelArchive, entry: Entry) -> bytes:
    """Gives the file's start, or all of it when it is an ELF file of modest size."""
    algorithm = entry.hash.partition("=")[0]
    if algorithm not in STRONG_HASHES:
        raise refusal(f"The wheel's RECORD has no sha256 or stronger hash for {entry.path}")
    digest, size = hashlib.new(algorithm), 0
    kept: list[bytes] = []
    is_modest = archive.files[entry.path].file_size <= _LARGEST_BUFFERED_BINARY
    for chunk in archive.chunks(entry.path):
        digest.update(chunk)
        size += len(chunk)
        if not kept or (is_modest and kept[0].startswith(elf.MAGIC)):
            kept.append(chunk)
    if entry.hash.rstrip("=") != encode_hash(algorithm, digest.digest()) or entry.size not in ("", str(size)):
        raise refusal(f"The wheel's {entry.path} does not have the hash and size in its RECORD")
    return b"".join(kept)


def _check_binary(archive: WheelArchive, name: str, content: bytes, target: Target) -> elf.Elf:
    try:
        if len(content) == archive.files[name].file_size:
            binary = elf.read_elf(io.BytesIO(content))
        else:
            with archive.stream(name) as stream:
                binary = elf.read_elf(stream)
    except elf.MalformedElfError as error:
        raise refusal(f"The wheel's {name} is not a valid ELF file: {error}") from None
    if binary.foreign_abi(target.architecture):
        if not is_helper_program(name):
            raise WrongMachineError(_misfit_problem(name, binary, target))
    # Numerical and cryptographic libraries hold code for several processors, and choose as they start.
    elif binary.newer_processor(target.architecture) and not elf.asks_about_processor(archive.chunks(name)):
        raise NewerProcessorError(_misfit_problem(name, binary, target))
    return binary


def _misfit_problem(name: str, binary: elf.Elf, target: Target) -> str:
    return one_line(
        f"The wheel's {name} {binary.misfit(target.architecture)}, and can't run on {target.name}"
    )
