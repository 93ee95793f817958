"""uv.lock: a graph for every platform at once, walked from the project along the edges that hold."""

from packaging.utils import canonicalize_name

from wheelfarm_master.manifests.lock_graph import Edge, Locked, foreign_source, reachable, unreferenced
from wheelfarm_master.manifests.manifest import Manifest
from wheelfarm_master.manifests.toml_document import Document, Table


def read_uv_lock(document: Document, manifest: Manifest) -> None:
    workspace = document.table("manifest")
    member_names = document.each(workspace, "members", str)
    entries, members = [], set()
    # A script, or a workspace without a project at its root, has its needs here.
    roots = _edges(document, workspace, "requirements")
    groups = [_edges_by_name(document, workspace, "dependency-groups")]
    for table, origin in document.entries("package"):
        entry = _entry(document, table, origin)
        entries.append(entry)
        source = document.get(table, "source", dict)
        if entry.name in member_names or "." in (source.get("editable"), source.get("virtual")):
            members.add(entry)
            roots.append(Edge(entry.name, extras=tuple(manifest.extras)))
            groups.append(_edges_by_name(document, table, "dev-dependencies"))
            manifest.offer("extra", entry.edges)
    for group in groups:
        manifest.offer("group", group)
        roots += [edge for name in manifest.groups for edge in group.get(name, [])]
    roots += unreferenced(entries, (edge for group in groups for edges in group.values() for edge in edges))
    for target in manifest.targets:
        for entry in reachable(entries, roots, target):
            if entry not in members:
                entry.pin(manifest, target)


def _entry(document: Document, table: Table, origin: str) -> Locked:
    return Locked(
        name=document.get(table, "name", str),
        version=document.get(table, "version", str),
        origin=origin,
        foreign=foreign_source(document.get(table, "source", dict)),
        marker=" or ".join(f"({marker})" for marker in document.each(table, "resolution-markers", str)),
        edges=_edges_by_name(document, table, "optional-dependencies")
        | {"": _edges(document, table, "dependencies")},
    )


def _edges_by_name(document: Document, table: Table, key: str) -> dict[str, list[Edge]]:
    lists = document.get(table, key, dict)
    return {canonicalize_name(name): _edges(document, lists, name) for name in lists}


def _edges(document: Document, table: Table, key: str) -> list[Edge]:
    return [
        Edge(
            name=document.get(edge, "name", str),
            versions=f"=={document.get(edge, 'version', str)}" if "version" in edge else "",
            marker=document.get(edge, "marker", str),
            extras=document.each(edge, "extra", str) + document.each(edge, "extras", str),
        )
        for edge in document.each(table, key, dict)
    ]
