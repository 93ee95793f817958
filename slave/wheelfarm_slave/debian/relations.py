"""Debian's control files, and the relations between the packages that they describe."""

import gzip
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path

from wheelfarm_slave.roots.unpacking import STATUS
from wheelfarm_slave.sandbox.root import Root

_NAME = re.compile(r"\s*([a-z0-9][a-z0-9+.-]*)")

Show = Callable[[list[str]], str]
"""Gives an archive's control paragraphs of those packages."""


def read_stanzas(files: Iterable[Path], fields: Collection[str]) -> Iterator[dict[str, str]]:
    """From lists that may be in gzip."""
    for path in files:
        opener = gzip.open if path.suffix == ".gz" else open
        with opener(path, "rt", encoding="latin-1") as lines:
            yield from parse_stanzas(lines, fields)


def parse_stanzas(lines: Iterable[str], fields: Collection[str]) -> Iterator[dict[str, str]]:
    """Those fields of each paragraph. A field may go on over indented lines."""
    starts = tuple(f"{name}:" for name in fields)
    stanza: dict[str, str] = {}
    name = None
    for line in lines:
        if line.startswith(starts):
            name, _, value = line.partition(":")
            stanza[name] = value.strip()
        elif name and line.startswith(" "):
            stanza[name] += f"\n{line.strip()}"
        else:
            name = None
            if line == "\n" and stanza:
                yield stanza
                stanza = {}
    if stanza:
        yield stanza


def first_choices(relations: str) -> list[str]:
    """The packages of a field such as Depends, without those that only tests or documentation need."""
    wanted = (each for each in relations.split(",") if "!nocheck" not in each and "!nodoc" not in each)
    return list(dict.fromkeys(name[1] for each in wanted if (name := _NAME.match(each))))


def source_of(stanza: Mapping[str, str]) -> str:
    """The source package of a binary one. The field is left out where both have one name."""
    return stanza.get("Source", stanza["Package"]).partition(" ")[0]


def upstream_version(version: str) -> str:
    """The numbers that the library's authors gave it: 1.42.0 for 1:1.42.0+dfsg-8."""
    numbers = re.match(r"(?:\d+:)?(\d+(?:\.\d+)*)", version)
    return numbers[1] if numbers else ""


def version_order(version: str) -> tuple[int, ...]:
    """A key under which 1.0 and 1 are equal."""
    return tuple(map(int, re.sub(r"(?:\.0+)+$", "", upstream_version(version) or "0").split(".")))


def installed_sources(root: Root) -> dict[str, tuple[str, str]]:
    """The source package of each package in the root, with its version where that is not the package's."""
    return {
        stanza["Package"]: (source_of(stanza), stanza.get("Source", "").partition(" ")[2].strip("()"))
        for stanza in _installed(root, "Source")
    }


def installed_dependencies(root: Root) -> dict[str, list[str]]:
    """What each package in the root depends on directly."""
    return {
        stanza["Package"]: first_choices(f"{stanza.get('Pre-Depends', '')},{stanza.get('Depends', '')}")
        for stanza in _installed(root, "Depends", "Pre-Depends")
    }


def dependency_closure(dependencies: Mapping[str, Collection[str]], package: str) -> set[str]:
    """The package, with all that it depends on."""
    found, pending = set(), [package]
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += dependencies.get(name, ())
    return found


def development_packages_in_use(
    candidates: Collection[str], package: str, show_own: Show, show_later: Show
) -> list[str]:
    """Of a source's build dependencies, those that the libraries of a -dev package are linked with.

    The others serve its programs and plug-ins. One that has no shared library may be in use, and stays.
    """
    used: set[str] = set()
    for show in (show_own, show_later):
        libraries = _libraries_below(_libraries_below([package], show), show)
        used.update(source_of(stanza) for stanza in _shown(libraries, show))
    return [
        stanza["Package"]
        for stanza in _shown(candidates, show_own)
        if source_of(stanza) in used or not _libraries_in(stanza)
    ]


def _libraries_below(packages: Collection[str], show: Show) -> set[str]:
    return {name for stanza in _shown(packages, show) for name in _libraries_in(stanza)}


def _libraries_in(stanza: Mapping[str, str]) -> list[str]:
    names = first_choices(stanza.get("Depends", ""))
    return [name for name in names if name.startswith(("lib", "zlib")) and not name.endswith("-dev")]


def _shown(packages: Collection[str], show: Show) -> Iterator[dict[str, str]]:
    lines = show(sorted(packages)).splitlines(keepends=True) if packages else []
    return parse_stanzas(lines, ("Package", "Source", "Depends"))


def brought_by_python(root: Root) -> set[str]:
    """Debian's python3 with all that it depends on. A device with another Python is sure only of libc.

    Devices that run an image have all that is in it.
    """
    if root.target.image:
        return root.packages.keys() - root.added.keys()
    base = "libc6" if root.target.python_archive else "python3"
    return dependency_closure(installed_dependencies(root), base)


def _installed(root: Root, *fields: str) -> Iterator[dict[str, str]]:
    status = root.locate(STATUS)
    return read_stanzas([status] if status else [], ["Package", *fields])
