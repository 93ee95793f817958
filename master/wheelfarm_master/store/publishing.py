"""Publishing builds: tag, make durable, and record, in the caller's one transaction."""

import contextlib
import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.version import Version
from sqlalchemy import Connection, update

from wheelfarm_common.wheels.retag import retag
from wheelfarm_master.database.prepared import Prepared
from wheelfarm_master.database.tables.wheels import wheels
from wheelfarm_master.farm import Farm
from wheelfarm_master.store.builds import (
    Published,
    build_number_of,
    is_repeat,
    newest_build_number,
    next_build_number,
    outranking_builds,
)
from wheelfarm_master.store.entries import Candidate, Destination, Entry, record_entries
from wheelfarm_master.store.files import hash_file
from wheelfarm_master.upstream.stored import unpack


@dataclass(frozen=True)
class Build:
    """What one attempt made."""

    destination: Destination
    wheels: Sequence[Candidate]
    attempt: int | None = None

    @property
    def filenames(self) -> list[str]:
        return [wheel.filename for wheel in self.wheels]

    @property
    def copies(self) -> list[tuple[Candidate, str | None]]:
        """Each wheel for its own platform, and again for ARMv6 where that is proven safe."""
        own: list[tuple[Candidate, str | None]] = [(wheel, None) for wheel in self.wheels]
        return own + [(wheel, "linux_armv6l") for wheel in self.wheels if wheel.checked.safe_for_armv6]


_PUBLISHED = Prepared(
    "published_wheels",
    """
    SELECT release_id, target, filename, build_number, untagged_sha256, armv6_copy,
           removed_at IS NOT NULL AS removed
    FROM wheels WHERE release_id = ANY(:releases)
    """,
    releases="bigint[]",
)
_LISTINGS = Prepared(
    "listings_of",
    "SELECT project_id, content FROM listings WHERE project_id = ANY(:projects)",
    projects="bigint[]",
)


def publish_builds(farm: Farm, connection: Connection, builds: Sequence[Build]) -> None:
    """A rebuild gets the next build tag, and an identical one adds nothing."""
    places = [build.destination for build in builds]
    earlier: dict[tuple[int, str], list[Published]] = defaultdict(list)
    for row in _PUBLISHED.run(connection, {"releases": [place.release_id for place in places]}).mappings():
        fields = dict(row)
        earlier[fields.pop("release_id"), fields.pop("target")].append(Published(**fields))
    rows = _LISTINGS.run(connection, {"projects": [place.project_id for place in places]})
    listings = {row.project_id: row.content for row in rows}
    finals, entries = [], []
    with contextlib.ExitStack() as copies:
        for build, place in zip(builds, places, strict=True):
            published = earlier[place.release_id, place.target.name]
            if is_repeat([wheel.sha256 for wheel in build.wheels], published):
                # Nothing is added, but the bytes go back in case the store has lost or damaged them.
                newest = newest_build_number(published)
                for wheel, platform in build.copies:
                    number = None if newest == build_number_of(wheel.filename) else newest
                    finals.append(_tagged(wheel, number, platform, copies))
                continue
            upstream = _upstream_wheels(listings.get(place.project_id), build.filenames[0])
            number = next_build_number(build.filenames, published, upstream)
            for wheel, platform in build.copies:
                finals.append(_tagged(wheel, number, platform, copies))
                entries.append(Entry(place, finals[-1], wheel.sha256, build.attempt, bool(platform)))
            _displace(connection, place, outranking_builds(build.filenames, published, place.target))
        farm.files.add_all({wheel.sha256: wheel.path for wheel in finals})
        record_entries(connection, entries)


def _upstream_wheels(listing: bytes | None, filename: str) -> list[str]:
    """The names of upstream's wheels of the same release."""
    version = Version(filename.split("-")[1])
    files = unpack(listing).files if listing else ()
    return [file.filename for file in files if file.filename.endswith(".whl") and file.version == version]


def _tagged(
    wheel: Candidate, build_number: int | None, platform: str | None, copies: contextlib.ExitStack
) -> Candidate:
    """The wheel under its final name. Where that takes a copy, it lasts as long as `copies`."""
    if build_number is None and platform is None:
        return wheel
    copy = wheel.path.with_name(f"{wheel.path.name}.{secrets.token_hex(8)}")
    copies.callback(copy.unlink, missing_ok=True)
    filename = retag(wheel.path, wheel.filename, copy, build_number=build_number, platform=platform)
    return replace(wheel, path=copy, filename=filename, sha256=hash_file(copy))


def _displace(connection: Connection, place: Destination, build_numbers: set[int]) -> None:
    if build_numbers:
        connection.execute(
            update(wheels)
            .where(wheels.c.release_id == place.release_id, wheels.c.target == place.target.name)
            .where(wheels.c.build_number.in_(build_numbers))
            .values(outranks_rebuild=True)
        )
