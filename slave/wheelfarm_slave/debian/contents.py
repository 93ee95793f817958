"""Which Debian packages hold a file: the part of Contents that builds ask about, indexed by name."""

import functools
import gzip
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from wheelfarm_common.model.errors import MachineError
from wheelfarm_common.model.targets import SUITES
from wheelfarm_slave.roots.apt import Apt, ArchiveError, archive_key
from wheelfarm_slave.roots.cache import cache_key
from wheelfarm_slave.roots.target_roots import Roots

_BLOCK_BYTES = 4 * 2**20
_RETRY_SECONDS = 3600
_DATABASE = "files.sqlite"


class DebianFile(NamedTuple):
    path: str
    package: str


class FileIndex:
    """Made on first use, in a few seconds, and then shared through the cache."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self.borrowed_from: str | None = None
        """The Debian release whose lists have stood in for the target's own, once any has been used."""

    def named(self, pattern: str) -> list[DebianFile]:
        """The files whose own name, in lower case, matches a glob pattern."""
        return self._select("name GLOB ?", pattern)

    def at(self, path: str) -> list[DebianFile]:
        """Any file, by its whole path. One that is not indexed costs a search of several seconds."""
        namesakes = self._select("name = ?", path.rpartition("/")[2].lower())
        if indexed := [file for file in namesakes if file.path == path]:
            return indexed
        line = re.compile(rf"\n({re.escape(path[1:])})[ \t]+(\S+)(?=\n)")
        packages = (package for each in self.contents for _, _, package in _rows(each, line))
        return [DebianFile(path, package) for package in packages if self._roots.apt.has(package)]

    def has_package(self, package: str) -> bool:
        """Whether there is a package of that name for development, or with a library or program."""
        if self._select("package = ? LIMIT 1", package):
            return True
        # Another release's lists lack the packages that are new, or that have been renamed.
        return package.endswith("-dev") and self.borrowed_from is not None and self._roots.apt.has(package)

    def files_of(self, package: str) -> list[str]:
        """The package's headers, libraries and programs."""
        return [file.path for file in self._select("package = ?", package)]

    @property
    def contents(self) -> tuple[Path, ...]:
        """The Contents files that it is made from."""
        return self._contents()[1]

    def _select(self, condition: str, value: str) -> list[DebianFile]:
        with closing(sqlite3.connect(f"{self._database.as_uri()}?immutable=1", uri=True)) as database:
            rows = database.execute(f"SELECT path, package FROM files WHERE {condition}", [value])
            return [DebianFile(*row) for row in rows]

    @functools.cached_property
    def _database(self) -> Path:
        roots = self._roots
        source, contents = self._contents()
        wanted = _wanted_lines(roots.target.machine.triplet)
        places = [str(path.relative_to(roots.cache.path)) for path in contents]

        def make(folder: Path) -> None:
            roots.progress(f"indexing the files of {roots.target.name}")
            rows = (row for path in contents for row in _rows(path, wanted))
            if source is not roots.apt:
                own = roots.apt.names()
                rows = (row for row in rows if row[2] in own)
            _write(folder / _DATABASE, rows)

        key = cache_key(archive_key(roots.target), places, wanted.pattern)
        return roots.cache.entry("file-indexes", key, make) / _DATABASE

    def _contents(self) -> tuple[Apt, tuple[Path, ...]]:
        """Files seldom move to another package, so another Debian release's lists will do at a pinch."""
        roots, target = self._roots, self._roots.target
        if target.mirror:
            return roots.apt, roots.apt.contents()
        unusable = cache_key("unusable file lists", archive_key(target))
        if (cause := roots.cache.recall(unusable, _RETRY_SECONDS)) is None:
            try:
                return roots.apt, roots.apt.contents()
            except ArchiveError as error:
                cause = error.cause
        suite = next(each for each in SUITES if each != target.suite)
        other = Apt(
            replace(target, name=f"{suite}-{target.architecture}", suite=suite), roots.cache, roots.progress
        )
        roots.progress(f"using the file lists of {suite} instead. {cause}")
        contents, self.borrowed_from = other.contents(), suite
        if roots.cache.recall(unusable, _RETRY_SECONDS) is None:
            roots.cache.remember(unusable, cause)
        return other, contents


def _wanted_lines(triplet: str) -> re.Pattern[str]:
    return re.compile(
        r"\n(?:usr/)?("
        r"include/\S+|s?bin/[^/\s]+|share/pkgconfig/\S+|share/doc/[^/\s]+-dev(?:/copyright)?"
        rf"|lib/(?:{triplet}/(?:[^/\s]+/){{0,3}}|pkgconfig/)?[^/\s]+\.(?:h|hpp|pc|a|so[.\d]*)"
        rf"|(?:lib/{triplet}|lib/cmake|share(?!/doc|/icons|/locale|/man|/help))/\S+onfig\.cmake"
        r")[ \t]+(\S+)(?=\n)"
    )


def matching_lines(contents: Path, wanted: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """The pattern starts with a newline, and has two groups."""
    with gzip.open(contents, "rt", encoding="latin-1") as lines:
        while block := lines.read(_BLOCK_BYTES):
            yield from wanted.findall(f"\n{block}{lines.readline()}")


def _rows(contents: Path, wanted: re.Pattern[str]) -> Iterator[tuple[str, str, str]]:
    for path, owners in matching_lines(contents, wanted):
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
