"""A TOML or JSON file whose values are checked as they are taken, and traced back to their lines."""

import functools
import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from packaging.utils import canonicalize_name

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.system.user_files import read_text
from wheelfarm_master.manifests.locations import Location, git_location, location_in, other_version_control
from wheelfarm_master.manifests.requirements import MAX_REQUIREMENTS

Table = dict[str, Any]
Value = TypeVar("Value")

_KINDS: dict[type, str] = {dict: "table", list: "list", str: "string", bool: "boolean"}
_KEY_OR_STRING = re.compile(r"""^\s*([\w.-]+)\s*=|"([^"'\\]*)[^"]*"|'([^"'\\]*)[^']*'""")


def _remedy(error: Exception, text: str) -> str:
    """It quotes the line with escapes, since the cause may be a character that can't be seen."""
    place = re.search(r"line (\d+),? column (\d+)", str(error))
    if not place:
        return "Correct the file."
    line, column = text.split("\n")[int(place[1]) - 1], int(place[2])
    # A piece of a URL could be a piece of its login.
    return (
        "Correct that line."
        if "://" in line
        else f"Correct that line, at {line[max(column - 40, 0) : column + 20]!r}."
    )


class Document:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.folder = path.parent
        self._text = text
        language = "JSON" if text.lstrip().startswith("{") or path.name == "Pipfile.lock" else "TOML"
        try:
            self.top: Table = json.loads(text) if language == "JSON" else tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path} is not valid {language}: {error}", _remedy(error, text)) from None

    def beside(self, name: str) -> "Document | None":
        path = self.folder / name
        return Document(path, read_text(path)) if path.is_file() else None

    def get(self, table: Table, key: str, kind: type[Value]) -> Value:
        """A value of that kind, or an empty one when the key is absent."""
        return self._checked(table.get(key, kind()), key, kind)

    def first(self, table: Table, *keys: str) -> str:
        """The string under the first of these keys that has one."""
        return next(filter(None, (self.get(table, key, str) for key in keys)), "")

    def each(self, table: Table, key: str, kind: type[Value]) -> list[Value]:
        """A list whose items are all of that kind."""
        return [self._checked(item, f"each item of {key}", kind) for item in self.get(table, key, list)]

    def one_or_more(self, table: Table, key: str, kind: type[Value]) -> list[Value]:
        value = table.get(key)
        return [value] if isinstance(value, kind) else self.each(table, key, kind)

    def table(self, *keys: str) -> Table:
        table = self.top
        for key in keys:
            table = self.get(table, key, dict)
        return table

    def by_name(self, *keys: str) -> Table:
        """A table whose keys are names of projects, extras or groups, with those normalised."""
        return {canonicalize_name(key): value for key, value in self.table(*keys).items()}

    def entries(self, key: str) -> Iterator[tuple[Table, str]]:
        """The tables of a top-level array, each with its origin."""
        headers = re.finditer(rf"^[ \t]*\[\[[ \t]*{key}[ \t]*\]\]", self._text, re.MULTILINE)
        line, counted = 1, 0
        for table in self.each(self.top, key, dict):
            if header := next(headers, None):
                line += self._text.count("\n", counted, header.start())
                counted = header.start()
            yield table, f"{self.path}:{line}" if header else self.origin_of(self.get(table, "name", str))

    def location(self, table: Table) -> Location | None:
        """A dependency's own source, as uv, Poetry, PDM and pipenv write it. Raises ValueError."""
        subdirectory = self.get(table, "subdirectory", str)
        if system := next((key for key in ("hg", "svn", "bzr") if key in table), None):
            raise other_version_control(system)
        if url := self.get(table, "git", str):
            return git_location(
                url, self.first(table, "revision", "rev", "ref", "tag", "branch"), subdirectory
            )
        address = self.first(table, "path", "file", "url")
        return location_in(self.folder, address, subdirectory) if address else None

    def origin_of(self, word: str) -> str:
        """The file and line of a key or a string. One with quotes inside is found by what precedes them."""
        line = self._lines.get(re.split(r"[\"'\\]", word, maxsplit=1)[0])
        return f"{self.path}:{line}" if line else str(self.path)

    @functools.cached_property
    def _lines(self) -> dict[str, int]:
        lines: dict[str, int] = {}
        for number, line in enumerate(self._text.split("\n"), start=1):
            for found in _KEY_OR_STRING.findall("" if line.lstrip().startswith("#") else line):
                lines.setdefault("".join(found), number)
        return lines

    def _checked(self, value: object, what: str, kind: type[Value]) -> Value:
        if not isinstance(value, kind):
            raise UsageError(
                f"In {self.path}, {what} must be a {_KINDS[kind]}", "Correct it, or generate the file again."
            )
        if isinstance(value, list | dict) and len(value) > MAX_REQUIREMENTS + 1:
            # A lock file lists its own project too.
            raise UsageError(f"{self.path} goes past the limit of {MAX_REQUIREMENTS} entries", "Split it.")
        return value
