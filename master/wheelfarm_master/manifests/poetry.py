"""Poetry's way to write dependencies. poetry-core reads the constraints, and is slow to import."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfarm_master.manifests.documents import Document, Table
from wheelfarm_master.manifests.requirements import (
    Alternatives,
    Entry,
    intersection,
    normalised,
    parse_requirement,
    with_all_extras,
)

if TYPE_CHECKING:
    from poetry.core.constraints.version import VersionConstraint

_CONDITIONS = ("version", "python", "platform", "markers")


def alternatives(document: Document, dependencies: Table, name: str) -> list[Table]:
    """A dependency is a constraint, a table, or a list of tables for different platforms."""
    value = dependencies[name]
    return [{"version": value}] if isinstance(value, str) else document.one_or_more(dependencies, name, dict)


def as_entry(document: Document, name: str, table: Table) -> Entry:
    """A ValueError says that a constraint is malformed."""
    from poetry.core.factory import Factory

    conditions = {key: document.get(table, key, str) for key in _CONDITIONS if key in table}
    try:
        dependency = Factory.create_dependency(name, conditions)
    except (ValueError, RuntimeError, AssertionError):
        shown = ", ".join(f"{key} = {value!r}" for key, value in conditions.items())
        raise ValueError(f"Poetry can't read the dependency {name}, with {shown}. Correct it.") from None
    marker = "os_name == ''" if dependency.marker.is_empty() else str(dependency.marker)
    return Entry(
        name=parse_requirement(name).name,
        specifier=intersection([_specifier(dependency.constraint)], bool(table.get("allow-prereleases"))),
        extras=normalised(document.each(table, "extras", str)),
        marker=with_all_extras(marker),
        location=document.location(table),
        index=_index(document, document.get(table, "source", str)),
    )


def _specifier(constraint: "VersionConstraint") -> SpecifierSet:
    from poetry.core.constraints.version import Version, VersionUnion

    if constraint.is_empty():
        return SpecifierSet("<0")
    if isinstance(constraint, VersionUnion) and "||" in str(constraint):
        ranges = tuple(map(_specifier, constraint.ranges))
        return Alternatives("", [ranges])
    if isinstance(constraint, Version):
        return SpecifierSet(f"=={constraint}")
    return SpecifierSet("" if constraint.is_any() else str(constraint))


def _index(document: Document, source: str) -> str:
    for each in _sources(document):
        if source and document.get(each, "name", str).lower() == source.lower():
            return document.get(each, "url", str)
    if source and source.lower() != "pypi":
        raise ValueError(f"No [[tool.poetry.source]] is named {source!r}. Add it, or correct the name.")
    return ""


def _sources(document: Document) -> list[Table]:
    return document.each(document.table("tool", "poetry"), "source", dict)


def searched_indexes(document: Document) -> list[str]:
    """Where Poetry looks for a dependency that names no source. An empty URL is the public index."""
    priorities = [
        (document.get(each, "url", str), each.get("priority", "secondary" if each.get("secondary") else ""))
        for each in _sources(document)
    ]
    # One primary source switches the public index off.
    primary = [url for url, priority in priorities if priority in ("", "primary", "default")] or [""]
    # A supplemental one is searched only for a project that the others lack.
    return primary + [url for url, priority in priorities if priority == "secondary"]


def enriched(entry: Entry, own: Sequence[Entry]) -> Iterator[Entry]:
    """A standard requirement, narrowed by the entries of that name in Poetry's own table."""
    from poetry.core.version.markers import parse_marker

    def overlaps(other: Entry) -> bool:
        markers = (entry.marker, other.marker)
        if not all(markers) or "extras" in "".join(markers):
            return True
        return not parse_marker(entry.marker).intersect(parse_marker(other.marker)).is_empty()

    for other in list(filter(overlaps, own)) or [Entry(entry.name)]:
        yield replace(
            entry.also_if(other.marker),
            specifier=intersection([entry.specifier, other.specifier]),
            location=entry.location or other.location,
            index=other.index,
        )


def group_tables(document: Document) -> dict[str, Table]:
    """Poetry's groups by name, each with its `dependencies` and `include-groups`."""
    groups = document.by_name("tool", "poetry", "group")
    tables = {name: document.get(groups, name, dict) for name in groups}
    if legacy := document.table("tool", "poetry", "dev-dependencies"):
        dev = tables.get(canonicalize_name("dev"), {})
        tables["dev"] = dev | {"dependencies": legacy | document.get(dev, "dependencies", dict)}
    return tables
