"""Reading a request's preferences: which media type, whether compressed, and what it already holds."""

import functools

from wheelfarm_master.index.render import Form

_JSON = "application/vnd.pypi.simple.v1+json"
_HTML = "application/vnd.pypi.simple.v1+html"

MEDIA_TYPES = {"text/html": Form.HTML, _HTML: Form.HTML, _JSON: Form.JSON}
"""What the index offers. A client that accepts anything gets the first, which every client can read."""

_LATEST = {media_type.replace("v1", "latest"): media_type for media_type in (_HTML, _JSON)}
_LONGEST_HEADER = 2000


def _weights(header: str) -> dict[str, float]:
    weights = {}
    for item in header[:_LONGEST_HEADER].lower().split(","):
        name, *parameters = (part.strip() for part in item.split(";"))
        quality = next((parameter[2:] for parameter in parameters if parameter.startswith("q=")), "1")
        try:
            weights[_LATEST.get(name, name)] = min(1.0, max(0.0, float(quality)))
        except ValueError:
            continue
    return weights


@functools.lru_cache(maxsize=64)
def choose_media_type(accept: str) -> str | None:
    """The best offer for an Accept header, or None when it admits none."""
    weights = _weights(accept.strip() or "*/*")

    def preference(offer: tuple[int, str]) -> tuple[float, bool, int]:
        position, media_type = offer
        if media_type in weights:
            # Among types that it names equally, a client is best served by the richest.
            return weights[media_type], True, position
        return weights.get(media_type.partition("/")[0] + "/*", weights.get("*/*", 0)), False, -position

    best = max(enumerate(MEDIA_TYPES), key=preference)
    return best[1] if preference(best)[0] > 0 else None


@functools.lru_cache(maxsize=64)
def accepts_gzip(accept_encoding: str) -> bool:
    weights = _weights(accept_encoding)
    return weights.get("gzip", weights.get("*", 0)) > 0


def already_has(if_none_match: str, etag: str) -> bool:
    """Whether an If-None-Match header names this ETag. A proxy may have made it weak."""
    return any(held.strip().removeprefix("W/") in (etag, "*") for held in if_none_match.split(","))
