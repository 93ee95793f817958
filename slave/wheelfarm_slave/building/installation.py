"""Reading a wheel, and installing it into a layer. None of its code runs."""

import configparser
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import Any, BinaryIO

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.exceptions import InstallerError
from installer.records import RecordEntry
from installer.sources import WheelSource
from installer.utils import Scheme

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_common.wheels.source_archives import ARCHIVE_ERRORS, MAX_MEMBERS, MAX_READ_BYTES, open_zip
from wheelfarm_slave.building.errors import CorruptArchiveError
from wheelfarm_slave.sandbox.host_programs import is_full_disk

MAX_INSTALLED_BYTES = 8 * 2**30


@frozen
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
    """Install the wheel below `layer`, for the environment at `prefix`."""
    home, site = layer / prefix[1:], layer / site_packages(prefix, target)[1:]
    headers = home / f"include/site/python{target.python_minor}" / wheel.name.partition("-")[0]
    folders = {"purelib": site, "platlib": site, "scripts": home / "bin", "data": home, "headers": headers}
    schemes = {scheme: str(folder) for scheme, folder in folders.items()}
    with _opened(wheel) as archive:
        installer.install(_Source(archive), _Destination(schemes, f"{prefix}/bin/python", "posix"), {})


class _Source(WheelSource):
    """Takes what pip takes. installer's own reader refuses old wheels with a sloppy RECORD or folder name."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        stem = _dist_info(archive).removesuffix(".dist-info")
        distribution, _, version = stem.rpartition("-")
        super().__init__(distribution, version)

    @property
    def dist_info_filenames(self) -> list[str]:
        folder = f"{self.dist_info_dir}/"
        return [name.removeprefix(folder) for name in self._archive.namelist() if name.startswith(folder)]

    def read_dist_info(self, filename: str) -> str:
        return _dist_info_file(self._archive, filename).decode()

    def get_contents(self) -> Iterator[Any]:
        for info in self._archive.infolist():
            # Newer versions of installer leave out byte code too, but print a warning.
            if not info.is_dir() and "__pycache__" not in info.filename.split("/")[:-1]:
                _check_inside(info.filename)
                # installer would look for this member's scheme for ever.
                if info.filename.startswith(self.data_dir) and not info.filename.startswith(
                    f"{self.data_dir}/"
                ):
                    raise ValueError(f"its member {info.filename} belongs nowhere")
                with self._archive.open(info) as stream:
                    yield (info.filename, "", ""), stream, bool(info.external_attr >> 16 & 0o111)


class _Destination(SchemeDictionaryDestination):
    def write_to_fs(self, scheme: Scheme, path: str, stream: BinaryIO, is_executable: bool) -> RecordEntry:
        """The versions that Debian ships follow a path out of its folder, and refuse to replace a file."""
        _check_inside(path)
        Path(self.scheme_dict[scheme], path).unlink(missing_ok=True)
        return super().write_to_fs(scheme, path, stream, is_executable or scheme == "scripts")


def _check_inside(path: str) -> None:
    if path.startswith("/") or ".." in path.split("/"):
        raise ValueError(f"its member {path} lies outside it")


@contextmanager
def _opened(wheel: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with open_zip(wheel) as archive:
            members = archive.infolist()
            if len(members) > MAX_MEMBERS or sum(info.file_size for info in members) > MAX_INSTALLED_BYTES:
                raise ValueError("it unpacks to too much")
            yield archive
    except (*ARCHIVE_ERRORS, InstallerError, AssertionError, configparser.Error) as error:
        if is_full_disk(error):
            raise
        raise CorruptArchiveError(
            f"The build requirement {wheel.name} is corrupt: {one_line(str(error))}",
            "Rule that version out with a constraint in a recipe.",
        ) from None


def _dist_info(archive: zipfile.ZipFile) -> str:
    for name in archive.namelist():
        if name.endswith(".dist-info/METADATA") and name.count("/") == 1:
            return name.partition("/")[0]
    raise ValueError("it has no METADATA")


def _dist_info_file(archive: zipfile.ZipFile, filename: str) -> bytes:
    with archive.open(f"{_dist_info(archive)}/{filename}") as content:
        return content.read(MAX_READ_BYTES)
