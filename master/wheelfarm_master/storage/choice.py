"""Which store a farm uses, and which farm a store belongs to.

The database names its store, so that a wrong setting can't split a farm. The store names its farm, so that
two farms never write to one.
"""

import secrets
from pathlib import Path

from sqlalchemy import Connection, Engine, exists, or_, select

from wheelfarm_common.model.errors import UsageError
from wheelfarm_master.db.locks import Lock, lock_until_commit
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


def farm_id(database: Engine) -> str:
    """It is made when it is first needed, and committed before any store gets it."""
    with database.begin() as connection:
        lock_until_commit(connection, Lock.SHARED_FILES)
        if (known := read_state(connection, "farm_id")) is None:
            write_state(connection, "farm_id", known := secrets.token_hex(16))
    return str(known)


def claim_unowned(database: Engine, files: BlobStore) -> bool:
    """Put the farm's id into a store that has none, and say whether the store is now this farm's."""
    own_id = farm_id(database)
    if (owner := files.read_owner()) is None:
        files.write_owner(own_id)
    return owner in (None, own_id)


class ForeignStoreError(UsageError):
    def __init__(self, url: str, stray: str | None = None) -> None:
        cause = f"There is another farm's store in {describe_store(url)}"
        super().__init__(
            f"{cause}: {stray} is not this farm's" if stray else cause,
            f"Choose {'an empty home' if url == FOLDER else 'a prefix of its own'} for this farm. "
            "Nothing was changed.",
        )


def require_store(database: Engine, url: str, home: Path) -> None:
    """Refuse any store but the farm's own. A farm that has stored nothing yet takes any free bucket."""
    with database.connect() as connection:
        recorded = recorded_store(connection)
        if recorded == url:
            return
        has_history = connection.scalar(select(or_(exists(wheels.select()), exists(attempts.select()))))
    if url != FOLDER and not has_history and not is_used(recorded, home):
        if is_used(url, home) or not claim_unowned(database, open_stores(url, home, database)[0]):
            raise ForeignStoreError(url)
        with database.begin() as connection:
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
