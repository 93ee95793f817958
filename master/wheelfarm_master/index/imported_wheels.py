"""Publishing a wheel that was built elsewhere, with its bytes unchanged."""

import shutil
import tempfile
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version
from sqlalchemy import Connection, func, insert, select, update

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.states import State
from wheelfarm_common.model.targets import Target
from wheelfarm_common.wheels.checks import check_wheel
from wheelfarm_master.catalogue.releases import ensure_release
from wheelfarm_master.db.tables import jobs, wheels
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.publishing import Candidate, Destination, Entry, record_entries
from wheelfarm_master.queue.decisions import end_open_jobs
from wheelfarm_master.queue.jobs import Priority
from wheelfarm_master.storage.blobs import hash_file


def publish_wheel(
    farm: Farm,
    path: Path,
    *,
    filename: str,
    project: str,
    version: str,
    target: Target,
    runtime_packages: tuple[str, ...] = (),
) -> bool:
    """Check a wheel and publish it. False when the target already has this very file."""
    with tempfile.TemporaryDirectory(dir=farm.files.spool, prefix="import-") as folder:
        # The copy is what gets checked, so nobody can change the file in between.
        copy = Path(shutil.copyfile(path, Path(folder, "wheel")))
        checked = check_wheel(copy, filename=filename, project=project, version=version, target=target)
        wheel = Candidate(copy, filename, hash_file(copy), checked, runtime_packages)
        with farm.database.begin() as connection:
            name = canonicalize_name(project)
            destination = Destination(*ensure_release(connection, name, Version(version)), name, target)
            is_new = _is_new(connection, wheel, target)
            farm.files.add(copy, wheel.sha256)
            if is_new:
                record_entries(connection, [Entry(destination, wheel, wheel.sha256)])
                _mark_built(connection, destination)
    return is_new


def _is_new(connection: Connection, wheel: Candidate, target: Target) -> bool:
    same_name = (wheels.c.target == target.name) & (wheels.c.filename == wheel.filename)
    known = connection.execute(select(wheels.c.sha256, wheels.c.removed_at).where(same_name)).first()
    if known and (known.removed_at or known.sha256 != wheel.sha256):
        raise FarmError(
            f"{target.name} has already used the name {wheel.filename}"
            + (", for a wheel that was removed" if known.removed_at else ", for other bytes"),
            "A published file never changes: give this one a higher build tag.",
        )
    return known is None


def _mark_built(connection: Connection, destination: Destination) -> None:
    place = {"release_id": destination.release_id, "target": destination.target.name}
    newest = connection.execute(select(jobs.c.id, jobs.c.state).filter_by(newest=True, **place)).first()
    if newest and newest.state == State.BUILT:
        return
    if newest and end_open_jobs(connection, [newest.id], State.BUILT, "imported"):
        return
    connection.execute(update(jobs).filter_by(newest=True, **place).values(newest=False))
    result = {"state": State.BUILT.value, "note": "imported", "finished_at": func.now()}
    connection.execute(
        insert(jobs).values(project_id=destination.project_id, priority=Priority.OPERATOR, **place, **result)
    )
