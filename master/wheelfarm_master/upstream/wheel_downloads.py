"""Upstream's own wheels and their metadata, fetched once and checked against the listed hashes."""

import contextlib
import functools
import hashlib
import os
import re
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from wheelfarm_common.index_pages.listing import ListedFile
from wheelfarm_common.model.builds import MAX_WHEEL_BYTES
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.wheels.archive import open_wheel
from wheelfarm_common.wheels.checks import MAX_HEADER_BYTES, MAX_METADATA_BYTES
from wheelfarm_master.upstream.background import Background
from wheelfarm_master.upstream.errors import UpstreamError

# A command that finds all that it needs in `kept` is spared the slow import of the HTTP client.
if TYPE_CHECKING:
    import requests

_METADATA_VERSION = re.compile(rb"^Metadata-Version:", re.MULTILINE | re.IGNORECASE)
_TRIES = 3
_KEPT_SECONDS = 30 * 86400
_CHUNK_BYTES = 2**18
_HASHES = ("sha512", "sha384", "sha256", "sha224", "sha1", "md5")


@frozen
class Metadata:
    requires_python: str | None
    dependencies: tuple[str, ...]


def matches(path: Path, hashes: dict[str, str]) -> bool:
    """Whether a file has the strongest of these hashes. With none to go by, it does not."""
    for name in _HASHES:
        if name in hashes:
            with path.open("rb") as file:
                return hashlib.file_digest(file, name).hexdigest() == hashes[name].lower()
    return False


class UpstreamWheels:
    """The files lie in `scratch`, which the caller removes.

    Those with a listed hash are also kept for later commands, in `kept`, which is on the same file system.
    """

    def __init__(self, upstream: str, scratch: Path, kept: Path | None = None) -> None:
        self._upstream = upstream
        self._scratch = scratch
        self._kept = kept
        self.files = Background(self._fetch_wheel)
        self.sdists = Background(self._fetch_sdist)
        self.metadata = Background(self._fetch_metadata)

    @functools.cached_property
    def _session(self) -> "requests.Session":
        from wheelfarm_master.upstream.session import make_session

        session = make_session(self._upstream)
        session.headers["Accept-Encoding"] = "identity"
        return session

    def _fetch_sdist(self, sdist: ListedFile) -> Path:
        return self._download(sdist.url, sdist.hashes, MAX_WHEEL_BYTES)

    def is_kept(self, path: Path) -> bool:
        return path.parent == self._kept

    def has_metadata(self, wheel: ListedFile) -> bool:
        """Whether `metadata` can answer without upstream."""
        kept = self._kept_path(wheel, ".metadata")
        return kept is not None and kept.exists()

    def _kept_path(self, wheel: ListedFile, suffix: str) -> Path | None:
        if self._kept is None or not wheel.hashes.keys() & _HASHES:
            return None
        identity = f"{wheel.filename} {sorted(wheel.hashes.items())}"
        return self._kept / (hashlib.sha256(identity.encode()).hexdigest() + suffix)

    def _fetch_wheel(self, wheel: ListedFile) -> Path:
        kept = self._kept_path(wheel, ".whl")
        with contextlib.suppress(OSError):
            if kept and matches(kept, wheel.hashes):
                os.utime(kept)
                return kept
        path = self._download(wheel.url, wheel.hashes, MAX_WHEEL_BYTES)
        _metadata_in(path, wheel)
        if kept:
            with contextlib.suppress(OSError):
                kept.parent.mkdir(exist_ok=True)
                _forget_unused_wheels(kept.parent)
                return path.replace(kept)
        return path

    def _fetch_metadata(self, wheel: ListedFile) -> Metadata:
        kept = self._kept_path(wheel, ".metadata")
        with contextlib.suppress(OSError, msgspec.DecodeError):
            if kept:
                return msgspec.json.decode(kept.read_bytes(), type=Metadata)
        metadata = self._read_metadata(wheel)
        if kept:
            with contextlib.suppress(OSError):
                kept.parent.mkdir(exist_ok=True)
                # A part of it is not JSON, and so counts as absent.
                kept.write_bytes(msgspec.json.encode(metadata))
        return metadata

    def _read_metadata(self, wheel: ListedFile) -> Metadata:
        from packaging.metadata import parse_email

        content = self._metadata_file(wheel) or _metadata_in(self.files.result(wheel), wheel)
        headers = content.replace(b"\r\n", b"\n").partition(b"\n\n")[0]
        if len(headers) > MAX_HEADER_BYTES:
            raise _bad_file(wheel.url, f"its metadata has more than {MAX_HEADER_BYTES} bytes of headers")
        fields, _ = parse_email(headers.decode(errors="replace"))
        dependencies = (" ".join(text.split()) for text in fields.get("requires_dist", ()))
        return Metadata(fields.get("requires_python"), tuple(dependencies))

    def _metadata_file(self, wheel: ListedFile) -> bytes | None:
        """Mirrors often copy the promise of a metadata file without the file. The wheel has the same text."""
        if wheel.metadata_hashes is not None:
            address, mark, query = wheel.url.partition("?")
            with contextlib.suppress(UpstreamError):
                url = f"{address}.metadata{mark}{query}"
                content = self._download(url, wheel.metadata_hashes, MAX_METADATA_BYTES).read_bytes()
                # With no hash to check, a login page would pass for a wheel that depends on nothing.
                return content if _METADATA_VERSION.search(content) else None
        return None

    def _download(self, url: str, hashes: dict[str, str], limit: int) -> Path:
        import requests

        path = Path(tempfile.mkdtemp(dir=self._scratch), "file")
        for _ in range(_TRIES):
            try:
                self._stream(url, path, limit)
            except (requests.exceptions.ChunkedEncodingError, requests.exceptions.ContentDecodingError):
                continue
            except requests.RequestException:
                raise UpstreamError(url, "its server does not answer") from None
            if hashes.keys() & _HASHES and not matches(path, hashes):
                raise _bad_file(url, "the file does not have the hash that upstream lists")
            return path
        raise UpstreamError(url, "the answer is cut short")

    def _stream(self, url: str, path: Path, limit: int) -> None:
        with self._session.get(url, stream=True) as response, path.open("wb") as file:
            if response.status_code != 200:
                raise UpstreamError(url, f"HTTP {response.status_code}")
            for chunk in response.iter_content(_CHUNK_BYTES):
                if file.tell() + len(chunk) > limit:
                    raise _bad_file(url, f"it is larger than {limit >> 20} MiB")
                file.write(chunk)


def _forget_unused_wheels(folder: Path) -> None:
    for wheel in folder.glob("*.whl"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - wheel.stat().st_mtime > _KEPT_SECONDS:
                wheel.unlink()


def _metadata_in(path: Path, wheel: ListedFile) -> bytes:
    try:
        with open_wheel(path) as archive:
            return archive.read_dist_info("METADATA", MAX_METADATA_BYTES)
    except InvalidWheelError as error:
        raise _bad_file(wheel.url, error.cause) from None


def _bad_file(url: str, problem: str) -> UpstreamError:
    return UpstreamError(url, problem, "Choose another release, or build this one from source with --force.")
