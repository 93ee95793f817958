"""Which wheels the index offers, and an operator's decisions about that: yank, remove and private names."""

import functools
from collections.abc import Collection
from enum import StrEnum

from sqlalchemy import ColumnElement, Connection, case, func, or_, select, update

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.specs import Spec
from wheelfarm_master.catalogue.private_names import set_private, set_public
from wheelfarm_master.catalogue.releases import lock_project, matching_releases, set_operator_yank
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.db.tables import projects, releases, wheels
from wheelfarm_master.index.page import QUARANTINED
from wheelfarm_master.queue.index_changes import drop_upstream_jobs, mark_removed, restore_upstream_jobs


class Withdrawal(StrEnum):
    """Why a wheel is neither listed nor served."""

    REMOVED = "removed"
    PRIVATE = "private"
    QUARANTINED = "quarantined"
    DELETED = "deleted"
    DAMAGED = "damaged"


IS_DELETED = releases.c.deleted | projects.c.deleted
WHEELS = wheels.join(projects).join(releases, releases.c.id == wheels.c.release_id)
"""The tables that `withdrawal` and `is_offered` read."""


def _causes(keep_deleted: bool) -> dict[Withdrawal, ColumnElement[bool]]:
    causes: dict[Withdrawal, ColumnElement[bool]] = {
        Withdrawal.REMOVED: wheels.c.removed_at.is_not(None),
        Withdrawal.PRIVATE: projects.c.private & wheels.c.from_upstream,
        Withdrawal.QUARANTINED: projects.c.status == QUARANTINED,
    }
    if not keep_deleted:
        causes[Withdrawal.DELETED] = IS_DELETED
    # Last, so that it is named only where mending the file would bring the wheel back.
    return causes | {Withdrawal.DAMAGED: wheels.c.damaged}


@functools.cache
def withdrawal(keep_deleted: bool) -> ColumnElement[str | None]:
    """A wheel's Withdrawal, or NULL while it is offered. Only `remove` lets go of a wheel's bytes."""
    return case(*((holds, cause.value) for cause, holds in _causes(keep_deleted).items()))


@functools.cache
def is_offered(keep_deleted: bool) -> ColumnElement[bool]:
    return ~or_(*_causes(keep_deleted).values())


def withdrawal_of(
    connection: Connection, target: str, filename: str, keep_deleted: bool
) -> Withdrawal | None:
    query = select(withdrawal(keep_deleted)).select_from(WHEELS)
    cause = connection.scalar(query.where(wheels.c.target == target, wheels.c.filename == filename))
    return Withdrawal(cause) if cause else None


def set_yank(connection: Connection, spec: Spec, reason: str | None) -> list[str]:
    """Yank the releases that match, or with None lift the operator's yank. Returns their versions."""
    lock_project(connection, spec.name)
    release_ids = [each.release_id for each in matching_releases(connection, spec)]
    versions = set_operator_yank(connection, release_ids, reason)
    if not versions:
        raise FarmError(f"No operator has yanked {spec}", "A yank by upstream lasts until upstream lifts it.")
    announce(connection, Channel.PROJECT, spec.name)
    return versions


def remove_wheels(connection: Connection, spec: Spec, targets: Collection[str]) -> list[tuple[str, str]]:
    """Withdraw the wheels that match, and return each one's target and filename.

    Their rows stay, so that the names are never used again. `prune` frees their bytes.
    """
    lock_project(connection, spec.name)
    matched = matching_releases(connection, spec)
    release_ids = [each.release_id for each in matched]
    change = update(wheels).where(wheels.c.release_id.in_(release_ids), wheels.c.removed_at.is_(None))
    if targets:
        change = change.where(wheels.c.target.in_(targets))
    rows = connection.execute(
        change.values(removed_at=func.now()).returning(wheels.c.target, wheels.c.filename)
    )
    removed = sorted((row.target, row.filename) for row in rows)
    if not removed:
        raise FarmError(f"The farm has no wheel of {spec} to remove", f"See `wheelfarm show '{spec}'`.")
    mark_removed(connection, matched[0].project_id)
    announce(connection, Channel.PROJECT, spec.name)
    return removed


def make_private(connection: Connection, name: str, *, confirmed: bool = True) -> bool:
    """Make a normalised name private, and lock its project. False if it was private already.

    Upstream's files leave its page, and so do the farm's builds of upstream's source, which are kept.
    """
    project_id = set_private(connection, name, confirmed=confirmed)
    if project_id is not None:
        drop_upstream_jobs(connection, project_id)
    return project_id is not None


def make_public(connection: Connection, name: str) -> None:
    project_id = lock_project(connection, name)
    if project_id is None or not set_public(connection, name):
        raise FarmError(f"{name} is not a private name", "`wheelfarm private` lists those that are.")
    restore_upstream_jobs(connection, project_id)
