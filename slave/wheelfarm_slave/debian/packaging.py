"""What Debian's own package of a Python project was built with, and what it needs at run time.

Contents maps a project's metadata folder to a binary package. That package's Depends names the libraries of a
full build, and its source's Build-Depends the development packages that supply them.
"""

import functools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_slave.debian.contents import FileIndex, matching_lines
from wheelfarm_slave.debian.relations import first_choices, read_stanzas, source_of, upstream_version
from wheelfarm_slave.roots.apt import ArchiveError, archive_key
from wheelfarm_slave.roots.cache import cache_key
from wheelfarm_slave.roots.target_roots import Roots

_TABLE = "projects.json"
_VERSION = 5
_RETRY_SECONDS = 3600
_METADATA = re.compile(
    r"\nusr/lib/python3/dist-packages/([^/\s-]+)(?:-[^/\s]*)?\.(?:dist|egg)-info(?:/METADATA|/PKG-INFO)?"
    r"[ \t]+(\S+)(?=\n)"
)
_BUILD_FIELDS = ("Build-Depends", "Build-Depends-Arch", "Build-Depends-Indep")
_PYTHON_PACKAGE = re.compile(r"\bpython3-[a-z0-9][a-z0-9+.-]*")
_FIELDS = ("Package", "Source", "Version", "Depends", "Provides", *_BUILD_FIELDS)
_OTHER_LANGUAGES = ("librust", "libghc", "golang", "python", "libpython")
_LIBRARY = re.compile(
    r"(?:lib(?!js-|python|c6|gcc|stdc|atomic|gomp)|zlib)(?!.*-(?:dev|bin|data|common|tools)$)"
)
# The same project under the name of one of its builds, such as NAME-binary.
_VARIANT = re.compile(r"(?:-(?:python|contrib|headless|binary|bin|ce))+$|^python-")


@frozen
class Library:
    development: str
    """The package to build with."""
    runtime: tuple[str, ...]
    """Its libraries that Debian's build uses."""
    brings: tuple[str, ...] = ()
    """The libraries that those need in turn."""
    headers_in: tuple[str, ...] = ()
    """The packages that hold its headers, since `development` may only depend on them."""
    is_indirect: bool = False
    """Used by a C library that is built from the same source, and perhaps not by the Python project."""
    is_split_off: bool = False
    """Used by a part of the project that Debian packages apart, as python3-gi-cairo is of PyGObject."""


@frozen
class Packaging:
    libraries: tuple[Library, ...] = ()
    tools: tuple[str, ...] = ()
    runtime_libraries: tuple[str, ...] = ()
    """The library packages that it depends on. A pure wrapper opens these."""
    companions: tuple[str, ...] = ()
    """What it depends on besides libraries and Python, such as a program or a library's plug-ins."""
    version: str = ""
    """The project's release that Debian packages."""
    python_build_depends: tuple[str, ...] = ()
    """The Python packages that Debian builds it with, most of them for its tests."""


def debian_packaging(roots: Roots, project: str) -> Packaging | None:
    """None if Debian lacks the project, or if the archive's lists can't be had."""
    failed = cache_key("no packaging", archive_key(roots.target))
    if roots.cache.recall(failed, _RETRY_SECONDS) is not None:
        return None
    try:
        table = _table(roots)
    except ArchiveError as error:
        roots.progress(f"Debian's packaging was not looked up: {error.cause}")
        roots.cache.remember(failed, error.cause)
        return None
    name = canonicalize_name(project)
    entry = table.get(name, table.get(_VARIANT.sub("", name)))
    return None if entry is None else from_json(Packaging, entry)


def _table(roots: Roots) -> Mapping[str, object]:
    contents = FileIndex(roots).contents

    def make(folder: Path) -> None:
        roots.progress(f"indexing Debian's Python packages for {roots.target.name}")
        binaries = read_stanzas(roots.apt.package_lists(), _FIELDS)
        archive = Archive(binaries, read_stanzas(roots.apt.source_lists(), _FIELDS))
        owners = (pair for path in contents for pair in matching_lines(path, _METADATA))
        (folder / _TABLE).write_text(json.dumps(to_json(archive.projects(owners))))

    places = [str(path.relative_to(roots.cache.path)) for path in contents]
    key = cache_key(archive_key(roots.target), places, _VERSION)
    return _read_table(roots.cache.entry("packaging", key, make) / _TABLE)


@functools.lru_cache(maxsize=1)
def _read_table(path: Path) -> Mapping[str, object]:
    table: dict[str, object] = json.loads(path.read_text())
    return table


