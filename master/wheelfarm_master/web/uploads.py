"""`/TARGET/upload/`: the upload API that twine, uv and Poetry speak. It always needs a token."""

import asyncio
import logging
import re
import shutil

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from wheelfarm_common.index_pages.listing import is_distribution
from wheelfarm_common.model.errors import FarmError, MachineError
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line, size
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_master.db.tokens import USER, TokenRecord, find_token, record_use
from wheelfarm_master.farm import Farm
from wheelfarm_master.web.authentication import CHALLENGE, hash_in
from wheelfarm_master.web.background_tasks import DATABASE_AWAY, DATABASE_OUTAGES

MAX_UPLOAD_BYTES = 512 * 2**20
UPLOAD_PATH = re.compile(r"/(?:(?!project/|simple/)(?P<target>[^/]+)/)?upload/?")
_MAX_FIELD_BYTES = 4 * 2**20
"""The project's README comes as a field."""

_log = logging.getLogger(__name__)


def _answer(status: int, text: str) -> Response:
    headers = {"cache-control": "no-store"} | {401: CHALLENGE, 405: {"allow": "POST"}}.get(status, {})
    return PlainTextResponse(f"{one_line(text, 2000)}\n", status, headers)


class Uploads:
    """In front of the whole site, since `require_token` would admit a token that may only read."""

    def __init__(self, site: ASGIApp, farm: Farm) -> None:
        self._site = site
        self._farm = farm

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        responder = self._site
        if path := UPLOAD_PATH.fullmatch(scope["path"]):
            try:
                responder = await self._respond(Request(scope, receive), path["target"])
            except DATABASE_OUTAGES:
                responder = DATABASE_AWAY
            except ClientDisconnect:
                return
        await responder(scope, receive, send)

    async def _respond(self, request: Request, target: str | None) -> Response:
        """Nothing of the body is read until the token is known to be good."""
        digest = hash_in(request.headers.get("authorization", "").encode("latin-1"))
        token = await asyncio.to_thread(self._use_token, digest) if digest else None
        if token is None:
            return _answer(401, f"Log in as {USER}, with a token from `wheelfarm token add NAME --upload`.")
        if not token.can_upload:
            return _answer(
                403, "This token may only read. Make one with `wheelfarm token add NAME --upload`."
            )
        settings = self._farm.settings
        if target and target not in settings.targets:
            return _answer(404, f"The farm has no such target. It has {', '.join(settings.targets)}.")
        if request.method != "POST":
            return _answer(405, "Give this address to `twine upload` or `uv publish`.")
        if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
            return _answer(413, f"An upload may have at most {size(MAX_UPLOAD_BYTES)}.")
        try:
            async with request.form(max_files=2, max_fields=2000, max_part_size=_MAX_FIELD_BYTES) as form:
                file = form.get("content")
                if form.get(":action") != "file_upload" or not isinstance(file, UploadFile):
                    return _answer(400, "The form needs :action=file_upload, and the file as `content`.")
                name, sha256 = str(form.get("name", "")), str(form.get("sha256_digest", ""))
                return await asyncio.to_thread(
                    self._take, file, name, sha256, settings.target(target), token.name
                )
        except (MultiPartException, HTTPException, ValueError) as error:
            return _answer(400, f"The form can't be read: {error}")
        except (MachineError, OSError) as error:
            _log.error("Can't store an upload: %s", error)
            return _answer(503, f"The farm can't store the file. {error}")

    def _use_token(self, digest: str) -> TokenRecord | None:
        with self._farm.database.begin() as connection:
            record_use(connection, digest)
            return find_token(connection, digest)

    def _take(self, file: UploadFile, name: str, sha256: str, target: Target, token: str) -> Response:
        # Late, so that a farm which takes no uploads keeps its web process small.
        from wheelfarm_master.operations.uploading import AlreadyPublishedError, take_upload

        filename = file.filename or ""
        if not is_distribution(filename) or not filename.isascii():
            return _answer(400, f"{filename!r} is not the name of a wheel or an sdist.")
        with self._farm.files.scratch("upload") as folder:
            with (folder / filename).open("wb") as copy:
                shutil.copyfileobj(file.file, copy)
            received = hash_file(folder / filename)
            if sha256 and sha256.lower() != received:
                return _answer(400, f"{filename} arrived with another sha256 than the form says. Try again.")
            try:
                return _answer(200, take_upload(self._farm, folder / filename, received, name, target, token))
            except MachineError:
                raise
            except FarmError as error:
                return _answer(409 if isinstance(error, AlreadyPublishedError) else 400, str(error))
