"""Reading upstream's JSON and HTML within limits. The list of all projects is never held in memory."""

import json
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser
from typing import Any

import ijson  # type: ignore[import-untyped]

from wheelfarm_master.upstream.client import BadAnswerError, OversizedError

MAX_ITEM_CHARACTERS = 2 * 2**20


def read_json(chunks: Iterable[str], max_values: int) -> Any:
    """A whole document. Its values are counted first, since each takes far more memory than its text."""
    parts, values = [], 0
    for chunk in chunks:
        if (values := values + sum(map(chunk.count, ",[{"))) > max_values:
            raise OversizedError(f"it has more than {max_values:,} values")
        parts.append(chunk)
    try:
        return json.loads("".join(parts))
    except (ValueError, RecursionError):
        raise BadAnswerError("the answer is not a whole JSON page") from None


def stream_list(chunks: Iterable[str], key: str) -> Iterator[Any]:
    """Yield the items of the list under `key` as they arrive."""
    items = ijson.sendable_list()
    parser = ijson.items_coro(items, f"{key}.item")
    since_item, has_items = "", False
    try:
        for chunk in filter(None, chunks):
            parser.send(chunk.encode())
            since_item, has_items = ("", True) if items else (since_item + chunk, has_items)
            if len(since_item) > MAX_ITEM_CHARACTERS:
                raise OversizedError(f"one value has more than {MAX_ITEM_CHARACTERS >> 20} MiB")
            yield from items
            items.clear()
        parser.close()
    except ijson.JSONError:
        raise BadAnswerError("the answer is not a whole JSON page") from None
    if not has_items:
        document = read_json([since_item], MAX_ITEM_CHARACTERS)
        if not isinstance(document, dict) or document.get(key) != []:
            raise BadAnswerError(f"the answer is not a JSON page with a list of {key}")


MAX_TAG_CHARACTERS = 2**18
_META_NAMES = ("pypi:repository-version", "pypi:project-status", "pypi:project-status-reason")


class LinkReader(HTMLParser):
    """lxml is faster, but its HTML parser keeps all that it has been fed."""

    def __init__(self, max_tags: int) -> None:
        super().__init__()
        self.meta: dict[str, str] = {}
        self.base = ""
        self.headings = ""
        """The start of the text of its title and its h1."""
        self.is_whole = True
        """False when the document opens and never closes, so that its end may be missing."""
        self._max_tags = max_tags
        self._tags = 0
        self._in_heading = False
        self._links: list[dict[str, str]] = []

    def links(self, chunks: Iterable[str]) -> Iterator[dict[str, str]]:
        """The attributes of each link."""
        openings = 0
        for chunk in chunks:
            if (openings := openings + chunk.count("<")) > self._max_tags:
                raise OversizedError(f"it has more than {self._max_tags:,} tags")
            try:
                self.feed(chunk)
            except (AssertionError, ValueError):
                raise BadAnswerError("the answer is not HTML") from None
            if len(self.rawdata) > MAX_TAG_CHARACTERS:
                raise OversizedError(f"one tag has more than {MAX_TAG_CHARACTERS >> 10} KiB")
            yield from self._links
            self._links.clear()
        if not self._tags or self.rawdata.startswith("<"):
            raise BadAnswerError("the answer is not a whole HTML page")

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._tags += 1
        self._in_heading = tag in ("title", "h1")
        attributes = {name: value or "" for name, value in attrs}
        if tag == "a" and "href" in attributes:
            self._links.append(attributes)
        elif tag == "meta" and attributes.get("name") in _META_NAMES:
            self.meta[attributes["name"]] = attributes.get("content", "")
        elif tag == "base":
            self.base = self.base or attributes.get("href", "")
        elif tag in ("html", "body"):
            self.is_whole = False

    def handle_data(self, data: str) -> None:
        if self._in_heading:
            self.headings = (self.headings + data)[:1000]

    def handle_endtag(self, tag: str) -> None:
        if self._in_heading:
            self.handle_data(" ")
        self._in_heading = False
        if tag in ("html", "body"):
            self.is_whole = True
