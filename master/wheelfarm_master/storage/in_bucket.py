"""Blobs and logs in a bucket, under the same names as in the home's folders.

An object can't be appended to. So a log grows in the table `log_chunks`, where every machine can read it,
and becomes one object when its attempt has ended.
"""

import contextlib
import io
import itertools
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

from sqlalchemy import Engine, delete, exists, func, select
from sqlalchemy.dialects.postgresql import insert

from wheelfarm_master.db.locks import Lock, lock_until_commit, share_until_commit
from wheelfarm_master.db.tables import attempts, log_chunks
from wheelfarm_master.storage.blobs import OWNER_FILE, SHA256, Blob, BlobStore
from wheelfarm_master.storage.logs import LogStore
from wheelfarm_master.storage.s3 import READ_BYTES, Bucket, Object, PiecewiseStream

_UPLOADS_AT_ONCE = 8
_OWNER_KEY = f"files/{OWNER_FILE}"


def _blob_key(sha256: str) -> str:
    return f"files/{sha256[:2]}/{sha256}"


def _blob(found: Object) -> Blob:
    return Blob(found.key[-64:], found.size, found.modified, f"{found.modified}-{found.etag}")


class BucketBlobs(BlobStore):
    is_local = False

    def __init__(self, home: Path, bucket: Bucket, database: Engine) -> None:
        super().__init__(home, bucket.url)
        self._bucket = bucket
        self._database = database

    @property
    def outage(self) -> str | None:
        return self._bucket.outage

    def probe(self) -> None:
        self._bucket.probe()

    def keeps_deleted_files(self) -> bool:
        return self._bucket.is_versioned()

    def add_all(self, spooled: Mapping[str, Path]) -> None:
        """Uploading a blob that is there renews its time, and mends it if it is damaged."""
        with self._database.begin() as connection, ThreadPoolExecutor(_UPLOADS_AT_ONCE) as pool:
            share_until_commit(connection, Lock.BLOB_DELETION)
            list(pool.map(self._upload, spooled, spooled.values()))

    def _upload(self, sha256: str, path: Path) -> None:
        with path.open("rb") as file:
            self._bucket.put(_blob_key(sha256), file)

    def open(self, sha256: str) -> io.BufferedReader:
        return self._bucket.open(_blob_key(sha256))

    def find(self, sha256: str) -> Blob | None:
        found = self._bucket.find(_blob_key(sha256))
        return _blob(found) if found else None

    def find_run(self, hashes: Sequence[str]) -> dict[str, Blob]:
        """One request lists a thousand."""
        listed = self._listing(after=_blob_key(hashes[0])[:-1])
        return {
            blob.sha256: blob for blob in itertools.takewhile(lambda each: each.sha256 <= hashes[-1], listed)
        }

    def listing(self) -> Iterator[Blob]:
        return self._listing(after="")

    def _listing(self, after: str) -> Iterator[Blob]:
        for found in self._bucket.objects("files", after):
            if SHA256.fullmatch(found.key[-64:]) and found.key == _blob_key(found.key[-64:]):
                yield _blob(found)

    def delete(self, sha256: str, added_before: float) -> bool:
        with self._database.begin() as connection:
            lock_until_commit(connection, Lock.BLOB_DELETION)
            blob = self.find(sha256)
            if blob is None or blob.added_at >= added_before:
                return False
            self._bucket.delete(_blob_key(sha256))
        return True

    def location(self, sha256: str) -> str:
        return self._bucket.location(_blob_key(sha256))

    def read_owner(self) -> str | None:
        with contextlib.suppress(FileNotFoundError), self._bucket.open(_OWNER_KEY) as file:
            return file.read(100).decode(errors="replace").strip()
        return None

    def write_owner(self, farm_id: str | None) -> None:
        if farm_id is None:
            self._bucket.delete(_OWNER_KEY)
        else:
            self._bucket.put(_OWNER_KEY, io.BytesIO(f"{farm_id}\n".encode()))


def _log_key(attempt: int) -> str:
    return f"logs/{attempt // 1000}/{attempt}.log"


_END = log_chunks.c.start + func.length(log_chunks.c.content)


