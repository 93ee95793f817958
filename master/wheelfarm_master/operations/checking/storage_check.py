"""Whether every wheel and source is stored byte for byte, and every log is as long as was acknowledged."""

import functools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from sqlalchemy import Connection, Engine

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_master.catalogue.snapshots import own_releases
from wheelfarm_master.index import stored_wheels
from wheelfarm_master.index.stored_wheels import Owner
from wheelfarm_master.operations.checking.problem import Kind, Problem
from wheelfarm_master.queue import log_records
from wheelfarm_master.queue.decisions import requeue_release
from wheelfarm_master.storage.blobs import BlobStore, has_hash
from wheelfarm_master.storage.logs import LogStore

_LOG_BATCH = 5000


def wheel_problems(
    database: Engine,
    files: BlobStore,
    export: Path | None,
    schedule: Callable[[Callable[[], None]], object],
    *,
    thorough: bool,
) -> Iterator[Problem]:
    """A mended wheel returns to the index at once. `schedule` gets the call that withdraws a damaged one."""
    for expected, blob in stored_wheels.published_blobs(database, files):
        whole = stored_wheels.is_whole(files, expected, blob, thorough=thorough)
        record = functools.partial(stored_wheels.record_look, database, files, expected, blob, whole)
        if whole:
            record()
            continue
        schedule(record)
        with database.connect() as connection:
            owners = stored_wheels.owners_of(connection, expected.sha256)
        # Without an owner, it was removed and pruned meanwhile.
        if owners:
            kind, state = (Kind.DAMAGED_WHEEL, "damaged") if blob else (Kind.MISSING_WHEEL, "missing")
            targets = ", ".join(sorted({owner.target for owner in owners}))
            description = f"{owners[0].filename} ({targets}) is {state}: {files.location(expected.sha256)}"
            yield Problem(kind, description, *_remedy(database, files, export, expected.sha256, owners))


def _remedy(
    database: Engine, files: BlobStore, export: Path | None, sha256: str, owners: list[Owner]
) -> tuple[str, Callable[[], object] | None, str | None]:
    copies = [export / "files" / sha256 / owner.filename for owner in owners] if export else []
    if good := next((copy for copy in copies if has_hash(copy, sha256)), None):
        return "Restore it from the export's copy.", lambda: _restore(database, files, sha256, good), None
    if all(owner.is_superseded for owner in owners):
        ids = [owner.id for owner in owners]
        remove = _in_transaction(database, lambda connection: stored_wheels.remove_damaged(connection, ids))
        return "Remove it, since a newer build is served. Lock files that pin it need renewing.", remove, None
    if stale := [owner for owner in owners if owner.was_built_here and not owner.is_superseded]:
        rebuild = _in_transaction(database, lambda connection: _rebuild(connection, stale))
        release = f"'{stale[0].project}=={stale[0].version}' --target {stale[0].target}"
        return "Build it again.", rebuild, f"A rebuild is queued. `wheelfarm build {release}` waits for it."
    release = f"'{owners[0].project}=={owners[0].version}' --target {owners[0].target}"
    advice = (
        "Copy it from a backup, or `wheelfarm import` any good copy. "
        f"Failing that, withdraw it with `wheelfarm remove {release}`."
    )
    return advice, None, None


def _rebuild(connection: Connection, owners: list[Owner]) -> None:
    for owner in sorted(owners, key=lambda each: each.project):
        requeue_release(connection, Spec.parse(f"{owner.project}=={owner.version}"), [owner.target])


def _restore(database: Engine, files: BlobStore, sha256: str, good: Path) -> None:
    with files.scratch("repair") as folder:
        copy = Path(shutil.copyfile(good, folder / "wheel"))
        if hash_file(copy) != sha256:
            raise FarmError(f"{good} changed while it was copied", "Run the check again.")
        files.add(copy, sha256)
    stored_wheels.verify_blob(database, files, sha256)


def source_problems(database: Engine, files: BlobStore, *, thorough: bool) -> Iterator[Problem]:
    """The snapshots of the operator's own sources, without which their releases can't be built again."""
    with database.connect() as connection:
        releases = own_releases(connection)
    for release in releases:
        sha256 = release.snapshot.sha256
        blob = files.find(sha256)
        if blob is None or blob.size != release.snapshot.size or (thorough and not files.is_intact(sha256)):
            kind, state = (Kind.DAMAGED_SOURCE, "damaged") if blob else (Kind.MISSING_SOURCE, "missing")
            yield Problem(
                kind,
                f"The source of {release.name} {release.version} is {state}: {files.location(sha256)}",
                "Copy it from a backup, or run `wheelfarm build` on that source again.",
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
