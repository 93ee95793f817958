"""An operator's decisions about published releases: yank, unyank and remove."""

from collections.abc import Collection

from sqlalchemy import Connection, func, update

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.specs import Spec
from wheelfarm_master.catalogue.locks import lock_project
from wheelfarm_master.catalogue.releases import matching_releases, set_operator_yank
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.db.tables import wheels
from wheelfarm_master.queue.index_changes import mark_removed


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
    release_ids = [each.release_id for each in matching_releases(connection, spec)]
    change = update(wheels).where(wheels.c.release_id.in_(release_ids), wheels.c.removed_at.is_(None))
    if targets:
        change = change.where(wheels.c.target.in_(targets))
    rows = connection.execute(
        change.values(removed_at=func.now()).returning(wheels.c.target, wheels.c.filename)
    )
    removed = sorted((row.target, row.filename) for row in rows)
    if not removed:
        raise FarmError(f"The farm has no wheel of {spec} to remove", f"See `wheelfarm show '{spec}'`.")
    mark_removed(connection, release_ids)
    announce(connection, Channel.PROJECT, spec.name)
    return removed
