"""Publishing a wheel that was built elsewhere, with its bytes unchanged."""

import shutil
import tempfile
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version
from sqlalchemy import Connection, select

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.targets import Target
from wheelfarm_common.wheels.checks import check_wheel
from wheelfarm_master.catalogue.releases import ensure_release
from wheelfarm_master.db.tables import wheels
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.publishing import Candidate, Destination, Entry, record_entries
from wheelfarm_master.queue.index_changes import mark_imported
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
            added = is_new(connection, target, filename, wheel.sha256)
            farm.files.add(copy, wheel.sha256)
            if added:
                record_entries(connection, [Entry(destination, wheel, wheel.sha256)])
                mark_imported(connection, destination.project_id, destination.release_id, target.name)
    return added


def is_new(connection: Connection, target: Target, filename: str, sha256: str) -> bool:
    """False when the target has this very file. It is an error when it has used the name otherwise."""
    query = select(wheels.c.sha256, wheels.c.removed_at).filter_by(target=target.name, filename=filename)
    known = connection.execute(query).first()
    if known and (known.removed_at or known.sha256 != sha256):
        raise FarmError(
            f"{target.name} has already used the name {filename}"
            + (", for a wheel that was removed" if known.removed_at else ", for other bytes"),
            "A published file never changes: give this one a higher build tag.",
        )
    return known is None
