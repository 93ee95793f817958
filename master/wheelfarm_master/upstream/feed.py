"""PyPI's feed of recent releases. It is only a hint, but it runs ahead of the cached root page."""

import contextlib
import re
from urllib.parse import urljoin

from sqlalchemy import Connection, text

from wheelfarm_master.upstream.client import Answer, Client
from wheelfarm_master.upstream.errors import UpstreamError
from wheelfarm_master.upstream.filenames import project_name, read_version

MAX_FEED_BYTES = 2**20
_TIMEOUT = 10
_MAX_HINTS = 1000
_TITLE = re.compile(r"<item>\s{0,200}<title>([^<\s]{1,200}) ([^<\s]{1,200})</title>")

_MARK_DUE = text("""
    INSERT INTO due_projects (name, urgent)
    SELECT DISTINCT name, true
    FROM unnest(CAST(:names AS text[]), CAST(:versions AS text[])) AS hint(name, version)
    WHERE NOT EXISTS (
        SELECT FROM projects JOIN releases ON project_id = projects.id
        WHERE projects.name = hint.name AND releases.version = hint.version)
    ON CONFLICT (name) DO UPDATE SET urgent = true
""")


def read_feed(client: Client) -> list[tuple[str, str]]:
    """Recent releases, as normalised names and versions. Empty if upstream has no feed, or it fails."""

    def read(answer: Answer) -> list[tuple[str, str]]:
        titles = [] if answer.is_missing else _TITLE.findall("".join(answer.chunks()))[:_MAX_HINTS]
        parsed = ((project_name(name), read_version(version)) for name, version in titles)
        return [(name, str(version)) for name, version in parsed if name and version]

    with contextlib.suppress(UpstreamError):
        url, headers = urljoin(client.url, "../rss/updates.xml"), {"Accept": "*/*"}
        return client.get(url, read, max_bytes=MAX_FEED_BYTES, timeout=_TIMEOUT, headers=headers, tries=1)
    return []


def take_hints(connection: Connection, hints: list[tuple[str, str]]) -> None:
    """Make the projects due whose hinted releases are not on record."""
    values = {"names": [name for name, _ in hints], "versions": [version for _, version in hints]}
    connection.execute(_MARK_DUE, values)
