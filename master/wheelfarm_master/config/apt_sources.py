"""The archives and keys that a device uses, from a copy of its apt settings. See sources.list(5)."""

import email
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.targets import Archive
from wheelfarm_common.system.user_files import read_text
from wheelfarm_master.config.keyrings import read_keyring

_ONE_LINE = re.compile(r"^[ \t]*deb[ \t]+(?:\[([^]\n]*)\][ \t]*)?(\S+)[ \t]+(\S+)([^#\n]*)", re.MULTILINE)
_OFF = ("no", "false", "off", "without", "disable", "0")


class _Source(NamedTuple):
    mirror: str
    suite: str
    components: tuple[str, ...]
    signed_by: str


def read_apt_sources(system: Path, suite: str, where: str) -> tuple[list[Archive], list[bytes]]:
    """The archives of the suite and its updates, the suite's own first, and the keyrings they trust."""
    sources = list(_sources(system / "etc/apt"))
    if not sources:
        raise UsageError(
            f"apt_from in {where} is {system}, which has no sources under etc/apt",
            "Copy a device's /etc/apt and /usr/share/keyrings into it, keeping those paths.",
        )
    chosen = [source for source in sources if source.suite.partition("-")[0] == suite]
    chosen.sort(key=lambda source: source.suite != suite)
    if not chosen or chosen[0].suite != suite:
        found = ", ".join(dict.fromkeys(source.suite for source in sources))
        raise UsageError(
            f"The sources in {system} are for {found}, and {where} is for {suite}",
            "Copy them from a device that runs the target's release.",
        )
    keyrings = [keyring for source in chosen for keyring in _keyrings(system, source.signed_by, where)]
    return list(dict.fromkeys(Archive(*source[:3]) for source in chosen)), keyrings


def _sources(folder: Path) -> Iterator[_Source]:
    for file in (*folder.glob("sources.list"), *sorted(folder.glob("sources.list.d/*"))):
        if not file.is_file():
            continue
        if file.suffix == ".list":
            for options, mirror, suite, components in _ONE_LINE.findall(read_text(file)):
                signed_by = " ".join(re.findall(r"\bsigned-by=(\S+)", options))
                yield _Source(mirror, suite, tuple(components.split()), signed_by)
        elif file.suffix == ".sources":
            yield from _stanzas(read_text(file))


def _stanzas(text: str) -> Iterator[_Source]:
    for stanza in re.split(r"\n\s*\n", re.sub(r"^#.*\n?", "", text, flags=re.MULTILINE)):
        field = email.message_from_string(stanza.strip()).get
        if "deb" in str(field("Types", "")).split() and str(field("Enabled", "")).strip().lower() not in _OFF:
            components = tuple(str(field("Components", "")).split())
            for mirror in str(field("URIs", "")).split():
                for suite in str(field("Suites", "")).split():
                    yield _Source(mirror, suite, components, str(field("Signed-By", "")))


def _keyrings(system: Path, signed_by: str, where: str) -> list[bytes]:
    if "-----BEGIN" in signed_by:
        return [signed_by.encode()]
    named = [
        system / posixpath.normpath(word).lstrip("/")
        for word in signed_by.replace(",", " ").split()
        if word.startswith("/")
    ]
    shared = (
        system.glob(f"etc/apt/{pattern}")
        for pattern in ("trusted.gpg", "trusted.gpg.d/*.gpg", "trusted.gpg.d/*.asc")
    )
    paths = named or sorted(
        path for found in shared for path in found if path.is_file() and path.stat().st_size
    )
    if not paths:
        raise UsageError(
            f"{system} has no keys for an archive of {where}", "Copy the device's whole /etc/apt."
        )
    return [read_keyring(path, where) for path in paths]
