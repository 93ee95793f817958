"""Reading the links of an HTML page as it arrives."""

from collections.abc import Iterable, Iterator
from html.parser import HTMLParser

from wheelfarm_master.upstream.errors import BadAnswerError, OversizedError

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
