"""Removing wheels because they are old or unused, for `wheelfarm prune`."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from packaging.version import Version
from sqlalchemy import Connection, Engine, func, select, update

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.text import counted
from wheelfarm_master.catalogue.releases import ensure_project
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.db.tables import downloads, projects, releases, wheels
from wheelfarm_master.index.withdrawals import WHEELS, is_offered
from wheelfarm_master.queue.index_changes import mark_removed


@frozen
class Expiry:
    """A wheel goes only if it meets each of the limits that are given."""

    older_than_days: int | None = None
    unused_days: int | None = None
    keep_releases: int = 1
    """So many of each project's newest releases on each target stay, however old."""


class BuiltWheel(NamedTuple):
    id: int
    project: str
    version: str
    target: str
    filename: str
    size: int
    build_number: int
    published_at: datetime
    last_download: date | None
    is_installed_by_default: bool
    """It is offered, and not yanked."""


def expired(built: Sequence[BuiltWheel], expiry: Expiry, now: datetime) -> list[BuiltWheel]:
    """Of one project's wheels for one target, those that go."""

    def is_expired(wheel: BuiltWheel) -> bool:
        days = max(expiry.older_than_days or 0, expiry.unused_days or 0)
        cut_off = (now - timedelta(days=expiry.unused_days or 0)).date()
        is_used = expiry.unused_days is not None and (wheel.last_download or date.min) >= cut_off
        return wheel.published_at < now - timedelta(days=days) and not is_used

    def preference(wheel: BuiltWheel) -> tuple[bool, bool, Version]:
        """A yanked or deleted release comes last, but is kept before a project is left with nothing."""
        version = Version(wheel.version)
        return wheel.is_installed_by_default, not version.is_prerelease, version

    best_first = dict.fromkeys(Version(each.version) for each in sorted(built, key=preference, reverse=True))
    kept = list(best_first)[: expiry.keep_releases]
    # A rebuild must outlast the earlier builds, or installers would go back to what it had replaced.
    oldest_left: dict[str, float] = defaultdict(lambda: float("inf"))
    for wheel in built:
        if Version(wheel.version) in kept or not is_expired(wheel):
            oldest_left[wheel.version] = min(oldest_left[wheel.version], wheel.build_number)
    return [wheel for wheel in built if wheel.build_number < oldest_left[wheel.version]]


def remove_expired(database: Engine, expiry: Expiry, *, dry_run: bool) -> Iterator[BuiltWheel]:
    """Remove wheels as `wheelfarm remove` does, a project at a time, and yield each."""
    with database.connect() as reader:
        if expiry.unused_days is not None and not _counts_downloads(reader, expiry.unused_days):
            raise FarmError(
                f"The farm has counted no download in {counted(expiry.unused_days, 'day')}, so it can't tell "
                "which wheels are unused",
                "If nginx serves them, set access_log. To go by age alone, use --older-than.",
            )
        for group in _expired_wheels(reader, expiry):
            if not dry_run:
                with database.begin() as connection:
                    _remove(connection, group)
            yield from group


def _expired_wheels(connection: Connection, expiry: Expiry) -> Iterator[list[BuiltWheel]]:
    """For each project and target in turn. Imported wheels and the operator's own are never among them."""
    twins = wheels.alias()
    # A file that several targets share has all its downloads on one row.
    last_download = (
        select(twins.c.sha256, func.max(downloads.c.day).label("day"))
        .join_from(downloads, twins)
        .where(downloads.c.day >= func.current_date() - (expiry.unused_days or 0))
        .group_by(twins.c.sha256)
        .subquery()
    )
    is_standing = releases.c.upstream_yank.is_(None) & releases.c.operator_yank.is_(None)
    query = (
        select(
            wheels.c.id,
            projects.c.name,
            releases.c.version,
            *wheels.c["target", "filename", "size", "build_number", "published_at"],
            last_download.c.day,
            is_standing & is_offered(keep_deleted=False),
        )
        .select_from(WHEELS.outerjoin(last_download, last_download.c.sha256 == wheels.c.sha256))
        .where(wheels.c.removed_at.is_(None), wheels.c.from_upstream)
        .order_by(projects.c.name, wheels.c.target, wheels.c.id)
    )
    rows = map(BuiltWheel._make, connection.execute(query.execution_options(yield_per=1000)))
    now = datetime.now(UTC)
    for _, group in itertools.groupby(rows, lambda wheel: (wheel.project, wheel.target)):
        if chosen := expired(list(group), expiry, now):
            yield chosen


def _counts_downloads(connection: Connection, days: int) -> bool:
    recent = select(downloads.c.day).where(downloads.c.day >= func.current_date() - days)
    return connection.scalar(recent.limit(1)) is not None


def _remove(connection: Connection, group: Sequence[BuiltWheel]) -> None:
    project_id = ensure_project(connection, group[0].project)
    change = update(wheels).where(
        wheels.c.id.in_([wheel.id for wheel in group]), wheels.c.removed_at.is_(None)
    )
    connection.execute(change.values(removed_at=func.now()))
    mark_removed(connection, project_id)
    announce(connection, Channel.PROJECT, group[0].project)
