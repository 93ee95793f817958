"""The rules, loaded from the TOML files beside this module.

A rule applies to a line that holds one of its `triggers` and matches one of its `patterns`, whatever
the case. Triggers are plain text, which is what keeps a long log quick to read. Before matching, a line
loses its timestamp and indent, and every kind of quotation mark becomes an apostrophe.

Of the rules that apply, the earliest gives the diagnosis: files count in the order of their names.
"""

import functools
import re
import tomllib
from enum import StrEnum
from importlib import resources
from typing import Any

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json
from wheelfarm_common.model.states import Reason

_SHORTHANDS = {
    "<name>": r"(?<![\w.+-])(?P<subject>[a-z_](?:[\w.+-]{0,80}[\w+])?)(?![\w+])",
    "<path>": r"(?<![\w.+/-])(?P<subject>[\w.+/-]{1,200})",
    "<found>": r"v?(?P<found>\d{1,9}(?:\.\d{1,9}){0,4})",
    "<wanted>": r"v?(?P<wanted>\d{1,9}(?:\.\d{1,9}){0,4})",
}
_SHORTHAND = re.compile("(?<!P)(?:" + "|".join(_SHORTHANDS) + ")")


class Lack(StrEnum):
    """The kind of thing that a rule's subject is, when the build went without it."""

    HEADER = "header"
    LIBRARY = "library"
    PKG_CONFIG = "pkg-config"
    CMAKE_PACKAGE = "cmake-package"
    PROGRAM = "program"
    FILE = "file"
    SOFTWARE = "software"
    """A name in prose, which may be any of the above."""
    WORDS = "words"
    """A whole sentence, which may hold such names."""
    MODULE = "module"
    SYMBOL = "symbol"
    CMAKE_DOWNLOAD = "cmake-download"
    """What CMake's FetchContent would download."""
    NEWER_VERSION = "newer-version"
    """A library of which the build may have had too old a version."""
    DECLARATION = "declaration"
    """A function, type, member or constant, which another version of a library may declare."""


@frozen
class Rule:
    name: str
    reason: Reason
    summary: str
    """A sentence, in which {subject}, {found} and {wanted} stand for what the pattern captured."""
    advice: str
    triggers: tuple[str, ...]
    patterns: tuple[str, ...]
    unless: str | None = None
    """A pattern for lines that the rule leaves alone."""
    lack: Lack | None = None
    quotes_line_above: bool = False
    """The patterns mark the end of a build's output, and the line before that is the subject."""
    before: str | None = None
    """For a rule of device/rules.toml, the build rule that it goes ahead of."""
    explains: tuple[str, ...] = ()
    """Rules whose findings are only a symptom of this one's."""
    outside_builds: bool = False
    """It applies only to a log in which nothing is built."""

    @functools.cached_property
    def expressions(self) -> tuple[re.Pattern[str], ...]:
        spelled_out = (_SHORTHAND.sub(lambda word: _SHORTHANDS[word[0]], each) for each in self.patterns)
        return tuple(re.compile(pattern, re.IGNORECASE) for pattern in spelled_out)

    def match(self, line: str) -> re.Match[str] | None:
        for expression in self.expressions:
            if found := expression.search(line):
                return None if self.unless and re.search(self.unless, line, re.IGNORECASE) else found
        return None


@functools.cache
def read_data(path: str) -> dict[str, Any]:
    return tomllib.loads((resources.files(__package__) / path).read_text(encoding="utf-8"))


@functools.cache
def rules() -> tuple[Rule, ...]:
    files = sorted((resources.files(__package__) / "rules").iterdir(), key=lambda file: file.name)
    return tuple(
        from_json(Rule, {"name": name, **fields})
        for file in files
        if file.name.endswith(".toml")
        for name, fields in read_data(f"rules/{file.name}").items()
    )
