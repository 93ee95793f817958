"""Whether every published wheel is stored byte for byte, and every log is as long as was acknowledged."""

import functools
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from sqlalchemy import Connection, Engine

from wheelfarm_common.model.errors import FarmError
from wheelfarm_master.index.stored_wheels import Owner, owners_of, published_blobs
from wheelfarm_master.operations.checking.problem import Kind, Problem
from wheelfarm_master.queue import log_records
from wheelfarm_master.storage.blobs import BlobStore, has_hash, hash_file
from wheelfarm_master.storage.logs import LogStore

_WHEEL_BATCH = 1000
_LOG_BATCH = 5000


def wheel_problems(
    database: Engine, files: BlobStore, export: Path | None, *, thorough: bool
) -> Iterator[Problem]:
    """A file is stored before its row is committed, so a row without its file is never a matter of timing."""
    after = ""
    while True:
        with database.connect() as connection:
            sizes = published_blobs(connection, after, _WHEEL_BATCH)
        if not sizes:
            return
        for sha256, size in sizes.items():
            blob = files.find(sha256)
            if blob is None or blob.size != size or (thorough and not files.is_intact(sha256)):
                yield from _wheel_problem(database, files, export, sha256)
        after = max(sizes)


def _wheel_problem(database: Engine, files: BlobStore, export: Path | None, sha256: str) -> Iterator[Problem]:
    with database.connect() as connection:
        owners = owners_of(connection, sha256)
    if not owners:
        return  # It was removed and pruned meanwhile.
    kind, state = (Kind.DAMAGED_WHEEL, "damaged") if files.find(sha256) else (Kind.MISSING_WHEEL, "missing")
    targets = ", ".join(sorted({owner.target for owner in owners}))
    description = f"{owners[0].filename} ({targets}) is {state}: {files.location(sha256)}"
    copies = [export / "files" / sha256 / owner.filename for owner in owners] if export else []
    if good := next((copy for copy in copies if has_hash(copy, sha256)), None):
        mend = functools.partial(_restore, files, sha256, good)
        yield Problem(kind, description, "Restore it from the export's copy.", mend)
    else:
        yield Problem(kind, description, _advice(owners[0]))


def _restore(files: BlobStore, sha256: str, good: Path) -> None:
    with tempfile.TemporaryDirectory(dir=files.spool, prefix="repair-") as folder:
        copy = Path(shutil.copyfile(good, Path(folder, "wheel")))
        if hash_file(copy) != sha256:
            raise FarmError(f"{good} changed while it was copied", "Run the check again.")
        files.add(copy, sha256)


def _advice(owner: Owner) -> str:
    release = f"'{owner.project}=={owner.version}' --target {owner.target}"
    rebuild = f", or try `wheelfarm requeue {release}`, which may give the same bytes"
    return (
        f"Copy it from a backup, or `wheelfarm import` any good copy{rebuild * owner.was_built_here}. "
        f"Failing that, withdraw it with `wheelfarm remove {release}`, and requeue."
    )


def log_problems(database: Engine, logs: LogStore) -> Iterator[Problem]:
    yield from _logs_ahead(database, logs)
    after = 0
    while True:
        with database.connect() as connection:
            records = log_records.kept_logs(connection, after, _LOG_BATCH)
        if not records:
            return
        for record in records:
            yield from _compare(database, logs, record)
        after = records[-1].attempt


def _compare(database: Engine, logs: LogStore, record: log_records.LogRecord) -> Iterator[Problem]:
    attempt, size = record.attempt, logs.size(record.attempt)
    if size == record.size or (size > record.size and not record.is_closed):
        return
    with database.connect() as connection:
        if log_records.is_pruned(connection, attempt):
            return
    mend = _in_transaction(database, lambda each: log_records.record_log_size(each, attempt, size))
    place = logs.location(attempt)
    if size:
        description = f"The log of attempt {attempt} has {size} bytes, not {record.size}: {place}"
        yield Problem(Kind.DAMAGED_LOG, description, "Keep the log as it is now.", mend)
    else:
        description = f"The log of attempt {attempt} is missing: {place}"
        yield Problem(Kind.MISSING_LOG, description, "Record that the log is gone.", mend)


def _logs_ahead(database: Engine, logs: LogStore) -> Iterator[Problem]:
    """A database restored from before the newest logs would give their numbers to new attempts."""
    newest = logs.newest()
    with database.connect() as connection:
        issued = log_records.last_attempt_number(connection)
    if newest > issued:
        yield Problem(
            Kind.LOGS_AHEAD,
            f"The logs go up to attempt {newest}, and the database only to {issued}, as after a restore",
            f"Number new attempts from {newest + 1}.",
            _in_transaction(database, lambda each: log_records.skip_attempt_numbers(each, newest)),
        )


def _in_transaction(database: Engine, work: Callable[[Connection], object]) -> Callable[[], None]:
    def mend() -> None:
        with database.begin() as connection:
            work(connection)

    return mend
