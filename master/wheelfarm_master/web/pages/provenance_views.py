"""A wheel's signed provenance, and the key that verifies it."""

from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response

from wheelfarm_master.index.provenance import bundle_of, offered_wheel_id, public_key
from wheelfarm_master.storage.blobs import SHA256
from wheelfarm_master.web.pages.request_context import RequestContext


def _not_signed_yet() -> HTTPException:
    return HTTPException(503, "The farm's master has not signed this yet.", {"retry-after": "2"})


def bundle(context: RequestContext) -> Response:
    farm, path = context.farm, context.request.path_params
    wheel_id = None
    if SHA256.fullmatch(path["sha256"]) and path["filename"].isprintable():
        with farm.database.connect() as connection:
            wheel_id = offered_wheel_id(
                connection, path["sha256"], path["filename"], farm.settings.keep_deleted
            )
    if wheel_id is None:
        raise HTTPException(404, "The farm offers no such wheel.")
    try:
        content = bundle_of(farm.database, farm.settings.home, wheel_id)
    except OSError:
        raise _not_signed_yet() from None
    if content is None:
        raise HTTPException(404, "The farm did not build this wheel, so it has no provenance.")
    return Response(content, media_type="application/json")


def key(context: RequestContext) -> Response:
    try:
        return PlainTextResponse(public_key(context.farm.database, context.farm.settings.home))
    except OSError:
        raise _not_signed_yet() from None
