"""Listings in the database. Each is one compressed value, since it is only ever read whole."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from isal import isal_zlib
from msgspec import json
from packaging.version import Version
from sqlalchemy import Connection, bindparam, select, text

from wheelfarm_master.catalogue.releases import read_releases
from wheelfarm_master.db.tables import listings
from wheelfarm_master.upstream.client import UnknownProjectError
from wheelfarm_master.upstream.listing import ListedFile, Listing, parse_filename

_FILES_PER_LINE = 500
_CHUNK_BYTES = 2**16
# The version and the tags are read from the filename again.
_FIELDS = operator.itemgetter(slice(ListedFile._fields.index("version")))

_CONTENT = select(listings.c.content).where(listings.c.project_id == bindparam("project"))


def pack(listing: Listing) -> bytes:
    """Lines of JSON: the project, and then its files in batches, so that no large page is ever one string."""
    packer = isal_zlib.compressobj(level=1)
    parts = [packer.compress(_line([listing.name, listing.status, listing.status_reason]))]
    for start in range(0, len(listing.files), _FILES_PER_LINE):
        batch = listing.files[start : start + _FILES_PER_LINE]
        parts.append(packer.compress(_line(list(map(_FIELDS, batch)))))
    return b"".join([*parts, packer.flush()])


def _line(values: Sequence[object]) -> bytes:
    return json.encode(values) + b"\n"


def unpack(content: bytes, like: Listing | None = None) -> Listing:
    """The files that `like` has too are shared with it, so two states of a page take the memory of one."""
    held = {file.filename: file for file in like.files} if like else {}
    lines = map(json.decode, _lines(content))
    name, status, status_reason = next(lines)
    files = []
    for row in itertools.chain.from_iterable(lines):
        file = held.get(row[0])
        if file is None or _FIELDS(file) != tuple(row):
            file = ListedFile._make((*row, *parse_filename(row[0], name)))
        files.append(file)
    return Listing(name, tuple(files), status, status_reason)


def _lines(content: bytes) -> Iterator[bytes]:
    unpacker, unfinished = isal_zlib.decompressobj(), b""
    for start in range(0, len(content), _CHUNK_BYTES):
        unfinished += unpacker.decompress(content[start : start + _CHUNK_BYTES])
        *lines, unfinished = unfinished.split(b"\n")
        yield from lines


def stored_listing(connection: Connection, project_id: int) -> Listing | None:
    """What upstream last listed, or None if it never has. A deleted project's listing has no files."""
    content = connection.scalar(_CONTENT, {"project": project_id})
    return None if content is None else unpack(content)


@dataclass(frozen=True)
class RecordedProject:
    id: int
    listing: Listing
    release_ids: dict[Version, int]


_RECORDED = text("""
    SELECT id, content FROM projects JOIN listings ON project_id = id WHERE name = :name AND NOT deleted
""")


def recorded_project(connection: Connection, name: str) -> RecordedProject:
    row = connection.execute(_RECORDED, {"name": name}).first()
    if row is None:
        raise UnknownProjectError(name)
    rows = read_releases(connection, [row.id])[row.id]
    return RecordedProject(row.id, unpack(row.content), {version: each.id for version, each in rows.items()})
