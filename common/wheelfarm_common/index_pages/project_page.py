"""A project's simple page, in JSON or HTML, as a Listing. A bad entry is left out and spoils no other."""

import hashlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, unquote, urljoin

from packaging.utils import canonicalize_name

from wheelfarm_common.index_pages.listing import (
    STATUSES,
    ListedFile,
    Listing,
    is_distribution,
    parse_filename,
)
from wheelfarm_common.index_pages.readers import BadAnswerError, LinkReader, OversizedError, read_json
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import LARGEST_INTEGER
from wheelfarm_common.model.text import one_line

MAX_FILES = 50_000
_VALUES_PER_FILE = 24
_NOT_A_PROJECT_PAGE = "the answer is not the project's page, and may be a login or error page"
_MAX_URL_LENGTH = 4096
_DIGESTS = {
    name: re.compile(f"[0-9a-fA-F]{{{hashlib.new(name, usedforsecurity=False).digest_size * 2}}}")
    for name in ("md5", "sha1", "sha224", "sha256", "sha384", "sha512")
}
_WEB_URL = re.compile(r"(https?://)(?:[^/?#]*@)?([\w.:\[\]-]+(?:[/?][^#]*)?)(?:#.*)?", re.ASCII | re.I)
_PLAIN_URL = re.compile(r"[\w!#$%&()*+,./:;=?@\[\]~-]*", re.ASCII)
_API_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{6})?Z", re.ASCII)
_PLAIN_SPECIFIER = re.compile(r"[!-~]{1,200}")


@frozen
class Page:
    listing: Listing
    serial: int | None = None
    is_whole: bool = True
    declares_no_files: bool = False
    """It names the project, has a serial of its own and lists nothing. No error page looks like that."""


def read_count(value: object) -> int | None:
    """A size or a serial, from JSON or from a header."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,18}", value):
        return int(value)
    return value if type(value) is int and 0 <= value <= LARGEST_INTEGER else None


def parse_json_page(name: str, url: str, chunks: Iterable[str]) -> Page:
    members = _table(read_json(chunks, _VALUES_PER_FILE * MAX_FILES))
    entries = members.get("files")
    if not isinstance(entries, list):
        raise BadAnswerError("the answer is not a JSON page with a list of files")
    files = _files(name, url, entries)
    meta, status = _table(members.get("meta")), _table(members.get("project-status"))
    _check_api_version(meta.get("api-version"))
    is_named = isinstance(members.get("name"), str)
    if is_named and canonicalize_name(members["name"]) != name:
        raise BadAnswerError("the answer is another project's page")
    # Early adopters of project status put it under `meta`.
    state = status.get("status") or status.get("state") or meta.get("project-status")
    reason = status.get("reason") or meta.get("project-status-reason")
    serial = read_count(meta.get("_last-serial"))
    if not (_has_own_file(name, files) or state == "quarantined" or (is_named and (files or not entries))):
        raise BadAnswerError(_NOT_A_PROJECT_PAGE)
    declares_no_files = not entries and serial is not None and is_named
    return Page(_listing(name, files, state, reason), serial, declares_no_files=declares_no_files)


def parse_html_page(name: str, url: str, chunks: Iterable[str]) -> Page:
    reader = LinkReader(max_tags=6 * MAX_FILES)
    files = _files(name, url, (_entry(link, reader.base) for link in reader.links(chunks)))
    _check_api_version(reader.meta.get("pypi:repository-version"))
    status, reason = reader.meta.get("pypi:project-status"), reader.meta.get("pypi:project-status-reason")
    if not (_has_own_file(name, files) or reader.meta or _is_index_heading(reader.headings, name)):
        raise BadAnswerError(_NOT_A_PROJECT_PAGE)
    return Page(_listing(name, files, status, reason), is_whole=reader.is_whole)


def _is_index_heading(text: str, project: str) -> bool:
    """Whether an HTML page's heading is what indexes and folder listings write above a project's files.

    It tells a project without files from a login page, which also lists none.
    """
    subjects = re.findall(r"(?:links for|index of|directory listing for)\s+(\S+)", text, re.IGNORECASE)
    return any(canonicalize_name(each.strip("/").rpartition("/")[2]) == project for each in subjects)


def _has_own_file(name: str, files: Iterable[ListedFile]) -> bool:
    """A login page may link to a download too, such as a VPN client."""
    return any(file.version or canonicalize_name(file.filename).startswith(f"{name}-") for file in files)


def _check_api_version(version: object) -> None:
    if version and str(version).partition(".")[0] != "1":
        raise BadAnswerError(f"it speaks version {str(version)[:20]} of the simple API, not version 1")


def _listing(name: str, files: tuple[ListedFile, ...], status: Any, reason: object) -> Listing:
    return Listing(
        name,
        () if status == "quarantined" else files,
        status if status in STATUSES else "active",
        _text(reason),
    )


def _entry(link: dict[str, str], base: str) -> dict[str, Any]:
    """An HTML link, in the shape of a JSON page's entry."""
    address, _, fragment = link["href"].strip().partition("#")
    metadata = link.get("data-core-metadata", link.get("data-dist-info-metadata", "false"))
    return {
        "filename": unquote(address.partition("?")[0].rpartition("/")[2]),
        "url": _join(base, address),
        "hashes": dict(pair.partition("=")[::2] for pair in fragment.split("&")),
        "size": link.get("data-size"),
        "upload-time": link.get("data-upload-time"),
        "requires-python": link.get("data-requires-python"),
        "yanked": link.get("data-yanked") or "data-yanked" in link,
        "core-metadata": metadata != "false" and dict([metadata.partition("=")[::2]]),
        "provenance": link.get("data-provenance"),
    }


