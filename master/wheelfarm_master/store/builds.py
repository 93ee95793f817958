"""Which build tag a rebuilt wheel gets, and which older wheels it displaces."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from packaging.utils import parse_wheel_filename

from wheelfarm_common.targets import Target


@dataclass(frozen=True)
class Published:
    """A wheel that the target has, or once had, for the same release."""

    filename: str
    build_number: int
    untagged_sha256: str
    armv6_copy: bool
    removed: bool


def build_number_of(filename: str) -> int:
    build = parse_wheel_filename(filename)[2]
    return min(build[0], 2**30) if build else 0


def newest_build_number(published: Sequence[Published]) -> int:
    return max((wheel.build_number for wheel in published if not wheel.removed), default=0)


def is_repeat(hashes: Collection[str], published: Sequence[Published]) -> bool:
    """Whether these wheels, before tagging, are just what the newest published build holds."""
    live = [wheel for wheel in published if not wheel.removed and not wheel.armv6_copy]
    newest = newest_build_number(published)
    return set(hashes) == {wheel.untagged_sha256 for wheel in live if wheel.build_number == newest}


def next_build_number(
    filenames: Collection[str], published: Sequence[Published], upstream: Collection[str]
) -> int | None:
    """The tag that makes these names new and preferred. None leaves a first build as it is."""
    folded = {name.lower() for name in upstream}
    if not published and not any(name.lower() in folded for name in filenames):
        return None
    taken = [wheel.build_number for wheel in published]
    return 1 + max(taken + [build_number_of(name) for name in (*filenames, *upstream)])


def outranking_builds(filenames: Collection[str], published: Sequence[Published], target: Target) -> set[int]:
    """The older builds that an installer would still prefer, since it compares tags before build numbers."""

    def rank(filename: str) -> int:
        found = target.rank(parse_wheel_filename(filename)[3])
        return len(target.tag_ranks) if found is None else found

    best = min(map(rank, filenames))
    return {wheel.build_number for wheel in published if rank(wheel.filename) < best}
