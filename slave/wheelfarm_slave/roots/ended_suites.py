"""Keeping a release usable after its updates have ended, or after Debian has moved it to its archive.

Only a list that the server says it does not have counts as ended. Any other failure still stops the target,
so that an outage never costs a root its security updates.
"""

import re

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.text import without_credentials

DEBIAN_ARCHIVE = "http://archive.debian.org/debian"
_DEBIANS_MIRROR = re.compile(
    r"https?://(?!archive\.)[\w.-]+\.debian\.org(?P<path>/debian|/debian-security|)/?"
)
# apt prints "Err:7 MIRROR SUITE/main armhf Packages", and the reason on the next line.
_FAILURE = re.compile(r"^Err:\d+ (\S+) ([^\s/]+).*\n +(.*)", re.MULTILINE)
_NOT_THERE = ("404 ", "410 ", "File not found")
_SOURCE = re.compile(r"deb (?:\[.*?\] )?(?P<mirror>\S+) (?P<suite>\S+) (?P<components>.*)")


@frozen
class ChangedSources:
    sources: str
    notices: list[str]


def without_ended_suites(sources: str, release: str, apt_output: str) -> ChangedSources | None:
    """The sources.list to try after `apt-get update` has failed, or None if there is no better one."""
    failures = _FAILURE.findall(apt_output)
    if not failures or not all(reason.startswith(_NOT_THERE) for _, _, reason in failures):
        return None
    gone = {(_address(mirror), suite) for mirror, suite, _ in failures}
    if any(suite == release and _DEBIANS_MIRROR.fullmatch(mirror) for mirror, suite, _ in failures):
        notice = f"{release} has left Debian's mirrors, so its packages come from {DEBIAN_ARCHIVE}"
        return ChangedSources("".join(f"{_archived(line)}\n" for line in sources.splitlines()), [notice])
    kept, notices = "", []
    for line in sources.splitlines():
        source = _SOURCE.fullmatch(line)
        is_for_updates = source and source["suite"].startswith(f"{release}-")
        if source and is_for_updates and (_address(source["mirror"]), source["suite"]) in gone:
            notices.append(f"{source['suite']} is no longer served, so the roots lack its updates")
        else:
            kept += f"{line}\n"
    return ChangedSources(kept, notices) if notices else None


def _address(mirror: str) -> str:
    """What stays the same in the way that apt prints a mirror."""
    return without_credentials(mirror).partition(":")[2].strip("/")


def _archived(line: str) -> str:
    source = _SOURCE.fullmatch(line)
    debians = source and _DEBIANS_MIRROR.fullmatch(source["mirror"])
    if not source or not debians:
        return line
    mirror = DEBIAN_ARCHIVE if debians["path"] == "/debian" else f"{DEBIAN_ARCHIVE}-security"
    # Nobody signs an archived release again, so its lists are past their date.
    return f"deb [check-valid-until=no] {mirror} {source['suite']} {source['components']}"
