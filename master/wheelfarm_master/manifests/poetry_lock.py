"""poetry.lock. From version 2.1 each entry has its groups and markers. Before that, only edges have them."""

import re

from packaging.utils import canonicalize_name

from wheelfarm_common.system.user_files import read_text
from wheelfarm_master.manifests.lock_graph import Edge, Locked, foreign_source, reachable, unreferenced
from wheelfarm_master.manifests.manifest import Manifest, applies, parse_requirement
from wheelfarm_master.manifests.poetry_syntax import alternatives, as_edge
from wheelfarm_master.manifests.pyproject import declared_dependencies
from wheelfarm_master.manifests.toml_document import Document, Table

_INDEXES = ("", "legacy", "pypi")


def read_poetry_lock(document: Document, manifest: Manifest) -> None:
    manifest.offer("extra", document.table("extras"))
    tables = {_entry(document, table, origin): table for table, origin in document.entries("package")}
    if any("groups" in table or "markers" in table for table in tables.values()):
        _read_flat(document, tables, manifest)
    else:
        _read_graph(document, tables, manifest)


def _entry(document: Document, table: Table, origin: str) -> Locked:
    source_type = document.get(document.get(table, "source", dict), "type", str).lower()
    name, version = document.get(table, "name", str), document.get(table, "version", str)
    if source_type in _INDEXES:
        return Locked(name, version, origin)
    # Upstream's project of the same name may be someone else's.
    return Locked(name, version, origin, foreign_source([source_type]) or "from a source that is no index")


def _read_flat(document: Document, tables: dict[Locked, Table], manifest: Manifest) -> None:
    for entry, table in tables.items():
        groups = document.each(table, "groups", str) or ["main"]
        manifest.offer("group", groups)
        chosen = [group for group in groups if canonicalize_name(group) in {"main", *manifest.groups}]
        by_group = table.get("markers")
        if not isinstance(by_group, dict):
            by_group = dict.fromkeys(groups, by_group or "")
        markers = [document.get(by_group, group, str) for group in chosen]
        for target in manifest.targets:
            with manifest.reporting(entry.origin):
                if any(applies(marker, target, manifest.extras) for marker in markers):
                    entry.pin(manifest, target)


def _read_graph(document: Document, tables: dict[Locked, Table], manifest: Manifest) -> None:
    for entry, table in tables.items():
        with manifest.reporting(entry.origin):
            entry.edges = _edges(document, table)
    entries = list(tables)
    roots = _declared_roots(document, manifest)
    # A project file that asks for what was never locked is not the one that the lock was made from.
    if not roots or not _names([root.name for root in roots]) <= _names([entry.name for entry in entries]):
        roots = _guessed_roots(document, tables, manifest)
    for target in manifest.targets:
        for entry in reachable(entries, roots, target):
            entry.pin(manifest, target)


def _edges(document: Document, table: Table) -> dict[str, list[Edge]]:
    dependencies, extras = document.get(table, "dependencies", dict), document.get(table, "extras", dict)
    members = {extra: _names(document.each(extras, extra, str)) for extra in extras}
    edges: dict[str, list[Edge]] = {}
    for name in dependencies:
        for alternative in alternatives(document, dependencies, name):
            needing = [extra for extra in extras if canonicalize_name(name) in members[extra]]
            for extra in needing if alternative.get("optional") else [""]:
                edges.setdefault(canonicalize_name(extra), []).append(as_edge(document, name, alternative))
    return edges


def _names(requirements: list[str]) -> set[str]:
    return {canonicalize_name(re.split(r"[^\w.-]", text, maxsplit=1)[0]) for text in requirements}


def _declared_roots(document: Document, manifest: Manifest) -> list[Edge]:
    """What the pyproject.toml beside the lock asks for."""
    path = document.path.with_name("pyproject.toml")
    roots = []
    if path.is_file():
        for declared in declared_dependencies(Document(path, read_text(path)), manifest):
            with manifest.reporting(declared.origin):
                requirement = parse_requirement(declared.text)
                marker = str(requirement.marker or "")
                roots.append(
                    Edge(requirement.name, str(requirement.specifier), marker, [*requirement.extras])
                )
    return roots


def _guessed_roots(document: Document, tables: dict[Locked, Table], manifest: Manifest) -> list[Edge]:
    extras = document.table("extras")
    chosen = [extra for extra in extras if canonicalize_name(extra) in manifest.extras]
    optional = [Edge(name) for extra in chosen for name in _names(document.each(extras, extra, str))]
    categories = {
        entry.name: document.get(table, "category", str) or "main" for entry, table in tables.items()
    }
    manifest.offer("group", categories.values())
    left_out = {entry.name for entry, table in tables.items() if table.get("optional")}
    left_out |= {name for name, category in categories.items() if category not in {"main", *manifest.groups}}
    roots = [edge for edge in unreferenced(list(tables)) if edge.name not in left_out]
    # The lock has an optional edge only because the project asked for its extra.
    every_extra = [extra for entry in tables for extra in entry.edges]
    return [Edge(edge.name, extras=every_extra) for edge in roots + optional]
