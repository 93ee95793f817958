"""Serving wheels and their metadata files. A body goes out only if it has the hash in its URL."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from email.utils import formatdate
from typing import NamedTuple

from sqlalchemy import Engine
from starlette.responses import FileResponse, PlainTextResponse, Response, StreamingResponse

from wheelfarm_master.index.reading import ServedWheel, find_wheel
from wheelfarm_master.index.stored_wheels import verify_blob
from wheelfarm_master.storage.blobs import Blob, BlobStore
from wheelfarm_master.storage.s3 import StorageAwayError
from wheelfarm_master.web.background_tasks import with_retries
from wheelfarm_master.web.negotiation import already_has

_log = logging.getLogger(__name__)
_BINARY = "application/octet-stream"
_CHUNK_BYTES = 512 * 1024
_READERS = 16
_MOST_CHECKS = 20_000
_ONE_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")

_TRUST_SECONDS = 3600
"""A disk can lose bits without a write, so even an unchanged file is read again after this."""


class _WheelResponse(FileResponse):
    chunk_size = _CHUNK_BYTES


class _DamagedError(Exception):
    """The stored bytes are missing, or are not the wheel's."""


class _Check(NamedTuple):
    """One reading of a whole blob. An installer that gave up on a large one joins it when it retries."""

    blob: Blob | None
    started_at: float
    is_intact: Future[bool]

    def vouches_for(self, blob: Blob | None) -> bool:
        if blob != self.blob:
            return False
        if not self.is_intact.done():
            return True
        has_passed = not self.is_intact.exception() and self.is_intact.result()
        return has_passed and time.monotonic() < self.started_at + _TRUST_SECONDS


def requested_range(header: str, size: int) -> range | None:
    """The bytes that a Range header asks for, which may be none. None stands for the whole file."""
    match = _ONE_RANGE.fullmatch(header.strip())
    if match is None or not any(match.groups()):
        return None
    if not match[1]:
        return range(max(size - int(match[2]), 0), size)
    return range(int(match[1]), min(int(match[2] or size) + 1, size))


class Files:
    def __init__(
        self,
        database: Engine,
        store: BlobStore,
        keep_deleted: bool,
        count_download: Callable[[str, str], None],
    ) -> None:
        self._database = database
        self._store = store
        self._keep_deleted = keep_deleted
        self._count_download = count_download
        # Threads of its own, so that a slow disk or a bucket that hangs never holds up the index pages.
        self._readers = ThreadPoolExecutor(_READERS, "store")
        self._checks: dict[str, _Check] = {}

    async def respond(self, method: str, request: dict[str, str], sha256: str, name: str) -> Response:
        filename = name.removesuffix(".metadata")
        wants_metadata = filename != name
        wheel = await with_retries(lambda: asyncio.to_thread(self._find, sha256, filename, wants_metadata))
        if wheel is None:
            return PlainTextResponse("The farm offers no such file.\n", 404)
        headers = {
            "etag": f'"{wheel.metadata_sha256 if wants_metadata else sha256}"',
            "last-modified": formatdate(wheel.published_at.timestamp(), usegmt=True),
            "cache-control": "public, max-age=31536000, immutable",
            "x-content-type-options": "nosniff",
        }
        if already_has(request.get("if-none-match", ""), headers["etag"]):
            return Response(status_code=304, headers=headers)
        if wants_metadata:
            return Response(wheel.metadata_file, headers=headers, media_type=_BINARY)
        try:
            await self._require_intact(sha256, wheel)
            response = self._body(method, request, sha256, wheel.size, headers)
        except StorageAwayError as error:
            _log.warning("%s", error.cause)
            uncached = {"cache-control": "no-store", "retry-after": "2"}
            return PlainTextResponse("The farm's storage is away. Try again shortly.\n", 503, uncached)
        except (_DamagedError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is missing or damaged"
            _log.error("Can't read %s from the store: %s. Run `wheelfarm check --repair`.", filename, cause)
            return PlainTextResponse("The farm can't read this file.\n", 500, {"cache-control": "no-store"})
        if method == "GET" and request.get("range", "bytes=0-") == "bytes=0-":
            self._count_download(sha256, filename)
        return response

    def _find(self, sha256: str, filename: str, with_metadata: bool) -> ServedWheel | None:
        with self._database.connect() as connection:
            return find_wheel(
                connection, sha256, filename, with_metadata=with_metadata, keep_deleted=self._keep_deleted
            )

    async def _require_intact(self, sha256: str, wheel: ServedWheel) -> None:
        blob = await asyncio.wrap_future(self._readers.submit(self._store.find, sha256))
        check = self._checks.pop(sha256, None)
        # Another process has found it damaged since this one last read it.
        is_disputed = wheel.damaged and check is not None and check.is_intact.done()
        if check is None or is_disputed or not check.vouches_for(blob):
            reading = self._readers.submit(verify_blob, self._database, self._store, sha256)
            check = _Check(blob, time.monotonic(), reading)
        self._checks[sha256] = check
        if len(self._checks) > _MOST_CHECKS:
            del self._checks[next(iter(self._checks))]
        if not await asyncio.shield(asyncio.wrap_future(check.is_intact)):
            raise _DamagedError

    def _body(
        self, method: str, request: dict[str, str], sha256: str, size: int, headers: dict[str, str]
    ) -> Response:
        if path := self._store.local_file(sha256):
            return _WheelResponse(path, headers=headers, media_type=_BINARY, stat_result=path.stat())
        is_current = request.get("if-range", headers["etag"]) in (headers["etag"], headers["last-modified"])
        part = requested_range(request.get("range", ""), size) if is_current else None
        if part is not None and not part:
            return Response(status_code=416, headers={"content-range": f"bytes */{size}"})
        wanted = part or range(size)
        headers = headers | {"accept-ranges": "bytes", "content-length": str(len(wanted))}
        if part:
            headers["content-range"] = f"bytes {part[0]}-{part[-1]}/{size}"
        chunks = self._chunks(sha256, wanted) if method == "GET" else ()
        return StreamingResponse(chunks, 206 if part else 200, headers, _BINARY)

    def _chunks(self, sha256: str, wanted: range) -> Iterator[bytes]:
        with self._store.open(sha256) as file:
            file.seek(wanted.start)
            for start in wanted[::_CHUNK_BYTES]:
                yield file.read(min(wanted.stop - start, _CHUNK_BYTES))
