"""Names, versions and tags as upstream writes them, read as leniently as pip reads them."""

import functools
import math
import re

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelfarm_master.specs import MAX_NAME_LENGTH

SDIST_SUFFIXES = (".tar.gz", ".zip", ".tar.bz2", ".tgz", ".tar.xz", ".tbz", ".txz", ".tar")
"""Most usual first."""

_SUFFIXES = (".whl", *SDIST_SUFFIXES, ".egg", ".exe", ".msi", ".rpm", ".deb", ".dmg")
_PLAIN_NAME = re.compile(r"[^./\\][^/\\]{0,254}")
_WHEEL = re.compile(r"([^-]+)-([^-]+)(?:-\d[^-]*)?-([\w.]+-[\w.]+-[\w.]+)\.whl", re.ASCII)
_MAX_TAGS = 128
_PROJECT = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{MAX_NAME_LENGTH - 1}}}(?<![._-])")

# A project's files spell its name in one or two ways, thousands of times.
_normalised = functools.lru_cache(maxsize=256)(canonicalize_name)

Parsed = tuple[Version | None, frozenset[Tag] | None]


def project_name(value: object) -> str | None:
    """The normalised name, or None for what is not a project's name."""
    return canonicalize_name(value) if isinstance(value, str) and _PROJECT.fullmatch(value) else None


def is_distribution(filename: str) -> bool:
    """Whether a link leads to a package's file, under a name that is safe to save and to show."""
    return (
        filename.lower().endswith(_SUFFIXES)
        and filename.isprintable()
        and _PLAIN_NAME.fullmatch(filename) is not None
    )


@functools.lru_cache(maxsize=8192)
def read_version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


@functools.lru_cache(maxsize=1024)
def _read_tags(text: str) -> frozenset[Tag] | None:
    # A compressed tag set multiplies out, so a short name can stand for thousands of tags.
    if math.prod(part.count(".") + 1 for part in text.split("-")) > _MAX_TAGS:
        return None
    try:
        return parse_tag(text)
    except ValueError:
        return None


def parse_filename(filename: str, project: str) -> Parsed:
    """A wheel's version and tags, an sdist's version, or neither for any other file."""
    if filename.endswith(".whl") and (wheel := _WHEEL.fullmatch(filename)):
        # Old tools wrote the version 1.0-1 as 1.0_1.
        version, tags = read_version(wheel[2].replace("_", "-")), _read_tags(wheel[3])
        return (version, tags) if version and tags and _normalised(wheel[1]) == project else (None, None)
    lowered = filename.lower()
    for suffix in SDIST_SUFFIXES:
        if lowered.endswith(suffix):
            return _sdist_version(filename[: -len(suffix)], project), None
    return None, None


def _sdist_version(stem: str, project: str) -> Version | None:
    # Both the name and the version may hold dashes, so only the project's name tells where to split.
    position = len(project) - 1
    while (position := stem.find("-", position + 1)) != -1:
        if _normalised(stem[:position]) == project:
            return read_version(stem[position + 1 :])
    return None
