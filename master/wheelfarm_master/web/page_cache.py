"""Rendered index pages in each of their forms, kept for as long as the project's revision stays the same."""

import asyncio
import hashlib
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from isal import igzip
from starlette.responses import Response

from wheelfarm_common.model.frozen import frozen
from wheelfarm_master.index.export import Mount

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


@frozen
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


_CAPACITY_BYTES = 64 * 2**20
_OVERHEAD_BYTES = 3072
_CONCURRENT_RENDERS = 4


class Entry(NamedTuple):
    revision: str
    page: Rendered | None
    """None when the farm has no page of its own for the project."""

    @property
    def weight(self) -> int:
        return _OVERHEAD_BYTES + (len(self.page.whole.body) if self.page else 0)


class PageCache:
    """Used from the event loop alone. When it is full, the least recently used page goes."""

    def __init__(self, capacity: int = _CAPACITY_BYTES) -> None:
        self._room = capacity
        self._entries: OrderedDict[Variant, Entry] = OrderedDict()
        self._rendering: dict[tuple[Variant, str], asyncio.Task[Rendered | None]] = {}
        self._renders = asyncio.Semaphore(_CONCURRENT_RENDERS)

    def latest(self, variant: Variant) -> Entry | None:
        return self._entries.get(variant)

    async def get(
        self, variant: Variant, revision: str, render: Callable[[], bytes | None]
    ) -> Rendered | None:
        """The page at this revision or a later one. However many ask at once, one thread renders it."""
        entry = self._entries.get(variant)
        if entry and entry.revision == revision:
            self._entries.move_to_end(variant)
            return entry.page
        if (variant, revision) not in self._rendering:
            self._rendering[variant, revision] = asyncio.create_task(self._fill(variant, revision, render))
        return await self._rendering[variant, revision]

    async def _fill(
        self, variant: Variant, revision: str, render: Callable[[], bytes | None]
    ) -> Rendered | None:
        def finished() -> Rendered | None:
            page = render()
            return None if page is None else Rendered.of(page, variant)

        try:
            async with self._renders:
                entry = Entry(revision, await asyncio.to_thread(finished))
        finally:
            del self._rendering[variant, revision]
        if replaced := self._entries.pop(variant, None):
            self._room += replaced.weight
        self._entries[variant] = entry
        self._room -= entry.weight
        while self._room < 0 and len(self._entries) > 1:
            self._room += self._entries.popitem(last=False)[1].weight
        return entry.page