def _files(name: str, page_url: str, entries: Iterable[Any]) -> tuple[ListedFile, ...]:
    files: dict[str, ListedFile] = {}
    folders: dict[str, str] = {}
    for count, entry in enumerate(entries, 1):
        if count > MAX_FILES:
            raise OversizedError(f"it lists more than {MAX_FILES:,} files")
        filename = _table(entry).get("filename")
        if not isinstance(filename, str) or not is_distribution(filename) or filename in files:
            continue
        if url := _url(entry.get("url"), page_url, folders):
            metadata = entry.get("core-metadata", entry.get("dist-info-metadata"))
            yanked = entry.get("yanked")
            files[filename] = ListedFile(
                filename,
                url,
                _hashes(entry.get("hashes")),
                read_count(entry.get("size")),
                _time(entry.get("upload-time")),
                _text(entry.get("requires-python")),
                (_text(yanked) or "") if yanked else None,
                _hashes(metadata) if metadata or metadata == {} else None,
                _url(entry.get("provenance"), page_url, folders),
                *parse_filename(filename, name),
            )
    return tuple(files.values())


def _join(base: str, address: str) -> str:
    try:
        return urljoin(base, address)
    except ValueError:
        return ""


def _url(value: object, page_url: str, folders: dict[str, str]) -> str | None:
    """An absolute web address, without credentials or fragment. `folders` remembers resolved prefixes."""
    if not isinstance(value, str) or not 0 < len(value) <= _MAX_URL_LENGTH:
        return None
    if not _PLAIN_URL.fullmatch(value):
        value = quote(value, safe="!#$%&()*+,/:;=?@[]", errors="replace")
    if not value.startswith(("https://", "http://")):
        folder, slash, rest = value.rpartition("/")
        if slash and "?" not in folder and "#" not in folder:
            if folder not in folders:
                folders.clear()
                folders[folder] = _join(page_url, folder + slash)
            value = folders[folder] + rest
        else:
            value = _join(page_url, value)
    match = _WEB_URL.fullmatch(value)
    return match[1] + match[2] if match else None


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text(value: object) -> str | None:
    if not isinstance(value, str):
        return None
    return value if _PLAIN_SPECIFIER.fullmatch(value) else one_line(value) or None


def _hashes(value: object) -> dict[str, str]:
    return {
        name: digest.lower()
        for name, digest in _table(value).items()
        if name in _DIGESTS and isinstance(digest, str) and _DIGESTS[name].fullmatch(digest)
    }


def _time(value: Any) -> str | None:
    try:
        moment = datetime.fromisoformat(value)
        if moment.year >= 1970 and _API_TIME.fullmatch(value):
            return str(value)
        if moment.tzinfo:
            moment = moment.astimezone(UTC).replace(tzinfo=None)
    except (TypeError, ValueError, OverflowError):
        return None
    return moment.isoformat() + "Z" if moment.year >= 1970 else None
