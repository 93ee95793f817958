"""Listings in the database. Each is one compressed value, since it is only ever read whole."""

import json
import operator
import zlib

from sqlalchemy import Connection, select

from wheelfarm_master.database.tables.catalogue import listings
from wheelfarm_master.upstream.filenames import parse_filename
from wheelfarm_master.upstream.listing import ListedFile, Listing

_FIELDS = operator.attrgetter(
    *("filename", "url", "hashes", "size", "upload_time"),
    *("requires_python", "yank", "metadata_hashes", "provenance"),
)


def pack(listing: Listing) -> bytes:
    rows = [listing.name, listing.status, listing.status_reason, list(map(_FIELDS, listing.files))]
    return zlib.compress(json.dumps(rows, separators=(",", ":")).encode(), 3)


def unpack(content: bytes) -> Listing:
    name, status, status_reason, rows = json.loads(zlib.decompress(content))
    files = tuple(ListedFile(*(row + list(parse_filename(row[0], name)))) for row in rows)
    return Listing(name, files, status, status_reason)


def stored_listing(connection: Connection, project_id: int) -> Listing | None:
    """What upstream last listed, or None if it never has. A deleted project's listing has no files."""
    content = connection.scalar(select(listings.c.content).where(listings.c.project_id == project_id))
    return None if content is None else unpack(content)
