"""Reading a wheel, and installing it into a layer. None of its code runs."""

import configparser
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import IO

from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_slave.building.errors import CorruptArchiveError
from wheelfarm_slave.building.source import ARCHIVE_ERRORS, MAX_MEMBERS, MAX_READ_BYTES, open_zip
from wheelfarm_slave.sandbox.host_programs import is_full_disk

MAX_INSTALLED_BYTES = 8 * 2**30
_ENTRY_POINT = re.compile(r"\s*([\w.]+)\s*:\s*([\w.]+)")
_SCRIPT = """\
#!{prefix}/bin/python
import sys
from {module} import {name}
if __name__ == "__main__":
    sys.exit({function}())
"""


@dataclass(frozen=True)
class WheelMetadata:
    requires: tuple[str, ...]
    requires_python: str | None
    made: float
    """The date of its newest file, which stands in for an upload time that upstream does not give."""


def site_packages(prefix: str, target: Target) -> str:
    return f"{prefix}/lib/python{target.python_minor}/site-packages"


def read_metadata(wheel: Path) -> WheelMetadata:
    with _opened(wheel) as archive:
        headers = BytesHeaderParser().parsebytes(_dist_info_file(archive, "METADATA"))
        if "Name" not in headers:
            raise ValueError("it has no METADATA")
        year, month, day, *_ = max(info.date_time for info in archive.infolist())
        return WheelMetadata(
            requires=tuple(" ".join(str(each).split()) for each in headers.get_all("Requires-Dist", [])),
            requires_python=str(headers.get("Requires-Python", "")) or None,
            made=datetime(year, month or 1, day or 1, tzinfo=UTC).timestamp(),
        )


def install_wheel(wheel: Path, layer: Path, prefix: str, target: Target) -> None:
    """Lay the wheel out as an installer would for the environment at `prefix`."""
    home, site = layer / prefix[1:], layer / site_packages(prefix, target)[1:]
    headers = home / f"include/site/python{target.python_minor}" / wheel.name.partition("-")[0]
    schemes = {"purelib": site, "platlib": site, "scripts": home / "bin", "data": home, "headers": headers}
    with _opened(wheel) as archive:
        for info in archive.infolist():
            parts = info.filename.split("/")
            if info.filename.startswith("/") or ".." in parts:
                raise ValueError(f"its member {info.filename} lies outside it")
            if info.is_dir():
                continue
            scheme, parts = (
                (parts[1], parts[2:]) if parts[0].endswith(".data") and parts[2:] else ("purelib", parts)
            )
            if scheme not in schemes:
                raise ValueError(f"its member {info.filename} belongs nowhere")
            is_executable = scheme == "scripts" or bool(info.external_attr >> 16 & 0o111)
            with (
                archive.open(info) as content,
                _create(schemes[scheme].joinpath(*parts), is_executable) as file,
            ):
                if scheme == "scripts":
                    file.write(re.sub(rb"^#!pythonw?", f"#!{prefix}/bin/python".encode(), content.read(16)))
                shutil.copyfileobj(content, file)
        for name, text in _entry_point_scripts(_dist_info_file(archive, "entry_points.txt"), prefix):
            with _create(home / "bin" / name, is_executable=True) as file:
                file.write(text.encode())


@contextmanager
def _opened(wheel: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with open_zip(wheel) as archive:
            members = archive.infolist()
            if len(members) > MAX_MEMBERS or sum(info.file_size for info in members) > MAX_INSTALLED_BYTES:
                raise ValueError("it unpacks to too much")
            yield archive
    except (*ARCHIVE_ERRORS, configparser.Error) as error:
        if is_full_disk(error):
            raise
        raise CorruptArchiveError(
            f"The build requirement {wheel.name} is corrupt: {one_line(str(error))}",
            "Rule that version out with a constraint in a recipe.",
        ) from None


def _dist_info_file(archive: zipfile.ZipFile, filename: str) -> bytes:
    for name in archive.namelist():
        if name.partition(".dist-info/")[2] == filename and name.count("/") == 1:
            with archive.open(name) as content:
                return content.read(MAX_READ_BYTES)
    return b""


def _entry_point_scripts(entry_points: bytes, prefix: str) -> Iterator[tuple[str, str]]:
    parser = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    vars(parser)["optionxform"] = str
    parser.read_string("\n".join(line.strip() for line in entry_points.decode().splitlines()))
    for section in ("console_scripts", "gui_scripts"):
        for name, value in parser.items(section) if parser.has_section(section) else ():
            if re.fullmatch(r"\w[\w.+-]*", name) and (match := _ENTRY_POINT.match(value)):
                module, function = match.groups()
                first = function.partition(".")[0]
                yield name, _SCRIPT.format(prefix=prefix, module=module, name=first, function=function)


def _create(path: Path, is_executable: bool) -> IO[bytes]:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    path.chmod(0o755 if is_executable else 0o644)
    return path.open("wb")
