"""Whether every published wheel is stored byte for byte, and every log is as long as was acknowledged."""

import errno
import functools
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import Row, select, text, update

from wheelfarm_common.model.errors import FarmError
from wheelfarm_master.db.tables import attempts, projects, releases, wheels
from wheelfarm_master.farm import Farm
from wheelfarm_master.operations.checking.problem import Kind, Problem
from wheelfarm_master.storage.blobs import hash_file

_BATCH = 1000
_PUBLISHED = wheels.c.removed_at.is_(None)
_FILES = select(wheels.c.sha256, wheels.c.size).where(_PUBLISHED).distinct().order_by(wheels.c.sha256)
_OWNERS = (
    select(wheels.c.filename, wheels.c.target, wheels.c.attempt_id, projects.c.name, releases.c.version)
    .join_from(wheels, projects, wheels.c.project_id == projects.c.id)
    .join(releases, wheels.c.release_id == releases.c.id)
    .where(_PUBLISHED)
    .order_by(wheels.c.id)
)


def wheel_problems(farm: Farm, *, thorough: bool) -> Iterator[Problem]:
    """A file is stored before its row is committed, so a row without its file is never a matter of timing."""
    after = ""
    while True:
        with farm.database.connect() as connection:
            files = connection.execute(_FILES.where(wheels.c.sha256 > after).limit(_BATCH)).all()
        if not files:
            return
        for sha256, size in files:
            if not _is_intact(farm.files.path(sha256), size, sha256 if thorough else None):
                yield from _problem(farm, sha256, size)
        after = files[-1].sha256


def _is_intact(path: Path, size: int, sha256: str | None) -> bool:
    try:
        return path.is_file() and path.stat().st_size == size and (not sha256 or hash_file(path) == sha256)
    except OSError as error:
        # A worn card answers with EIO. Anything else, such as a refusal, says nothing about the file.
        if error.errno in (errno.ENOENT, errno.EIO):
            return False
        raise


def _problem(farm: Farm, sha256: str, size: int) -> Iterator[Problem]:
    with farm.database.connect() as connection:
        owners = connection.execute(_OWNERS.where(wheels.c.sha256 == sha256)).all()
    if not owners:
        return  # It was removed and pruned meanwhile.
    stored = farm.files.path(sha256)
    kind, state = (Kind.DAMAGED_WHEEL, "damaged") if stored.exists() else (Kind.MISSING_WHEEL, "missing")
    targets = ", ".join(sorted({owner.target for owner in owners}))
    description = f"{owners[0].filename} ({targets}) is {state}: {stored}"
    export, first = farm.settings.export_dir, owners[0]
    copies = [export / "files" / sha256 / owner.filename for owner in owners] if export else []
    if good := next((copy for copy in copies if _is_intact(copy, size, sha256)), None):
        mend = functools.partial(_restore, farm, sha256, good)
        yield Problem(kind, description, "Restore it from the export's copy.", mend)
    else:
        release = f"'{first.name}=={first.version}' --target {first.target}"
        yield Problem(kind, description, _advice(release, was_built_here=first.attempt_id is not None))


def _restore(farm: Farm, sha256: str, good: Path) -> None:
    with tempfile.TemporaryDirectory(dir=farm.files.spool, prefix="repair-") as folder:
        copy = Path(shutil.copyfile(good, Path(folder, "wheel")))
        if hash_file(copy) != sha256:
            raise FarmError(f"{good} changed while it was copied", "Run the check again.")
        # The store would read the old file first, which a worn card may not allow.
        farm.files.path(sha256).unlink(missing_ok=True)
        farm.files.add(copy, sha256)


def _advice(release: str, *, was_built_here: bool) -> str:
    rebuild = f", or try `wheelfarm requeue {release}`, which may give the same bytes"
    return (
        f"Copy it from a backup, or `wheelfarm import` any good copy{rebuild if was_built_here else ''}. "
        f"Failing that, withdraw it with `wheelfarm remove {release}`, and requeue."
    )


_LOG_BATCH = 5000
_KEPT_LOGS = (
    select(
        attempts.c.id, attempts.c.log_size, attempts.c.report["state"].astext.is_not(None).label("reported")
    )
    .where(attempts.c.log_size > 0, ~attempts.c.log_pruned)
    .order_by(attempts.c.id)
)
_NUMBERS = "pg_get_serial_sequence('attempts', 'id')"


def log_problems(farm: Farm) -> Iterator[Problem]:
    yield from _logs_ahead(farm)
    after = 0
    while True:
        with farm.database.connect() as connection:
            rows = connection.execute(_KEPT_LOGS.where(attempts.c.id > after).limit(_LOG_BATCH)).all()
        if not rows:
            return
        for row in rows:
            yield from _compare(farm, row)
        after = rows[-1].id


def _compare(farm: Farm, attempt: Row[Any]) -> Iterator[Problem]:
    size = farm.logs.size(attempt.id)
    # Only a report closes a log. A last chunk may land just after an attempt is given up.
    if size == attempt.log_size or (size > attempt.log_size and not attempt.reported):
        return
    with farm.database.connect() as connection:
        if connection.scalar(select(attempts.c.log_pruned).where(attempts.c.id == attempt.id)):
            return
    path = farm.logs.path(attempt.id)
    if size:
        description = f"The log of attempt {attempt.id} has {size} bytes, not {attempt.log_size}: {path}"
        mend = functools.partial(_record, farm, attempt.id, log_size=size)
        yield Problem(Kind.DAMAGED_LOG, description, "Keep the log as it is now.", mend)
    else:
        description = f"The log of attempt {attempt.id} is missing: {path}"
        mend = functools.partial(_record, farm, attempt.id, log_pruned=True)
        yield Problem(Kind.MISSING_LOG, description, "Record that the log is gone.", mend)


def _record(farm: Farm, attempt: int, **values: object) -> None:
    with farm.database.begin() as connection:
        connection.execute(update(attempts).where(attempts.c.id == attempt).values(values))


def _logs_ahead(farm: Farm) -> Iterator[Problem]:
    """A database restored from before the newest logs would number new attempts into their files."""
    newest = _newest_log(farm.logs.root)
    with farm.database.connect() as connection:
        issued = connection.scalar(text(f"SELECT pg_sequence_last_value(CAST({_NUMBERS} AS regclass))")) or 0
    if newest > issued:
        yield Problem(
            Kind.LOGS_AHEAD,
            f"The logs go up to attempt {newest}, and the database only to {issued}, as after a restore",
            f"Number new attempts from {newest + 1}.",
            functools.partial(_skip_numbers, farm, newest),
        )


def _newest_log(root: Path) -> int:
    folders = [folder for folder in root.glob("*") if folder.name.isdecimal()]
    for folder in sorted(folders, key=lambda each: int(each.name), reverse=True):
        if numbers := [int(log.stem) for log in folder.glob("*.log") if log.stem.isdecimal()]:
            return max(numbers)
    return 0


def _skip_numbers(farm: Farm, newest: int) -> None:
    with farm.database.begin() as connection:
        connection.execute(text("LOCK TABLE attempts IN SHARE MODE"))
        skip = text(f"SELECT setval({_NUMBERS}, greatest(:newest, (SELECT max(id) FROM attempts)))")
        connection.execute(skip, {"newest": newest})
