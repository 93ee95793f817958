"""Reading an index's JSON and HTML within limits."""

import json
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser
from typing import Any


class BadAnswerError(ValueError):
    """An answer that is cut short, garbled or a passing refusal. Another try may do better."""


class OversizedError(Exception):
    """A page beyond one of the farm's limits. Another try would end the same way."""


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