class BucketLogs(LogStore):
    """A log is in the table while that has its first chunk. Any later chunk came too late, and is dropped."""

    def __init__(self, home: Path, bucket: Bucket, database: Engine) -> None:
        self._spool = home / "spool"
        self._bucket = bucket
        self._database = database

    def write(self, attempt: int, offset: int, data: bytes) -> None:
        row = insert(log_chunks).values(attempt_id=attempt, start=offset, content=data)
        is_longer = func.length(row.excluded.content) > func.length(log_chunks.c.content)
        change = {"content": row.excluded.content}
        with self._database.begin() as connection:
            connection.execute(
                row.on_conflict_do_update(log_chunks.primary_key, set_=change, where=is_longer)
            )

    def flush(self, grown: Collection[int], begun: Collection[int]) -> None:
        """Each write was committed."""

    def growing_size(self, attempt: int) -> int:
        """0 unless the log is in the table."""
        query = select(func.max(_END)).where(log_chunks.c.attempt_id == attempt)
        with self._database.connect() as connection:
            return connection.scalar(query.having(func.min(log_chunks.c.start) == 0)) or 0

    def size(self, attempt: int) -> int:
        if size := self.growing_size(attempt):
            return size
        found = self._bucket.find(_log_key(attempt))
        return found.size if found else 0

    def open(self, attempt: int) -> io.BufferedReader:
        if self.growing_size(attempt):
            return io.BufferedReader(_GrowingLog(self, attempt), READ_BYTES)
        return self._bucket.open(_log_key(attempt))

    def pieces(self, attempt: int, position: int) -> Iterator[bytes]:
        """A growing log from a position on, even if it moves to the bucket meanwhile."""
        of_attempt = select(log_chunks.c.start, log_chunks.c.content).filter_by(attempt_id=attempt)
        while True:
            query = of_attempt.where(position < _END, log_chunks.c.start < position + READ_BYTES)
            with self._database.connect() as connection:
                chunks = connection.execute(query.order_by(log_chunks.c.start)).all()
            if not chunks or chunks[0].start > position:
                break
            for start, content in chunks:
                if start <= position < start + len(content):
                    yield content[position - start :]
                    position = start + len(content)
        if not self.growing_size(attempt):
            with contextlib.suppress(FileNotFoundError), self._bucket.open(_log_key(attempt)) as file:
                file.seek(position)
                yield from iter(lambda: file.read(READ_BYTES), b"")

    def put(self, attempt: int, file: IO[bytes], *, is_growing: bool) -> None:
        if is_growing:
            super().put(attempt, file, is_growing=True)
        else:
            self._bucket.put(_log_key(attempt), file)
            self._drop_chunks(attempt)

    def archive(self) -> None:
        """Move the logs of the attempts that have ended from the table to the bucket."""
        is_running = exists().where(attempts.c.id == log_chunks.c.attempt_id, attempts.c.outcome == "running")
        with self._database.connect() as connection:
            ended = connection.scalars(select(log_chunks.c.attempt_id).where(~is_running).distinct()).all()
        with ThreadPoolExecutor(_UPLOADS_AT_ONCE) as pool:
            list(pool.map(self._archive, ended))

    def _archive(self, attempt: int) -> None:
        if self.growing_size(attempt):
            with self.open(attempt) as log, tempfile.TemporaryFile(dir=self._spool) as whole:
                shutil.copyfileobj(log, whole)
                self._bucket.put(_log_key(attempt), whole)
        self._drop_chunks(attempt)

    def _drop_chunks(self, attempt: int) -> None:
        with self._database.begin() as connection:
            connection.execute(delete(log_chunks).filter_by(attempt_id=attempt))

    def attempts(self) -> Iterator[int]:
        """Those in the table come first, so that none is missed while it moves."""
        with self._database.connect() as connection:
            growing = set(connection.scalars(select(log_chunks.c.attempt_id).filter_by(start=0)))
        yield from growing
        yield from (attempt for attempt in self._archived("logs") if attempt not in growing)

    def _archived(self, folder: str) -> Iterator[int]:
        for found in self._bucket.objects(folder):
            number = found.key.rpartition("/")[2].removesuffix(".log")
            if number.isdecimal() and found.key == _log_key(int(number)):
                yield int(number)

    def newest(self) -> int:
        """Of those in the bucket. The table can't be ahead of the database that it is in."""
        for folder in sorted(map(int, filter(str.isdecimal, self._bucket.folders("logs"))), reverse=True):
            if newest := max(self._archived(f"logs/{folder}"), default=0):
                return newest
        return 0

    def delete(self, attempt: int) -> None:
        self._drop_chunks(attempt)
        self._bucket.delete(_log_key(attempt))

    def location(self, attempt: int) -> str:
        return self._bucket.location(_log_key(attempt))


class _GrowingLog(PiecewiseStream):
    def __init__(self, logs: BucketLogs, attempt: int) -> None:
        super().__init__()
        self._logs = logs
        self._attempt = attempt

    def size(self) -> int:
        return self._logs.size(self._attempt)

    def pieces_from(self, start: int) -> Iterator[bytes]:
        return self._logs.pieces(self._attempt, start)


def has_files(bucket: Bucket) -> bool:
    return any(each.key != _OWNER_KEY for each in bucket.objects("files")) or any(bucket.objects("logs"))
