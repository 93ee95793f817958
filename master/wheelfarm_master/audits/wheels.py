"""The wheels that an audit looks at, each with its libraries."""

import itertools
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from sqlalchemy import Engine

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.inventory import Library
from wheelfarm_common.model.specs import Spec
from wheelfarm_master.audits.library_names import plain_name, source_packages
from wheelfarm_master.index.contents import (
    WheelContents,
    WheelRecord,
    upstream_contents,
    wheel_records,
    with_libraries,
)
from wheelfarm_master.storage.blobs import BlobStore

_PROGRESS_SECONDS = 5


@frozen
class Selection:
    """An empty part selects everything."""

    specs: Sequence[Spec] = ()
    targets: Collection[str] = ()

    @property
    def names(self) -> set[str]:
        return {spec.name for spec in self.specs}

    def has(self, wheel: WheelContents) -> bool:
        own = (spec for spec in self.specs if spec.name == wheel.name)
        return not self.specs or any(spec.specifier.contains(wheel.version, prereleases=True) for spec in own)


def farm_wheels(database: Engine, keep_deleted: bool, selection: Selection) -> Iterator[WheelRecord]:
    with database.connect() as connection:
        records = wheel_records(connection, keep_deleted, names=selection.names, targets=selection.targets)
        yield from filter(selection.has, records)


def all_wheels(
    database: Engine, files: BlobStore, keep_deleted: bool, selection: Selection, tell: Callable[[str], None]
) -> Iterator[WheelContents]:
    """The farm's wheels, withdrawn ones too, and then those of upstream's that it has said will do."""
    read, next_report = 0, time.monotonic() + _PROGRESS_SECONDS
    for wheel in farm_wheels(database, keep_deleted, selection):
        read += wheel.is_unread
        yield with_libraries(database, files, wheel)
        if read and time.monotonic() > next_report:
            next_report = time.monotonic() + _PROGRESS_SECONDS
            tell(f"Reading wheels that have no record of their libraries, once only: {read:,} so far.")
    with database.connect() as connection:
        upstreams = upstream_contents(connection, names=selection.names, targets=selection.targets)
        yield from filter(selection.has, upstreams)


def without_superseded(
    wheels: Iterable[WheelContents], on_superseded: Callable[[str], None]
) -> Iterator[WheelContents]:
    """The newest build of each release and target, and applications' own. They come project by project."""
    for _, group in itertools.groupby(wheels, lambda wheel: wheel.name):
        builds, newest = [], dict[tuple[str, str], int]()
        for wheel in group:
            if isinstance(wheel, WheelRecord) and not wheel.locks_only:
                builds.append(wheel)
                place = (wheel.version, wheel.target)
                newest[place] = max(wheel.build_number, newest.get(place, 0))
            else:
                yield wheel
        for build in builds:
            if build.build_number == newest[build.version, build.target]:
                yield build
            else:
                on_superseded(build.filename)


class SourceNames:
    """Fills in the source package of a library whose record lacks it."""

    def __init__(self) -> None:
        self._known: dict[str, str | None] = {}

    def fill_in(self, libraries: Sequence[Library]) -> list[Library]:
        lacking = {plain_name(each.package) for each in libraries if each.package and not each.source}
        if new := lacking - self._known.keys():
            self._known |= dict.fromkeys(new) | source_packages(new)
        return [
            each if each.source else replace(each, source=self._known.get(plain_name(each.package or "")))
            for each in libraries
        ]