class Archive:
    """The relations between an archive's Python, library and development packages."""

    def __init__(self, binaries: Iterable[Mapping[str, str]], sources: Iterable[Mapping[str, str]]) -> None:
        self._depends: dict[str, list[str]] = {}
        self._source: dict[str, str] = {}
        self._versions: dict[str, str] = {}
        self._providers: dict[str, str] = {}
        self._development: dict[str, list[str]] = {}
        for stanza in binaries:
            name = stanza.get("Package", "")
            is_development = name.endswith("-dev") and not name.startswith(_OTHER_LANGUAGES)
            if (
                is_development
                or name.startswith("python3-")
                or (_LIBRARY.match(name) and "-perl" not in name)
            ):
                self._depends[name] = first_choices(stanza.get("Depends", ""))
                self._source[name] = source_of(stanza)
                self._versions[name] = stanza.get("Version", "")
            if is_development:
                self._development.setdefault(self._source[name], []).append(name)
                self._providers |= dict.fromkeys(first_choices(stanza.get("Provides", "")), name)
        wanted = {source for name, source in self._source.items() if name.startswith("python3-")}
        self._build_depends: dict[str, list[str]] = {}
        self._python_build_depends: dict[str, list[str]] = {}
        for stanza in (each for each in sources if each.get("Package") in wanted):
            common, compiled, pure = (stanza.get(field, "") for field in _BUILD_FIELDS)
            self._build_depends[stanza["Package"]] = first_choices(f"{common},{compiled}")
            self._python_build_depends[stanza["Package"]] = _PYTHON_PACKAGE.findall(
                f"{common},{compiled},{pure}"
            )

    def projects(self, owners: Iterable[tuple[str, str]]) -> dict[str, Packaging]:
        """`owners` has each project with metadata in the archive, and its packages as Contents has them."""
        packages: dict[str, str] = {}
        for project, holders in owners:
            for holder in holders.split(","):
                name, package = canonicalize_name(project), holder.rpartition("/")[2]
                if package.startswith("python3-") and package in self._depends:
                    packages[name] = min(packages.get(name, package), package, key=len)
        # A package without metadata goes by its own name. One with metadata is known to be that project's.
        known = set(packages.values())
        for package in self._depends:
            if package.startswith("python3-") and package not in known:
                packages.setdefault(canonicalize_name(package.removeprefix("python3-")), package)
        parts: dict[str, list[str]] = {}
        for package in self._depends.keys() - known:
            for whole in self._depends[package]:
                if (
                    package.startswith(f"{whole}-")
                    and whole in known
                    and self._source[whole] == self._source[package]
                ):
                    parts.setdefault(whole, []).append(package)
        return {name: self._packaging(x, sorted(parts.get(x, ()))) for name, x in packages.items()}

    def _packaging(self, package: str, parts: list[str]) -> Packaging:
        source = self._source[package]
        needed = self._build_depends.get(source, [])
        direct = self._libraries_of(self._with_siblings(package, "python3-"))
        own = [name for name in direct if self._source[name] == source]
        indirect = self._libraries_of(each for name in own for each in self._with_siblings(name, "lib"))
        libraries = [
            *self._suppliers([name for name in direct if name not in own], needed, is_indirect=False),
            *self._suppliers([x for x in indirect if self._source[x] != source], needed, is_indirect=True),
        ]
        of_parts = [x for x in self._libraries_of(parts) if x not in direct and self._source[x] != source]
        libraries += [
            replace(x, is_split_off=True) for x in self._suppliers(of_parts, needed, is_indirect=False)
        ]
        tools = ["swig"] if "swig" in needed else []
        tools += ["gfortran"] if any(name.startswith("libgfortran") for name in direct) else []
        companions = [name for name in self._depends[package] if not name.startswith(("python", "lib"))]
        version = upstream_version(self._versions[package])
        for_tests = tuple(self._python_build_depends.get(source, ()))
        return Packaging(tuple(libraries), tuple(tools), tuple(direct), tuple(companions), version, for_tests)

    def _with_siblings(self, package: str, prefix: str) -> list[str]:
        """The package, and those of the same source that it depends on. It may be a mere metapackage."""
        found = [package]
        for name in found:
            found += [
                each
                for each in self._depends[name]
                if each.startswith(prefix) and self._source.get(each) == self._source[package]
                if each not in found
            ]
        return found

    def _libraries_of(self, packages: Iterable[str]) -> list[str]:
        needed = (name for package in packages for name in self._depends[package])
        return [name for name in dict.fromkeys(needed) if _LIBRARY.match(name) and name in self._depends]

    def _suppliers(
        self, runtime: list[str], build_depends: list[str], *, is_indirect: bool
    ) -> Iterator[Library]:
        """The build dependencies that supply the libraries. For the rest, their own development packages."""
        named = [x if x in self._depends else self._providers.get(x, "") for x in build_depends]
        related = [x for name in runtime for x in self._development.get(self._source[name], [])]
        left = list(runtime)
        for candidate in [*(x for x in named if x.endswith("-dev")), *sorted(related, key=len)]:
            holders = self._holders(candidate)
            if supplied := [name for name in self._libraries_of(holders) if name in left]:
                left = [name for name in left if name not in supplied]
                if not supplied[0].startswith("libgfortran"):
                    brings = tuple(self._libraries_of(supplied))
                    yield Library(candidate, tuple(supplied), brings, tuple(holders), is_indirect)

    def _holders(self, development: str, depth: int = 3) -> list[str]:
        """The package itself or, if it has no library of its own, those that it stands for."""
        if self._libraries_of([development]) or not depth:
            return [development]
        inner = (x for x in self._depends[development] if x.endswith("-dev") and x in self._depends)
        return [holder for name in inner for holder in self._holders(name, depth - 1)]
