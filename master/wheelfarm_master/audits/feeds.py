"""Reading OSV's advisories from a zip file, a JSON file, a folder of those, or a URL."""

import contextlib
import json
import tempfile
import zipfile
import zlib
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

import msgspec
import requests

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.text import one_line, without_credentials
from wheelfarm_master.audits.osv import Advisory, Feed, Package
from wheelfarm_master.upstream.session import make_session

OSV_FEEDS = tuple(
    f"https://storage.googleapis.com/osv-vulnerabilities/{name}/all.zip" for name in ("PyPI", "Debian")
)

_MAX_DOWNLOAD_BYTES = 4 * 2**30
_MAX_JSON_BYTES = 256 * 2**20
_REMEDY = "Give one of OSV's zip files, a JSON file in its format, or a folder of those."


def read_feed(locations: Sequence[str], wanted: Container[Package], scratch: Path) -> Feed:
    """Only the advisories of the wanted packages are kept, since a whole feed would fill the memory."""
    feed = Feed()
    for location in locations:
        if not location.strip():
            raise UsageError("The path of the advisories is empty", _REMEDY)
        before = feed.count
        with _local_copy(location, scratch) as path:
            for advisory in _advisories_in(path, _shown(location)):
                feed.add(advisory, wanted)
        if feed.count == before:
            raise UsageError(f"{_shown(location)} holds no advisory", _REMEDY)
    return feed


@contextlib.contextmanager
def _local_copy(location: str, scratch: Path) -> Iterator[Path]:
    if not location.lower().startswith(("http://", "https://")):
        yield Path(location.removeprefix("file://"))
        return
    with tempfile.NamedTemporaryFile(dir=scratch, prefix="advisories-") as file:
        try:
            with make_session(location) as session, session.get(location, stream=True) as response:
                if response.status_code != 200:
                    raise _unreachable(location, f"HTTP {response.status_code}")
                for chunk in response.iter_content(2**18):
                    if file.tell() + len(chunk) > _MAX_DOWNLOAD_BYTES:
                        raise _unreachable(location, f"it is larger than {_MAX_DOWNLOAD_BYTES >> 30} GiB")
                    file.write(chunk)
        except (requests.RequestException, ValueError):
            raise _unreachable(location, "its server gives no whole answer") from None
        file.flush()
        yield Path(file.name)


def _shown(location: str) -> str:
    """A signed URL has its secret in the query."""
    return without_credentials(location).partition("?")[0]


def _unreachable(url: str, problem: str) -> UsageError:
    return UsageError(
        f"Can't read the advisories at {_shown(url)}: {problem}",
        "Check the network, or download the file and give its path to --advisories.",
    )


def _advisories_in(path: Path, name: str) -> Iterator[Advisory]:
    try:
        if path.is_dir():
            for file in sorted([*path.rglob("*.json"), *path.rglob("*.zip")]):
                yield from _advisories_in(file, str(file))
        elif zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                for member in archive.namelist():
                    # macOS adds a ._NAME beside each file that it zips.
                    if member.endswith(".json") and not Path(member).name.startswith("._"):
                        with archive.open(member) as stream:
                            yield from _decode(stream.read(_MAX_JSON_BYTES + 1), f"{member} in {name}")
        else:
            with path.open("rb") as stream:
                yield from _decode(stream.read(_MAX_JSON_BYTES + 1), name)
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        problem = error.strerror if isinstance(error, OSError) else "the zip file is damaged or encrypted"
        raise UsageError(f"Can't read the advisories in {name}: {problem}", _REMEDY) from None


def _decode(data: bytes, name: str) -> list[Advisory]:
    """One advisory, a list of them, or the `vulns` of an answer from OSV's API."""
    if len(data) > _MAX_JSON_BYTES:
        raise UsageError(f"{name} is larger than {_MAX_JSON_BYTES >> 20} MiB", "Split it, or zip its parts.")
    try:
        document = json.loads(data)
        if isinstance(document, dict):
            document = document.get("vulns", [document])
        return msgspec.convert(document, list[Advisory])
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(one_line(f"{name} is not in OSV's format: {error}"), _REMEDY) from None
