"""Listings in the database. Each is one compressed value, since it is only ever read whole."""

import itertools
import operator
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import timedelta

from isal import isal_zlib
from msgspec import Raw, json
from packaging.version import Version
from sqlalchemy import Connection, Interval, bindparam, func, select
from sqlalchemy.dialects.postgresql import insert

from wheelfarm_common.index_pages.listing import ListedFile, Listing, parse_filename
from wheelfarm_common.model.frozen import frozen
from wheelfarm_master.catalogue.releases import read_releases
from wheelfarm_master.catalogue.snapshots import own_releases
from wheelfarm_master.db.batches import among, array_like
from wheelfarm_master.db.tables import listings, projects
from wheelfarm_master.upstream.errors import UnknownProjectError

_FILES_PER_LINE = 500
_CHUNK_BYTES = 2**16
# The version and the tags are read from the filename again.
_FIELDS = operator.itemgetter(slice(ListedFile._fields.index("version")))

_CONTENT = select(listings.c.content).where(listings.c.project_id == bindparam("project"))
_CONTENTS = select(listings).where(among(listings.c.project_id, "ids"))
_NEW = insert(listings).from_select(
    list(listings.c),
    select(
        func.unnest(array_like(listings.c.project_id, "ids")),
        func.unnest(array_like(listings.c.content, "contents")),
    ),
)
_WRITE = _NEW.on_conflict_do_update(index_elements=["project_id"], set_={"content": _NEW.excluded.content})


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


def unpack_wheels(content: bytes | None, version: str) -> tuple[ListedFile, ...]:
    """The wheels of one release, without the cost of parsing every other filename."""
    if content is None:
        return ()
    return tuple(file for file in unpack_releases(content, [Version(version)]).files if file.tags)


def unpack_releases(content: bytes, versions: Collection[Version]) -> Listing:
    """A listing of only these releases. Most other files are passed over by the look of their names."""
    may_match = re.compile("|".join(map(_start_of_version, versions)).encode()).search
    lines = _lines(content)
    name, status, status_reason = json.decode(next(lines))
    rows = (
        json.decode(row)
        for line in filter(may_match, lines)
        for row in json.decode(line, type=list[Raw])
        if may_match(row)
    )
    files = (ListedFile._make((*row, *parse_filename(row[0], name))) for row in rows)
    return Listing(name, tuple(file for file in files if file.version in versions), status, status_reason)


def _start_of_version(version: Version) -> str:
    """A pattern for what every spelling of it has in a filename. 1.2 may be written v01.02.0."""
    numbers = list(version.release)
    while len(numbers) > 1 and numbers[-1] == 0:
        numbers.pop()
    return "- *[vV]?(?:[0-9]+!)?" + r"\.".join(f"0*{number}" for number in numbers)


def _lines(content: bytes) -> Iterator[bytes]:
    unpacker, unfinished = isal_zlib.decompressobj(), b""
    for start in range(0, len(content), _CHUNK_BYTES):
        unfinished += unpacker.decompress(content[start : start + _CHUNK_BYTES])
        *lines, unfinished = unfinished.split(b"\n")
        yield from lines


def packed_listings(connection: Connection, project_ids: Sequence[int]) -> dict[int, bytes]:
    return {row.project_id: row.content for row in connection.execute(_CONTENTS, {"ids": list(project_ids)})}


def write_listings(connection: Connection, by_project_id: Mapping[int, Listing]) -> None:
    values = {"ids": list(by_project_id), "contents": list(map(pack, by_project_id.values()))}
    connection.execute(_WRITE, values)


def stored_listing(connection: Connection, project_id: int) -> Listing | None:
    """What upstream last listed, or None if it never has. A deleted project's listing has no files."""
    content = connection.scalar(_CONTENT, {"project": project_id})
    return None if content is None else unpack(content)


_RECENT = (
    select(projects.c.name, listings.c.content)
    .join_from(projects, listings)
    .where(among(projects.c.name, "names"), projects.c.source == bindparam("source"))
    .where(
        projects.c.polled_at > func.now() - bindparam("age", type_=Interval),
        ~projects.c.private,
        ~projects.c.deleted,
    )
)


def recent_releases(
    connection: Connection, versions: Mapping[str, Collection[Version]], source: str, age: timedelta
) -> list[Listing]:
    """Listings of only these releases, for the projects that that upstream has confirmed within `age`."""
    rows = connection.execute(_RECENT, {"names": list(versions), "source": source, "age": age})
    return [unpack_releases(content, versions[name]) for name, content in rows]


@frozen
class RecordedProject:
    id: int
    listing: Listing
    release_ids: dict[Version, int]


_RECORDED = (
    select(projects.c.id, projects.c.private, listings.c.content)
    .outerjoin_from(projects, listings)
    .where(projects.c.name == bindparam("name"), ~projects.c.deleted)
)


def recorded_project(connection: Connection, name: str) -> RecordedProject:
    """What the catalogue holds of a project. A private name lists only its snapshots, as sdists."""
    row = connection.execute(_RECORDED, {"name": name}).first()
    if row and row.private:
        own = own_releases(connection, name=name)
        files = tuple(ListedFile(f"{name}-{each.version}.tar.gz", "", version=each.version) for each in own)
        return RecordedProject(row.id, Listing(name, files, is_private=True), {})
    if row is None or row.content is None:
        raise UnknownProjectError(name)
    rows = read_releases(connection, [row.id])[row.id]
    return RecordedProject(row.id, unpack(row.content), {version: each.id for version, each in rows.items()})
