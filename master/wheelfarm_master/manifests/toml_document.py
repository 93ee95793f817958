"""A TOML file whose values are checked as they are taken, and traced back to their lines."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from wheelfarm_common.model.errors import UsageError
from wheelfarm_master.manifests.manifest import MAX_REQUIREMENTS

Table = dict[str, Any]
Value = TypeVar("Value")

_KINDS: dict[type, str] = {dict: "table", list: "list", str: "string", bool: "boolean"}


class Document:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self._text = text
        try:
            self.top: Table = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path} is not valid TOML: {error}", "Correct that line.") from None

    def get(self, table: Table, key: str, kind: type[Value]) -> Value:
        """A value of that kind, or an empty one when the key is absent."""
        return self._checked(table.get(key, kind()), key, kind)

    def each(self, table: Table, key: str, kind: type[Value]) -> list[Value]:
        """A list whose items are all of that kind."""
        items = self.get(table, key, list)
        if len(items) > MAX_REQUIREMENTS:
            raise UsageError(f"{self.path} goes past the limit of {MAX_REQUIREMENTS} entries", "Split it.")
        return [self._checked(item, f"each item of {key}", kind) for item in items]

    def table(self, *keys: str) -> Table:
        table = self.top
        for key in keys:
            table = self.get(table, key, dict)
        return table

    def entries(self, key: str) -> Iterator[tuple[Table, str]]:
        """The tables of a top-level array, each with its origin."""
        headers = re.finditer(rf"^[ \t]*\[\[[ \t]*{key}[ \t]*\]\]", self._text, re.MULTILINE)
        line, counted = 1, 0
        for table in self.each(self.top, key, dict):
            if header := next(headers, None):
                line += self._text.count("\n", counted, header.start())
                counted = header.start()
            yield table, f"{self.path}:{line}" if header else self.origin_of(self.get(table, "name", str))

    def origin_of(self, word: str) -> str:
        """The file and line of a key or a string. An escaped one is found by the part before its quotes."""
        start, *rest = re.split(r"[\"'\\]", word, maxsplit=1)
        for spelling in (f'"{word}"', f"'{word}'", f"\n{word} ", f"\n{word}=", f'"{start}' if rest else word):
            if (place := self._text.find(spelling)) >= 0:
                line = self._text.count("\n", 0, place + 1) + 1
                return f"{self.path}:{line}"
        return str(self.path)

    def _checked(self, value: object, what: str, kind: type[Value]) -> Value:
        if not isinstance(value, kind):
            raise UsageError(
                f"In {self.path}, {what} must be a {_KINDS[kind]}", "Correct it, or generate the file again."
            )
        return value
