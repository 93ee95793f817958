"""Fetching upstream's pages: a project's own, the list of all projects, and the feed of recent releases."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field, replace
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote, unquote, urljoin

import ijson  # type: ignore[import-untyped]

from wheelfarm_common.index_pages.listing import Listing, project_name, read_version
from wheelfarm_common.index_pages.project_page import Page, parse_html_page, parse_json_page, read_count
from wheelfarm_common.index_pages.readers import BadAnswerError, LinkReader, OversizedError, read_json
from wheelfarm_common.model.frozen import frozen
from wheelfarm_master.upstream.client import Answer, Client, shared_client
from wheelfarm_master.upstream.errors import UpstreamError

MAX_PAGE_BYTES = 64 * 2**20
MAX_PROJECTS = 10_000_000
MAX_ITEM_CHARACTERS = 2 * 2**20
PAGE_TIMEOUT = 60
# No cache holds a page for this long. A serial that stays lower means that upstream counts anew.
_LONGEST_STALENESS = timedelta(hours=24)


@frozen
class Known:
    """What the catalogue held just before a fetch."""

    name: str
    asked_at: datetime
    """By the database's clock, which orders the fetches of all processes."""
    polled_at: datetime | None = None
    listed_by: str | None = None
    """The upstream that last listed it, unless it has been deleted since."""
    serial: int | None = None
    validators: dict[str, str] = field(default_factory=dict)
    is_private: bool = False
    """Private for certain, so that upstream is not asked and never learns the name."""


@frozen
class Fetched:
    known: Known
    page: Page | None = None
    """None when the project is unchanged or missing."""
    is_missing: bool = False
    serial: int | None = None
    validators: dict[str, str] = field(default_factory=dict)
    is_news: bool = False
    """Upstream has just announced a change, so the newest release is fresh even to a first look."""

    def is_behind(self, serial: int | None) -> bool:
        return self.serial is not None and serial is not None and self.serial < serial

    @property
    def is_emptied(self) -> bool:
        return self.page is not None and self.page.declares_no_files and self.serial != self.known.serial

    @property
    def is_stale(self) -> bool:
        """Older than what is recorded. Believing it would undo yanks and delete new releases."""
        known = self.known
        recent = known.polled_at is not None and known.asked_at - known.polled_at < _LONGEST_STALENESS
        return recent and self.is_behind(known.serial)


def _page_url(client: Client, name: str) -> str:
    return f"{client.url}{quote(name, safe='')}/"


def _last_segment(url: str) -> str | None:
    """The project whose page is at this address, if it can be one."""
    path = re.split("[?#]", url)[0].removesuffix("index.html").rstrip("/")
    return project_name(unquote(path.rpartition("/")[2]))


def fetch_page(client: Client, known: Known, timeout: float, announced: int | None = None) -> Fetched:
    """Ask for the page. If a cache answers with less than a serial already seen, ask once past it."""

    def read(answer: Answer) -> Fetched:
        if answer.is_missing:
            if answer.is_redirected and _last_segment(answer.url) != known.name:
                raise BadAnswerError("it redirects to a missing page that is not the project's")
            return Fetched(known, is_missing=True)
        serial = read_count(answer.response.headers.get("X-PyPI-Last-Serial"))
        if answer.is_unchanged:
            if not known.validators:
                raise UpstreamError(url, "HTTP 304 for a page that the farm has not seen")
            return Fetched(known, serial=serial or known.serial, validators=known.validators)
        parse = parse_json_page if answer.is_json else parse_html_page
        page = parse(known.name, answer.url, answer.chunks())
        return Fetched(known, page, serial=page.serial or serial, validators=answer.validators)

    url = _page_url(client, known.name)
    fetched = client.get(url, read, max_bytes=MAX_PAGE_BYTES, timeout=timeout, headers=known.validators)
    if fetched.is_behind(announced) or fetched.is_stale:
        uncached = {"Cache-Control": "no-cache", "Pragma": "no-cache"}
        with contextlib.suppress(UpstreamError):
            fetched = client.get(url, read, max_bytes=MAX_PAGE_BYTES, timeout=timeout, headers=uncached)
    # Where only the root page has serials, the page is taken to be as new as the root says.
    return fetched if fetched.serial is not None else replace(fetched, serial=announced)


def confirm_deletion(client: Client, known: Known, others: Sequence[str], timeout: float) -> None:
    """A broken proxy or a wrong URL says 404 to everything, so some other page must still be there."""
    if not any(
        client.has(url, timeout) for url in (*(_page_url(client, each) for each in others), client.url)
    ):
        raise UpstreamError(_page_url(client, known.name), "HTTP 404, as for every other page")


def fetch_listing(upstream: str, name: str, timeout: float = PAGE_TIMEOUT) -> Listing | None:
    """A project's listing, or None if upstream has none, without the database. The name is normalised."""
    page = fetch_page(shared_client(upstream), Known(name, datetime.now(UTC)), timeout).page
    return page.listing if page else None


MAX_FEED_BYTES = 2**20
_FEED_TIMEOUT = 10
_MAX_HINTS = 1000
_TITLE = re.compile(r"<item>\s{0,200}<title>([^<\s]{1,200}) ([^<\s]{1,200})</title>")


def read_feed(client: Client) -> list[tuple[str, str]]:
    """Recent releases, as normalised names and versions. Empty if upstream has no feed, or it fails."""

    def read(answer: Answer) -> list[tuple[str, str]]:
        titles = [] if answer.is_missing else _TITLE.findall("".join(answer.chunks()))[:_MAX_HINTS]
        parsed = ((project_name(name), read_version(version)) for name, version in titles)
        return [(name, str(version)) for name, version in parsed if name and version]

    with contextlib.suppress(UpstreamError):
        url, headers = urljoin(client.url, "../rss/updates.xml"), {"Accept": "*/*"}
        return client.get(
            url, read, max_bytes=MAX_FEED_BYTES, timeout=_FEED_TIMEOUT, headers=headers, tries=1
        )
    return []


def stream_list(chunks: Iterable[str], key: str) -> Iterator[Any]:
    """Yield the items of the list under `key` as they arrive, so that it is never held in memory."""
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


def json_entries(answer: Answer) -> Iterator[str]:
    """Rows for COPY. A valid name holds nothing that would need escaping."""
    for entry in stream_list(answer.chunks(), "projects"):
        if isinstance(entry, dict) and (name := project_name(entry.get("name"))):
            serial = read_count(entry.get("_last-serial"))
            yield f"{name}\t{'' if serial is None else serial}\n"


def html_entries(answer: Answer) -> Iterator[str]:
    for link in LinkReader(max_tags=4 * MAX_PROJECTS).links(answer.chunks()):
        if name := _last_segment(link["href"]):
            yield f"{name}\t\n"
