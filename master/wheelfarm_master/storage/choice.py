"""Which store a farm uses. The database has that on record, so that a wrong setting can't split a farm."""

from pathlib import Path

from sqlalchemy import Connection, Engine, exists, or_, select

from wheelfarm_common.model.errors import UsageError
from wheelfarm_master.db.state import read_state, write_state
from wheelfarm_master.db.tables import attempts, wheels
from wheelfarm_master.storage.blobs import FOLDER, BlobStore, FolderBlobs
from wheelfarm_master.storage.in_bucket import BucketBlobs, BucketLogs, has_files
from wheelfarm_master.storage.logs import FolderLogs, LogStore
from wheelfarm_master.storage.s3 import Bucket

_KEY = "store"


def open_stores(url: str, home: Path, database: Engine) -> tuple[BlobStore, LogStore]:
    """`url` is FOLDER, or a bucket's. This asks the bucket nothing, so it works while that is away."""
    if url == FOLDER:
        return FolderBlobs(home), FolderLogs(home)
    bucket = Bucket(url)
    return BucketBlobs(home, bucket, database), BucketLogs(home, bucket, database)


def is_used(url: str, home: Path) -> bool:
    """Whether a store holds any blob or log."""
    if url == FOLDER:
        return any(FolderBlobs(home)) or FolderLogs(home).newest() > 0
    return has_files(Bucket(url))


def recorded_store(connection: Connection) -> str:
    return str(read_state(connection, _KEY) or FOLDER)


def record_store(connection: Connection, url: str) -> None:
    write_state(connection, _KEY, None if url == FOLDER else url)


def require_store(database: Engine, url: str, home: Path) -> None:
    """Refuse any store but the farm's own. A farm that has stored nothing yet takes any bucket."""
    with database.begin() as connection:
        recorded = recorded_store(connection)
        if recorded == url:
            return
        has_history = connection.scalar(select(or_(exists(wheels.select()), exists(attempts.select()))))
        if url != FOLDER and not has_history and not is_used(recorded, home):
            is_used(url, home)  # A misspelled bucket must not go on record.
            record_store(connection, url)
            return
    setting = "Leave store_url unset" if recorded == FOLDER else f'Set store_url = "{recorded}"'
    raise UsageError(
        f"This farm's files are in {describe_store(recorded)}, but store_url is "
        f"{'not set' if url == FOLDER else url}",
        f"{setting}, or move the files with `wheelfarm move-store {url}`.",
    )


def describe_store(url: str) -> str:
    return "the home's folders" if url == FOLDER else url
