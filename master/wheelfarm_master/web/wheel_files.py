"""Serving wheels and their metadata files."""

import asyncio
import logging
from collections.abc import Callable
from email.utils import formatdate

from starlette.responses import FileResponse, PlainTextResponse, Response

from wheelfarm_master.farm import Farm
from wheelfarm_master.index.reading import ServedWheel, find_wheel
from wheelfarm_master.web.background_tasks import with_retries
from wheelfarm_master.web.negotiation import already_has

_log = logging.getLogger(__name__)
_BINARY = "application/octet-stream"


class _WheelResponse(FileResponse):
    chunk_size = 512 * 1024


class Files:
    def __init__(self, farm: Farm, count_download: Callable[[str, str], None]) -> None:
        self._farm = farm
        self._count_download = count_download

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
        path = self._farm.files.local_file(sha256)
        try:
            status = await asyncio.to_thread(path.stat)
        except OSError as error:
            _log.error("Can't read %s from the store: %s. Run `wheelfarm check`.", filename, error.strerror)
            return PlainTextResponse("The farm can't read this file.\n", 500)
        if method == "GET" and request.get("range", "bytes=0-") == "bytes=0-":
            self._count_download(sha256, filename)
        return _WheelResponse(path, headers=headers, media_type=_BINARY, stat_result=status)

    def _find(self, sha256: str, filename: str, with_metadata: bool) -> ServedWheel | None:
        with self._farm.database.connect() as connection:
            return find_wheel(
                connection,
                sha256,
                filename,
                with_metadata=with_metadata,
                keep_deleted=self._farm.settings.keep_deleted,
            )
