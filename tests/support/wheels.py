"""Small wheels for tests, valid or broken in one chosen way, and ELF files to put in them."""

import base64
import hashlib
import re
import struct
import warnings
import zipfile
from pathlib import Path

ARMV6_ATTRIBUTES = {6: 6, 9: 1, 10: 2, 28: 1}
ARMV7_ATTRIBUTES = {6: 10, 9: 2, 10: 4, 28: 1}


def make_wheel(
    folder,
    name="sample",
    version="1.0",
    *,
    tag="py3-none-any",
    build=None,
    files=None,
    dependencies=(),
    requires_python=None,
    summary="A sample",
    metadata=None,
    wheel_file=None,
    tampered=None,
    compression=zipfile.ZIP_DEFLATED,
):
    """Write a wheel into `folder` and return its path. The same arguments give the same bytes.

    `files` maps paths to text or bytes, and is one module by default. `metadata` and `wheel_file` replace
    those files' text. `tampered` changes members after RECORD is made: None drops one, and a key may be a
    ZipInfo, which is always added.
    """
    stem = re.sub(r"[-_.]+", "_", name).lower()
    dist_info = f"{stem}-{version}.dist-info"
    members = dict({f"{stem}.py": f"__version__ = {version!r}\n"} if files is None else files)
    headers = {"Metadata-Version": "2.1", "Name": name, "Version": version, "Summary": summary}
    headers["Requires-Python"] = requires_python
    lines = [f"{key}: {value}\n" for key, value in headers.items() if value is not None]
    lines += [f"Requires-Dist: {dependency}\n" for dependency in dependencies]
    members[f"{dist_info}/METADATA"] = "".join(lines) if metadata is None else metadata
    members[f"{dist_info}/WHEEL"] = _wheel_file(tag, build) if wheel_file is None else wheel_file
    record = "".join(_record_line(path, content) for path, content in members.items())
    members[f"{dist_info}/RECORD"] = f"{record}{dist_info}/RECORD,,\n"
    members |= tampered or {}

    path = Path(folder) / ("-".join([stem, version, *([str(build)] if build else []), tag]) + ".whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive, warnings.catch_warnings(action="ignore"):
        for member, content in members.items():
            if content is not None:
                archive.writestr(_member(member), content, compression)
    return path


def make_elf(architecture="armv7l", *, attributes=None, flags=0x05000400, padding=0):
    """The headers of a shared library for armv6l, armv7l, aarch64 or x86_64. It holds no code."""
    if architecture in ("aarch64", "x86_64"):
        machine = 183 if architecture == "aarch64" else 62
        header = struct.pack("<HHIQQQIHHHHHH", 3, machine, 1, 0, 0, 0, 0, 64, 56, 0, 64, 0, 0)
        return b"\x7fELF\x02\x01\x01".ljust(16, b"\0") + header + bytes(padding)
    if attributes is None:
        attributes = ARMV6_ATTRIBUTES if architecture == "armv6l" else ARMV7_ATTRIBUTES
    pairs = b"\x05cpu\0" + b"".join(bytes(pair) for pair in attributes.items())
    vendor = b"aeabi\0\x01" + struct.pack("<I", len(pairs) + 5) + pairs
    section = b"A" + struct.pack("<I", len(vendor) + 4) + vendor
    table = 52 + padding + len(section)
    header = struct.pack("<HHIIIIIHHHHHH", 3, 40, 1, 0, 0, table, flags, 52, 32, 0, 40, 2, 0)
    entry = struct.pack("<10I", 0, 0x70000003, 0, 0, 52 + padding, len(section), 0, 0, 1, 0)
    return b"\x7fELF\x01\x01\x01".ljust(16, b"\0") + header + bytes(padding) + section + bytes(40) + entry


def _wheel_file(tag, build):
    interpreters, abi, platforms = tag.split("-")
    lines = ["Wheel-Version: 1.0", "Generator: tests", f"Root-Is-Purelib: {str(platforms == 'any').lower()}"]
    lines += [f"Build: {build}"] if build else []
    lines += [
        f"Tag: {one}-{abi}-{other}" for one in interpreters.split(".") for other in platforms.split(".")
    ]
    return "\n".join(lines) + "\n"


def _record_line(path, content):
    content = content.encode() if isinstance(content, str) else content
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(content)}\n"


def _member(member):
    if isinstance(member, str):
        member = zipfile.ZipInfo(member, (2020, 1, 1, 0, 0, 0))
        member.external_attr = 0o100644 << 16
    return member
