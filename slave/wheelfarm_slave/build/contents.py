"""Which Debian packages hold a file: the part of Contents that builds ask about, indexed by name."""

import functools
import gzip
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from wheelfarm_common.errors import MachineError
from wheelfarm_slave.roots.cache import cache_key
from wheelfarm_slave.roots.roots import Roots

_BLOCK_BYTES = 4 * 2**20
_DATABASE = "files.sqlite"


class DebianFile(NamedTuple):
    path: str
    package: str


class FileIndex:
    """Made on first use, in a few seconds, and then shared through the cache."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots

    def named(self, pattern: str) -> list[DebianFile]:
        """The files whose own name, in lower case, matches a glob pattern."""
        return self._select("name GLOB ?", pattern)

    def has_package(self, package: str) -> bool:
        """Whether there is a package of that name for development, or with a library or program."""
        return bool(self._select("package = ? LIMIT 1", package))

    def _select(self, condition: str, value: str) -> list[DebianFile]:
        with closing(sqlite3.connect(f"{self._database.as_uri()}?immutable=1", uri=True)) as database:
            rows = database.execute(f"SELECT path, package FROM files WHERE {condition}", [value])
            return [DebianFile(*row) for row in rows]

    @functools.cached_property
    def _database(self) -> Path:
        contents = self._roots.apt.contents()
        wanted = _wanted_lines(self._roots.target.machine.triplet)
        key = cache_key([str(path.relative_to(self._roots.cache.path)) for path in contents], wanted.pattern)

        def make(folder: Path) -> None:
            self._roots.progress(f"indexing the files of {self._roots.target.name}")
            _write(folder / _DATABASE, (row for path in contents for row in _rows(path, wanted)))

        return self._roots.cache.entry("file-indexes", key, make) / _DATABASE


def _wanted_lines(triplet: str) -> re.Pattern[str]:
    return re.compile(
        r"\n(?:usr/)?("
        r"include/\S+|s?bin/[^/\s]+|share/pkgconfig/\S+|share/doc/[^/\s]+-dev(?:/copyright)?"
        rf"|lib/(?:{triplet}/(?:[^/\s]+/){{0,3}}|pkgconfig/)?[^/\s]+\.(?:h|hpp|pc|a|so[.\d]*)"
        rf"|(?:lib/{triplet}|lib/cmake|share(?!/doc|/icons|/locale|/man|/help))/\S+onfig\.cmake"
        r")[ \t]+(\S+)(?=\n)"
    )


def _rows(contents: Path, wanted: re.Pattern[str]) -> Iterator[tuple[str, str, str]]:
    with gzip.open(contents, "rt", encoding="latin-1") as lines:
        while block := lines.read(_BLOCK_BYTES):
            for path, owners in wanted.findall(f"\n{block}{lines.readline()}"):
                for owner in owners.split(","):
                    yield path.rpartition("/")[2].lower(), f"/usr/{path}", owner.rpartition("/")[2]


def _write(path: Path, rows: Iterable[tuple[str, str, str]]) -> None:
    try:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("PRAGMA journal_mode = OFF")
            database.execute("CREATE TABLE files (name TEXT, path TEXT, package TEXT)")
            database.executemany("INSERT INTO files VALUES (?, ?, ?)", rows)
            database.execute("CREATE INDEX by_name ON files (name)")
            database.execute("CREATE INDEX by_package ON files (package)")
    except sqlite3.OperationalError as error:
        raise MachineError(f"Cannot write {path}: {error}", "Check that the cache's disk has room.") from None
