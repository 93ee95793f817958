"""The forms in which a page is sent, and the responses for each, which are made once and sent many times."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

from isal import igzip
from starlette.responses import Response

from wheelfarm_master.index.mounts import Mount

# A cache may keep a page but must ask before each use, or a wheel that was just built would be missed.
REVALIDATE = {"cache-control": "max-age=0, must-revalidate"}
PAGE_HEADERS = REVALIDATE | {
    "vary": "Accept, Accept-Encoding",
    "content-security-policy": "default-src 'none'",
    "x-content-type-options": "nosniff",
}


class Variant(NamedTuple):
    mount: Mount
    project: str
    """Empty for the root page."""
    media_type: str
    compressed: bool


@dataclass(frozen=True)
class Rendered:
    etag: str
    whole: Response
    not_modified: Response

    @classmethod
    def of(cls, page: bytes, variant: Variant) -> "Rendered":
        digest = hashlib.sha256(page)
        digest.update(f"{variant.media_type} {variant.compressed}".encode())
        etag = f'"{digest.hexdigest()[:32]}"'
        headers = PAGE_HEADERS | {"etag": etag}
        not_modified = Response(status_code=304, headers=headers)
        if variant.compressed:
            page = igzip.compress(page, compresslevel=1, mtime=0)
            headers = headers | {"content-encoding": "gzip"}
        return cls(etag, Response(page, headers=headers, media_type=variant.media_type), not_modified)
