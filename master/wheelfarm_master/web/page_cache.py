"""Rendered pages, each kept for as long as its project's revision stays the same."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from wheelfarm_master.web.variants import Rendered, Variant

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
