"""Fetching pages and files from upstream, within limits. No message here holds a credential."""

import hashlib
import os
import re
import tempfile
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urlsplit

import requests
import urllib3

from wheelfarm_common import __version__
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.text import one_line, without_credentials
from wheelfarm_slave.building.errors import DownloadError
from wheelfarm_slave.sandbox.host_programs import writing_to
from wheelfarm_slave.sandbox.machine import certificate_bundle

MAX_PAGE_BYTES = 64 * 2**20
MAX_FILE_BYTES = 4 * 2**30
_MAX_LISTED_BYTES = 256 * 2**20
"""The largest file that is downloaded whole, only to list it."""
_ZIP_END_BYTES = 2**16 + 22
_ZIP_TAIL_BYTES = (2**18, 2**24)
_CONTENT_RANGE = re.compile(r"bytes (\d{1,15})-\d+/(\d{1,15})")
_ALGORITHMS = ("sha256", "sha512", "sha384", "sha224", "sha1", "md5")
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
_SILENCE_SECONDS = 60
_SLOWEST_BYTES_PER_SECOND = 4096
_LONGEST_PAUSE = 30
_REMEDY = "Check that this slave can reach upstream."


@frozen
class Page:
    url: str
    """Where redirects ended."""
    is_json: bool
    text: str


class _PatientRetry(urllib3.Retry):
    def parse_retry_after(self, retry_after: str) -> float:
        """A longer wait is better spent in the queue than in a slot."""
        return min(super().parse_retry_after(retry_after), _LONGEST_PAUSE)


class Downloads:
    def __init__(self, upstream: str) -> None:
        self._upstream = upstream
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"wheelfarm-slave/{__version__}"
        bundle = certificate_bundle()
        self._session.verify = str(bundle) if bundle else True
        retry = _PatientRetry(3, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504))
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))

    def close(self) -> None:
        self._session.close()

    def project_page(self, project: str) -> Page | None:
        """The project's simple page, or None if upstream does not know the project."""
        url = f"{self._upstream.rstrip('/')}/{project}/"
        with self._get(url, {"Accept": _ACCEPT}) as response:
            if response.status_code in (404, 410):
                return None
            body = b"".join(_chunks(response, MAX_PAGE_BYTES, decode=True))
            is_json = "json" in response.headers.get("Content-Type", "")
            return Page(without_credentials(response.url), is_json, body.decode(errors="replace"))

    def file(self, url: str, hashes: Mapping[str, str], destination: Path) -> None:
        """Download a file, and check it against the best of the hashes."""
        algorithm = next((name for name in _ALGORITHMS if name in hashes), None)
        digest = hashlib.new(algorithm or "sha256")
        # Some servers call a .tar.gz "gzip-encoded", and its hash is still that of the bytes as sent.
        with (
            writing_to(destination.parent),
            destination.open("wb") as file,
            self._get(url, {"Accept-Encoding": "identity"}) as response,
        ):
            for chunk in _chunks(response, MAX_FILE_BYTES, decode=False):
                digest.update(chunk)
                file.write(chunk)
        if algorithm and digest.hexdigest() != hashes[algorithm].lower():
            raise DownloadError(
                f"Hash mismatch: {_shown(url)} has the {algorithm} {digest.hexdigest()}, "
                f"and upstream lists {one_line(hashes[algorithm])}",
                "The file was damaged or replaced. Check upstream, and any proxy on the way.",
            )

    def zip_names(self, url: str, scratch: Path) -> list[str]:
        """The names in a zip file. Where the server takes range requests, only the file's end is fetched."""
        with writing_to(scratch), tempfile.TemporaryFile(dir=scratch) as file:
            # Some servers refuse a range that counts from the end, so the first request asks for the size.
            size, is_whole = self._copy_range(url, 0, 0, file)
            for tail in _ZIP_TAIL_BYTES:
                if not is_whole:
                    is_whole = self._copy_range(url, max(0, size - tail), size - 1, file)[1]
                if (names := _zip_names(file)) is not None:
                    return names
        raise DownloadError(f"{_shown(url)} is not a zip file, or lists too many files", _REMEDY)

    def _copy_range(self, url: str, first: int, last: int, file: IO[bytes]) -> tuple[int, bool]:
        """Write those bytes at their place in the file. Gives its size, and whether all of it came."""
        with self._get(url, {"Accept-Encoding": "identity", "Range": f"bytes={first}-{last}"}) as response:
            part = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
            if part is None or response.status_code != 206:
                file.seek(0)
                file.writelines(_chunks(response, _MAX_LISTED_BYTES, decode=False))
                return file.tell(), True
            if int(part[1]) != first or int(part[2]) > MAX_FILE_BYTES:
                raise ValueError("the server sent another range, or the file is too large")
            file.seek(first)
            file.writelines(_chunks(response, last - first + 1, decode=False, status=206))
            return int(part[2]), first == 0 and file.tell() == int(part[2])

    @contextmanager
    def _get(self, url: str, headers: dict[str, str]) -> Iterator[requests.Response]:
        try:
            with self._session.get(
                url, headers=headers, auth=self._credentials(url), stream=True, timeout=_SILENCE_SECONDS
            ) as response:
                yield response
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            reason = getattr(error.args[0], "reason", error) if error.args else error
            raise DownloadError(f"Cannot download {_shown(url)}: {_shown(str(reason))}", _REMEDY) from None

    def _credentials(self, url: str) -> tuple[str, str] | None:
        """Upstream's credentials go to upstream's own host alone."""
        ours, theirs = urlsplit(self._upstream), urlsplit(url)
        is_upstream = (ours.scheme, ours.hostname, ours.port) == (theirs.scheme, theirs.hostname, theirs.port)
        if ours.username is None or theirs.username is not None or not is_upstream:
            return None
        return unquote(ours.username), unquote(ours.password or "")


def _zip_names(file: IO[bytes]) -> list[str] | None:
    """None unless the file holds a whole directory. zipfile reads one of any claimed size in one piece."""
    try:
        file.seek(-min(file.seek(0, os.SEEK_END), _ZIP_END_BYTES), os.SEEK_END)
        record = file.read().rpartition(b"PK\5\6")[2]
        if int.from_bytes(record[8:12], "little") > _ZIP_TAIL_BYTES[-1]:
            return None
        with zipfile.ZipFile(file) as archive:
            return archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError):
        return None


def _chunks(response: requests.Response, limit: int, *, decode: bool, status: int = 200) -> Iterator[bytes]:
    if response.status_code != status:
        raise ValueError(f"the server answered {response.status_code}")
    if int(response.headers.get("Content-Length", 0)) > limit:
        raise ValueError(f"it has more than {limit} bytes")
    response.raw.enforce_content_length = True
    started, size = time.monotonic(), 0
    for chunk in response.raw.stream(2**16, decode_content=decode):
        size += len(chunk)
        if size > limit:
            raise ValueError(f"it has more than {limit} bytes")
        if time.monotonic() - started > _SILENCE_SECONDS + size / _SLOWEST_BYTES_PER_SECOND:
            raise ValueError("it arrives too slowly")
        yield chunk


def _shown(text: str) -> str:
    """A signed URL has its secret in the query."""
    return one_line(without_credentials(text).partition("?")[0])
