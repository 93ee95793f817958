"""Reading the entries of a JSON or HTML page as it arrives, without holding the page in memory."""

import json
import re
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser
from typing import Any

from wheelfarm_master.upstream.client import BadAnswerError, OversizedError

MAX_VALUE_CHARACTERS = 2 * 2**20
_MAX_MEMBERS = 1000
_SPACE = re.compile(r"[ \t\r\n]*")
_DECODER = json.JSONDecoder()


class _Reader:
    def __init__(self, chunks: Iterable[str]) -> None:
        self._chunks = iter(chunks)
        self._text = ""
        self._position = 0
        self._run_tried = False

    def _read_more(self) -> bool:
        """Double what is unread, so that a long value is not parsed once for every small chunk."""
        parts = [self._text[self._position :]]
        wanted = len(parts[0])
        if wanted > MAX_VALUE_CHARACTERS:
            raise OversizedError(f"one value has more than {MAX_VALUE_CHARACTERS >> 20} MiB")
        for chunk in self._chunks:
            parts.append(chunk)
            if (wanted := wanted - len(chunk)) < 0:
                break
        self._text, self._position, self._run_tried = "".join(parts), 0, False
        return len(parts) > 1

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            self._position = _SPACE.match(self._text, self._position).end()  # type: ignore[union-attr]
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def take(self, expected: str) -> str:
        found = self.peek()
        if not found or found not in expected:
            raise BadAnswerError("the answer is not a whole JSON page")
        self._position += 1
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except (ValueError, RecursionError):
                if not self._read_more():
                    raise BadAnswerError("the answer is not a whole JSON page") from None
                continue
            # A number near the end of a chunk may go on in the next.
            if len(self._text) - end > 2 or not isinstance(value, int | float):
                self._position = end
                return value
            end -= self._position
            if not self._read_more():
                self._position = end
                return value

    def values(self) -> list[Any]:
        """The next items of a list. Decoding all whole objects of a chunk at once is five times as fast."""
        if not self._run_tried:
            self._run_tried = True
            # A comma alone may follow an object inside an item, such as a file's hashes.
            end = max(self._text.rfind(gap, self._position) for gap in ("},{", "}, {")) + 1
            try:
                run: list[Any] = _DECODER.decode(f"[{self._text[self._position : end]}]")
            except (ValueError, RecursionError):
                run = []
            if run:
                self._position = end
                return run
        return [self.value()]


def stream_list(chunks: Iterable[str], key: str, others: dict[str, Any]) -> Iterator[Any]:
    """Yield the items of the list under `key`. The members that `others` names are stored in it."""
    reader = _Reader(chunks)
    found = False
    reader.take("{")
    for _ in range(_MAX_MEMBERS):
        name = reader.value()
        reader.take(":")
        if name == key:
            found = True
            yield from _items(reader)
        else:
            value = reader.value()
            if isinstance(name, str) and name in others:
                others[name] = value
        if reader.take(",}") == "}":
            break
    if reader.peek() or not found:
        raise BadAnswerError(f"the answer is not a JSON page with a list of {key}")


def _items(reader: _Reader) -> Iterator[Any]:
    reader.take("[")
    if reader.peek() == "]":
        reader.take("]")
        return
    while True:
        yield from reader.values()
        if reader.take(",]") == "]":
            return


MAX_TAG_CHARACTERS = 2**18
_META_NAMES = ("pypi:repository-version", "pypi:project-status", "pypi:project-status-reason")


class LinkReader(HTMLParser):
    def __init__(self, max_tags: int) -> None:
        super().__init__()
        self.meta: dict[str, str] = {}
        self.base = ""
        self.is_whole = True
        """False when the document opens and never closes, so that its end may be missing."""
        self._max_tags = max_tags
        self._tags = 0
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
        attributes = {name: value or "" for name, value in attrs}
        if tag == "a" and "href" in attributes:
            self._links.append(attributes)
        elif tag == "meta" and attributes.get("name") in _META_NAMES:
            self.meta[attributes["name"]] = attributes.get("content", "")
        elif tag == "base":
            self.base = self.base or attributes.get("href", "")
        elif tag in ("html", "body"):
            self.is_whole = False

    def handle_endtag(self, tag: str) -> None:
        if tag in ("html", "body"):
            self.is_whole = True
