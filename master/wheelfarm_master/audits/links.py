"""Finding the wheels that use a library, and saying where the search could not see."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field

from wheelfarm_common.model.inventory import Library
from wheelfarm_master.audits.library_names import goes_by, names_of, plain_name, source_packages
from wheelfarm_master.audits.wheels import SourceNames
from wheelfarm_master.index.contents import WheelContents, WheelRecord


@dataclass
class LinkSearch:
    found: list[tuple[WheelContents, list[Library]]] = field(default_factory=list)
    is_known: bool = True
    """False for a name that neither the farm nor apt has heard of, which may be misspelt."""
    nearest: str | None = None
    """For such a name, one like it that some wheel uses."""
    # The rest count wheels on offer that did not match.
    lost: int = 0
    """The store could not give them."""
    opaque: int = 0
    """They have compiled code whose build the farm did not see."""
    unexamined: int = 0
    """They are upstream's, and no slave has listed their libraries."""
    without_source: int = 0
    """One of their libraries is from an unknown source package, which may be the one that was asked for."""


def search_links(wheels: Iterable[WheelContents], name: str) -> LinkSearch:
    search, sources, libraries_seen = LinkSearch(), SourceNames(), set[Library]()
    is_in_a_root = False
    for wheel in wheels:
        libraries = sources.fill_in(wheel.libraries)
        libraries_seen.update(libraries)
        is_in_a_root |= wheel.inventory is not None and name in wheel.inventory.debian_packages
        if matching := [library for library in libraries if goes_by(library, name)]:
            search.found.append((wheel, matching))
        elif wheel.withdrawal is None:
            _count_blind_spots(search, wheel, libraries)
    if not (search.found or is_in_a_root or source_packages([name])):
        used = {each for library in libraries_seen for each in names_of(library)}
        search.is_known = False
        search.nearest = next(iter(difflib.get_close_matches(plain_name(name)[:100], used, n=1)), None)
    return search


def _count_blind_spots(search: LinkSearch, wheel: WheelContents, libraries: list[Library]) -> None:
    if wheel.is_unread and isinstance(wheel, WheelRecord):
        search.lost += 1
    elif wheel.is_unread:
        search.unexamined += 1
    elif wheel.may_hide_static_code:
        search.opaque += 1
    elif any(library.package and not library.source for library in libraries):
        search.without_source += 1
