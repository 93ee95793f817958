"""A copy of a wheel with other tags or other files, and with WHEEL and RECORD to match."""

import functools
import hashlib
import re
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.tags import parse_tag

from wheelfarm_common.wheels.archive import (
    Entry,
    encode_hash,
    format_record,
    open_wheel,
    read_record,
    refusal,
    unhashed_paths,
)
from wheelfarm_common.wheels.checks import MAX_WHEEL_FILE_BYTES

_TAG_LINE = re.compile(rb"(?:tag|build):|\s*$", re.IGNORECASE)


def retagged_filename(filename: str, *, build_number: int | None = None, platform: str | None = None) -> str:
    """The name that `retag` gives. What is None stays as it is."""
    parts = filename.removesuffix(".whl").split("-")
    if len(parts) not in (5, 6):
        raise refusal(f"{filename[:250]!r} is not a wheel's filename")
    name, version, *build, interpreters, abis, platforms = parts
    if build_number is not None:
        build = [str(build_number)]
    return "-".join([name, version, *build, interpreters, abis, platform or platforms]) + ".whl"


def retag(
    source: Path,
    filename: str,
    destination: Path,
    *,
    build_number: int | None = None,
    platform: str | None = None,
    changes: Mapping[str, Path | None] | None = None,
) -> str:
    """Write the copy of a checked wheel to the file `destination`, and return the copy's filename.

    `changes` gives members that are added or replaced, each with its content, or with None to leave it out.
    """
    changes = changes or {}
    renamed = retagged_filename(filename, build_number=build_number, platform=platform)
    with open_wheel(source) as archive:
        wheel_path, record_path = f"{archive.dist_info}/WHEEL", f"{archive.dist_info}/RECORD"
        wheel_file = _wheel_file(archive.read_dist_info("WHEEL", MAX_WHEEL_FILE_BYTES), renamed)
        # Signatures are over the old RECORD, so they are left out.
        stale = unhashed_paths(archive) | changes.keys()
        record = {path: entry for path, entry in read_record(archive).items() if path not in stale}
        wheel_hash = encode_hash("sha256", hashlib.sha256(wheel_file).digest())
        record[wheel_path] = Entry(wheel_path, wheel_hash, str(len(wheel_file)))
        with zipfile.ZipFile(destination, "w") as copy:
            for name, member in archive.files.items():
                if name not in stale:
                    _write(copy, member, [wheel_file] if name == wheel_path else archive.chunks(name))
            for name, path in sorted(changes.items()):
                if path:
                    record[name] = _add(copy, name, path, archive.files.get(name, archive.files[wheel_path]))
            record[record_path] = Entry(record_path, "", "")
            _write(copy, archive.files[record_path], [format_record(record.values())])
    return renamed


def _wheel_file(content: bytes, filename: str) -> bytes:
    _, _, *build, interpreters, abis, platforms = filename.removesuffix(".whl").split("-")
    tags = sorted(map(str, parse_tag(f"{interpreters}-{abis}-{platforms}")))
    kept = [line for line in content.splitlines() if not _TAG_LINE.match(line)]
    added = [*(f"Build: {number}" for number in build), *(f"Tag: {tag}" for tag in tags)]
    return b"\n".join([*kept, *(line.encode() for line in added), b""])


def _add(copy: zipfile.ZipFile, name: str, path: Path, model: zipfile.ZipInfo) -> Entry:
    """It has the date and mode of `model`, so that the same input gives the same wheel."""
    member = zipfile.ZipInfo(name, model.date_time)
    member.compress_type, member.external_attr = zipfile.ZIP_DEFLATED, model.external_attr
    member.file_size = path.stat().st_size
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
        file.seek(0)
        _write(copy, member, iter(functools.partial(file.read, 2**18), b""))
    return Entry(name, encode_hash("sha256", digest), str(member.file_size))


def _write(copy: zipfile.ZipFile, original: zipfile.ZipInfo, chunks: Iterable[bytes]) -> None:
    member = zipfile.ZipInfo(original.filename, original.date_time)
    member.compress_type = original.compress_type
    member.external_attr = original.external_attr
    member.file_size = original.file_size  # From this, zipfile decides whether it needs ZIP64.
    with copy.open(member, "w") as stream:
        for chunk in chunks:
            stream.write(chunk)
