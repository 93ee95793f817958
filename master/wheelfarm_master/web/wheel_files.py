"""Serving wheels and their metadata files. A body goes out only if it has the hash in its URL."""

import asyncio
import functools
import hashlib
import logging
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

from starlette.responses import FileResponse, PlainTextResponse, Response, StreamingResponse

from wheelfarm_master.farm import Farm
from wheelfarm_master.index.reading import ServedWheel, find_wheel
from wheelfarm_master.index.stored_wheels import verify_blob
from wheelfarm_master.storage.blobs import Blob
from wheelfarm_master.storage.s3 import StorageAwayError
from wheelfarm_master.web.background_tasks import with_retries
from wheelfarm_master.web.negotiation import already_has

_log = logging.getLogger(__name__)
_BINARY = "application/octet-stream"
_CHUNK_BYTES = 512 * 1024
_READERS = 16
_ONE_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")

_TRUST_SECONDS = 3600
"""A disk can lose bits without a write, so even an unchanged file is read again after this."""

LARGE_BYTES = 32 * 2**20
"""Reading more than this before the first byte could outlast an installer's patience."""


class _WheelResponse(FileResponse):
    chunk_size = _CHUNK_BYTES


class _DamagedError(Exception):
    """The stored bytes are missing, or are not the wheel's."""


def requested_range(header: str, size: int) -> range | None:
    """The bytes that a Range header asks for, which may be none. None stands for the whole file."""
    match = _ONE_RANGE.fullmatch(header.strip())
    if match is None or not any(match.groups()):
        return None
    if not match[1]:
        return range(max(size - int(match[2]), 0), size)
    return range(int(match[1]), min(int(match[2] or size) + 1, size))


class Files:
    def __init__(self, farm: Farm, count_download: Callable[[str, str], None]) -> None:
        self._farm = farm
        self._count_download = count_download
        # Threads of its own, so that a slow disk or a bucket that hangs never holds up the index pages.
        self._readers = ThreadPoolExecutor(_READERS, "store")
        self._require_intact = functools.lru_cache(maxsize=20_000)(self._read_in_full)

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
            response = await asyncio.get_running_loop().run_in_executor(
                self._readers, self._body, method, request, sha256, wheel, headers
            )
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
        with self._farm.database.connect() as connection:
            return find_wheel(
                connection,
                sha256,
                filename,
                with_metadata=with_metadata,
                keep_deleted=self._farm.settings.keep_deleted,
            )

    def _body(
        self, method: str, request: dict[str, str], sha256: str, wheel: ServedWheel, headers: dict[str, str]
    ) -> Response:
        files = self._farm.files
        blob = files.find(sha256)
        if blob is None or blob.size != wheel.size or wheel.damaged:
            self._read_in_full(sha256)
        elif blob.size > LARGE_BYTES and blob.added_at == wheel.checked_mtime:
            return self._stream(method, request, blob, headers)
        else:
            self._require_intact(sha256, blob.version, time.monotonic() // _TRUST_SECONDS)
        if path := files.local_file(sha256):
            return _WheelResponse(path, headers=headers, media_type=_BINARY, stat_result=path.stat())
        return self._stream(method, request, Blob(sha256, wheel.size, 0), headers)

    def _read_in_full(self, sha256: str, *_cache_key: object) -> None:
        if not verify_blob(self._farm.database, self._farm.files, sha256):
            raise _DamagedError

    def _stream(self, method: str, request: dict[str, str], blob: Blob, headers: dict[str, str]) -> Response:
        is_current = request.get("if-range", headers["etag"]) in (headers["etag"], headers["last-modified"])
        part = requested_range(request.get("range", ""), blob.size) if is_current else None
        if part is not None and not part:
            return Response(status_code=416, headers={"content-range": f"bytes */{blob.size}"})
        wanted = part or range(blob.size)
        headers = headers | {"accept-ranges": "bytes", "content-length": str(len(wanted))}
        if part:
            headers["content-range"] = f"bytes {part[0]}-{part[-1]}/{blob.size}"
        chunks = self._chunks(blob, wanted) if method == "GET" else ()
        return StreamingResponse(chunks, 206 if part else 200, headers, _BINARY)

    def _chunks(self, blob: Blob, wanted: range) -> Iterator[bytes]:
        """A whole file is hashed on its way out. If it is wrong, the connection breaks before its end."""
        digest, left = hashlib.sha256(), len(wanted)
        with self._farm.files.open(blob.sha256) as file:
            file.seek(wanted.start)
            while left:
                chunk = file.read(min(left, _CHUNK_BYTES))
                digest.update(chunk)
                left -= len(chunk)
                is_wrong = not left and len(wanted) == blob.size and digest.hexdigest() != blob.sha256
                if is_wrong or not chunk:
                    verify_blob(self._farm.database, self._farm.files, blob.sha256)
                    raise _DamagedError(f"{self._farm.files.location(blob.sha256)} is damaged")
                yield chunk
