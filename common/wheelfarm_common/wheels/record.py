"""A wheel's RECORD: the hash and size that it promises for each file."""

import base64
import csv
import io
from collections.abc import Iterable
from typing import NamedTuple

from wheelfarm_common.wheels.archive import MAX_MEMBERS, MEBIBYTE, WheelArchive, refusal

MAX_RECORD_BYTES = 32 * MEBIBYTE
STRONG_HASHES = frozenset(
    {"sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s"}
)


class Entry(NamedTuple):
    path: str
    hash: str
    size: str


def encode_hash(algorithm: str, digest: bytes) -> str:
    return f"{algorithm}={base64.urlsafe_b64encode(digest).rstrip(b'=').decode()}"


def unhashed_paths(archive: WheelArchive) -> set[str]:
    """RECORD can't hold its own hash, nor that of a signature made over it."""
    return {f"{archive.dist_info}/RECORD{suffix}" for suffix in ("", ".jws", ".p7s")}


def read_record(archive: WheelArchive) -> dict[str, Entry]:
    content = io.BytesIO(archive.read_dist_info("RECORD", MAX_RECORD_BYTES))
    entries: dict[str, Entry] = {}
    try:
        for number, row in enumerate(csv.reader(io.TextIOWrapper(content, "utf-8", newline="")), 1):
            if number > 2 * MAX_MEMBERS:
                raise refusal(f"The wheel's RECORD is over the limit of {2 * MAX_MEMBERS} lines")
            if not row or row[0].endswith("/"):
                continue
            if len(row) != len(Entry._fields):
                raise refusal(f"Line {number} of the wheel's RECORD is not a path, a hash and a size")
            entry = Entry(*row)
            if entry.path not in archive.files and entry.path not in unhashed_paths(archive):
                raise refusal(f"The wheel's RECORD lists {entry.path}, which it does not hold")
            if entries.setdefault(entry.path, entry) != entry:
                raise refusal(f"The wheel's RECORD lists {entry.path} twice")
    except (csv.Error, UnicodeDecodeError) as error:
        raise refusal(f"The wheel's RECORD is malformed: {error}") from None
    return entries


def format_record(entries: Iterable[Entry]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(entries)
    return text.getvalue().encode()
