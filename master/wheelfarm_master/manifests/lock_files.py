"""The lock files in TOML: pylock.toml, uv.lock, poetry.lock and pdm.lock.

Some are flat, with each entry's markers and groups beside it. The others are graphs, which are walked from
the project along the edges that hold on a device.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from wheelfarm_common.model.errors import UsageError
from wheelfarm_master.manifests import poetry, tool_tables
from wheelfarm_master.manifests.documents import Document, Table
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.locations import (
    KnownIndexes,
    Location,
    git_location,
    location_in,
    other_version_control,
)
from wheelfarm_master.manifests.project_files import declared_dependencies
from wheelfarm_master.manifests.requirements import (
    Device,
    Entry,
    Hashes,
    applies,
    names_in,
    normalised,
    parse_requirement,
    with_all_extras,
)

_Source = Location | str
"""An own source, or an index's URL, which is empty when the file does not say."""


@dataclass(eq=False)
class _Locked:
    table: Table
    origin: str
    name: str
    version: str
    marker: str = ""
    edges: dict[str, list[Entry]] = field(default_factory=dict)
    """Its dependencies under "", and those of each extra under the extra's name."""


@dataclass
class _Lock:
    document: Document
    manifest: ManifestDraft
    source_of: Callable[[Document, Table], _Source]
    hashes_of: Callable[[Document, Table], Hashes | None]

    def entries(self, key: str) -> list[_Locked]:
        get = self.document.get
        return [
            _Locked(table, origin, canonicalize_name(get(table, "name", str)), get(table, "version", str))
            for table, origin in self.document.entries(key)
        ]

    def pin_where(self, locked: _Locked, markers: Sequence[str], groups: Collection[str] = ()) -> None:
        """Pin the entry on the devices for which any of the markers holds."""
        with self.manifest.reporting(locked.origin):
            extras, devices = self.manifest.extras, self.manifest.devices
            self.pin(locked, [on for on in devices if any(applies(m, on, extras, groups) for m in markers)])

    def pin(self, locked: _Locked, devices: Sequence[Device]) -> None:
        if not devices:
            return
        with self.manifest.reporting(locked.origin, canonicalize_name(locked.name) or None):
            if not locked.name:
                raise ValueError("This entry has no name. Generate the lock file again.")
            entry = parse_requirement(f"{locked.name}=={locked.version}" if locked.version else locked.name)
            source = self.source_of(self.document, locked.table)
            entry = replace(entry, hashes=self.hashes_of(self.document, locked.table))
            if isinstance(source, str):
                self.manifest.take(replace(entry, index=source), locked.origin, devices)
            else:
                self.manifest.take(replace(entry, location=source), locked.origin, devices)

    def reached(
        self,
        entries: Sequence[_Locked],
        roots: Callable[[Device], Iterable[Entry]],
        extras: Collection[str] = (),
    ) -> dict[_Locked, list[Device]]:
        """The devices on which an installer arrives at each entry, in the file's order."""
        by_name = defaultdict(list)
        for entry in entries:
            by_name[entry.name].append(entry)
        found: dict[_Locked, list[Device]] = {entry: [] for entry in entries}
        for device in self.manifest.devices:
            walked: dict[_Locked, set[str]] = defaultdict(set)
            pending = [(edge, "") for edge in roots(device)]
            while pending:
                edge, within = pending.pop()
                for entry in _ends(edge, by_name[edge.name or ""], device, {within, *extras}):
                    for extra in {"", *edge.extras} - walked[entry]:
                        walked[entry].add(extra)
                        pending += [(each, extra) for each in entry.edges.get(extra, ())]
            for entry in walked:
                found[entry].append(device)
        return found

    def walk_from_project(self, entries: Sequence[_Locked], guess: Callable[[], list[Entry]]) -> None:
        """Pin what the pyproject.toml beside the lock leads to, or else what the guessed roots lead to."""
        project = self.document.beside("pyproject.toml")
        declared = declared_dependencies(project, self.manifest) if project else {}
        # A project file that asks for what was never locked is not the one that the lock was made from.
        if declared and {each.entry.name for each in declared} <= {entry.name for entry in entries}:
            roots = [(each.entry, devices) for each, devices in declared.items()]
        else:
            roots = [(edge, self.manifest.devices) for edge in guess()]
        reached = self.reached(
            entries,
            lambda device: [edge for edge, devices in roots if device in devices],
            self.manifest.extras,
        )
        for entry, devices in reached.items():
            self.pin(entry, devices)


def _ends(edge: Entry, namesakes: Sequence[_Locked], device: Device, extras: set[str]) -> Iterable[_Locked]:
    for entry in namesakes:
        try:
            if not applies(edge.marker, device, extras):
                return
            is_meant = len(namesakes) == 1 or edge.specifier.contains(entry.version or "0", True)
            if is_meant and applies(entry.marker, device, extras):
                yield entry
        except ValueError as error:
            raise UsageError(f"{entry.origin}: {error}", "Generate the lock file again.") from None


def _unreferenced(entries: Sequence[_Locked], more_edges: Iterable[Entry] = ()) -> list[Entry]:
    """Edges to the entries that nothing depends on, which the lock's project must have asked for."""
    edges = [*more_edges, *(edge for entry in entries for group in entry.edges.values() for edge in group)]
    referenced = {edge.name for edge in edges}
    return [Entry(canonicalize_name(entry.name)) for entry in entries if entry.name not in referenced]


def _hashes(digests: Iterable[str], *, covers_sdist: bool) -> Hashes | None:
    found = frozenset(digest.lower() for digest in digests if digest)
    return Hashes(found, covers_sdist) if found else None


def _file_hashes(document: Document, table: Table) -> Hashes | None:
    """From a list of files, as Poetry and PDM write it."""
    files = document.each(table, "files", dict)
    has_sdist = any(not document.first(file, "file", "url").endswith((".whl", ".egg")) for file in files)
    return _hashes((document.get(file, "hash", str) for file in files), covers_sdist=has_sdist)


def read_pylock(document: Document, manifest: ManifestDraft) -> None:
    top = document.top
    lock = _Lock(document, manifest, partial(_pylock_source, manifest.indexes), _pylock_hashes)
    if not (version := str(top.get("lock-version", "1.0"))).startswith("1."):
        raise UsageError(f"{document.path} has lock-version {version[:20]}", "Export it as version 1.")
    manifest.offer("extra", document.each(top, "extras", str))
    manifest.offer("group", document.each(top, "dependency-groups", str))
    groups = manifest.groups | normalised(document.each(top, "default-groups", str))
    for entry in lock.entries("packages"):
        entry.version = entry.version or _version_from_files(document, entry.table)
        lock.pin_where(entry, [document.get(entry.table, "marker", str)], groups)


def _pylock_source(indexes: KnownIndexes, document: Document, table: Table) -> _Source:
    if vcs := document.get(table, "vcs", dict):
        if (system := document.get(vcs, "type", str)) != "git":
            raise other_version_control(system)
        url = document.get(vcs, "url", str) or str(
            (document.folder / document.get(vcs, "path", str)).resolve()
        )
        ref = document.first(vcs, "commit-id", "requested-revision")
        return git_location(url, ref, document.get(vcs, "subdirectory", str))
    sdist = document.get(table, "sdist", dict)
    url = document.get(sdist, "url", str)
    is_local = "index" not in table and (url.startswith("file:") or ("path" in sdist and not url))
    place = document.get(table, "directory", dict) or document.get(table, "archive", dict)
    if place := place or (sdist if is_local else {}):
        address = document.first(place, "path", "url")
        return location_in(document.folder, address, document.get(place, "subdirectory", str))
    # `pip lock` names no index, so only a file's address tells where it is from.
    file = next(filter(None, [sdist, *document.each(table, "wheels", dict)]), {})
    return document.get(table, "index", str) or indexes.index_of_file(document.first(file, "url", "path"))


def _pylock_hashes(document: Document, table: Table) -> Hashes | None:
    sources = [document.get(table, key, dict) for key in ("sdist", "archive")]
    tables = [
        document.get(file, "hashes", dict) for file in (*sources, *document.each(table, "wheels", dict))
    ]
    digests = (f"{name}:{digest}" for hashes in tables for name, digest in hashes.items())
    return _hashes(digests, covers_sdist=any(tables[:2]))


def _version_from_files(document: Document, table: Table) -> str:
    for file in [*document.each(table, "wheels", dict), document.get(table, "sdist", dict)]:
        filename = unquote(document.first(file, "name", "url", "path").partition("#")[0].rpartition("/")[2])
        with contextlib.suppress(ValueError):
            parse = parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename
            return str(parse(filename)[1])
    return ""


def read_uv_lock(document: Document, manifest: ManifestDraft) -> None:
    lock, workspace = _Lock(document, manifest, _uv_source, _uv_hashes), document.table("manifest")
    entries, members = lock.entries("package"), []
    member_names = normalised(document.each(workspace, "members", str))
    # A script, or a workspace without a project at its root, has its needs here.
    roots = _uv_edges(document, workspace, "requirements")
    groups = [_uv_edges_by_name(document, workspace, "dependency-groups")]
    for entry in entries:
        markers = document.each(entry.table, "resolution-markers", str)
        entry.marker = with_all_extras(" or ".join(f"({marker})" for marker in markers))
        entry.edges = _uv_edges_by_name(document, entry.table, "optional-dependencies")
        entry.edges[""] = _uv_edges(document, entry.table, "dependencies")
        if entry.name in member_names or _is_uv_root(document, entry):
            members.append(entry)
    # As in `uv sync`, a project at the root stands for itself, and a workspace without one for all members.
    projects = [entry for entry in members if _is_uv_root(document, entry)] or members
    for entry in projects:
        roots.append(Entry(canonicalize_name(entry.name), extras=manifest.extras))
        groups.append(_uv_edges_by_name(document, entry.table, "dev-dependencies"))
        manifest.offer("extra", entry.edges)
    for group in groups:
        manifest.offer("group", group)
        roots += [edge for name in manifest.groups for edge in group.get(name, [])]
    if not projects and not roots:
        roots = _unreferenced(
            entries, (edge for group in groups for edges in group.values() for edge in edges)
        )
    # uv marks the entries that belong to one side of conflicting extras or groups.
    chosen = [("extra", name) for name in manifest.extras] + [("group", name) for name in manifest.groups]
    sides = [f"{kind}-{len(each.name)}-{each.name}-{name}" for each in projects for kind, name in chosen]
    for entry, devices in lock.reached(entries, lambda _: roots, sides).items():
        if not _is_uv_root(document, entry) and "virtual" not in document.get(entry.table, "source", dict):
            lock.pin(entry, devices)
    # The pins have these in them already, but the dependencies that their wheels declare do not.
    tool_tables.read_exclusions(document, document.get(workspace, "excludes", list), manifest)
    for table in document.each(workspace, "overrides", dict):
        if "package" in table:
            rules = manifest.overrides.scoped.setdefault(tool_tables.scope_of(document, table), {})
            edges = _uv_edges(document, table, "dependencies")
        else:
            rules = manifest.overrides.replaced
            edges = _uv_edges(document, {"overrides": [table]}, "overrides")
        for edge in edges:
            if rules.get(name := canonicalize_name(edge.name or "")) != []:
                rules.setdefault(name, []).append(edge)


def _is_uv_root(document: Document, entry: _Locked) -> bool:
    source = document.get(entry.table, "source", dict)
    return "." in (source.get("editable"), source.get("virtual"))


def _uv_source(document: Document, table: Table) -> _Source:
    source = document.get(table, "source", dict)
    if url := document.get(source, "git", str):
        parts = urlsplit(url)
        subdirectory = parse_qs(parts.query).get("subdirectory", [""])[0]
        return git_location(re.split(r"[?#]", url)[0], parts.fragment, subdirectory)
    if address := document.first(source, "editable", "directory", "path", "url"):
        return location_in(document.folder, address, document.get(source, "subdirectory", str))
    return document.get(source, "registry", str)


def _uv_hashes(document: Document, table: Table) -> Hashes | None:
    files = [document.get(table, "sdist", dict), *document.each(table, "wheels", dict)]
    return _hashes((document.get(file, "hash", str) for file in files), covers_sdist="hash" in files[0])


def _uv_edges_by_name(document: Document, table: Table, key: str) -> dict[str, list[Entry]]:
    lists = document.get(table, key, dict)
    return {canonicalize_name(name): _uv_edges(document, lists, name) for name in lists}


def _uv_edges(document: Document, table: Table, key: str) -> list[Entry]:
    try:
        return [
            Entry(
                name=canonicalize_name(document.get(edge, "name", str)),
                specifier=SpecifierSet(
                    f"=={document.get(edge, 'version', str)}" if "version" in edge else ""
                ),
                extras=normalised(document.each(edge, "extra", str) + document.each(edge, "extras", str)),
                marker=with_all_extras(document.get(edge, "marker", str)),
            )
            for edge in document.each(table, key, dict)
        ]
    except ValueError as error:
        raise UsageError(f"{document.path}: {error}", "Generate the lock file again.") from None


def read_poetry_lock(document: Document, manifest: ManifestDraft) -> None:
    """From Poetry 2 each entry has its groups and markers. Before that, only edges have them."""
    lock = _Lock(document, manifest, _poetry_source, _file_hashes)
    manifest.offer("extra", document.table("extras"))
    entries, old_files = lock.entries("package"), document.by_name("metadata", "files")
    is_flat = any("groups" in entry.table or "markers" in entry.table for entry in entries)
    for entry in entries:
        entry.table.setdefault("files", old_files.get(entry.name, []))
        if is_flat:
            lock.pin_where(entry, _poetry_markers(document, entry.table, manifest))
        else:
            with manifest.reporting(entry.origin):
                entry.edges = _poetry_edges(document, entry.table)
    if not is_flat:
        lock.walk_from_project(entries, lambda: _guess_poetry_roots(document, entries, manifest))


def _poetry_source(document: Document, table: Table) -> _Source:
    source = document.get(table, "source", dict)
    kind, url = document.get(source, "type", str).lower(), document.get(source, "url", str)
    subdirectory = document.get(source, "subdirectory", str)
    if kind == "git":
        return git_location(url, document.first(source, "resolved_reference", "reference"), subdirectory)
    if kind in ("directory", "file", "url"):
        return location_in(document.folder, url, subdirectory)
    if kind not in ("", "legacy", "pypi"):
        raise other_version_control(kind)
    return url


def _poetry_markers(document: Document, table: Table, manifest: ManifestDraft) -> list[str]:
    """One for each chosen group that has the entry."""
    groups = document.each(table, "groups", str) or ["main"]
    manifest.offer("group", groups)
    by_group = table.get("markers")
    if not isinstance(by_group, dict):
        by_group = dict.fromkeys(groups, by_group or "")
    chosen = [group for group in groups if canonicalize_name(group) in {"main", *manifest.groups}]
    return [with_all_extras(document.get(by_group, group, str)) for group in chosen]


def _poetry_edges(document: Document, table: Table) -> dict[str, list[Entry]]:
    dependencies, extras = document.get(table, "dependencies", dict), document.get(table, "extras", dict)
    members = {extra: names_in(document.each(extras, extra, str)) for extra in extras}
    edges: dict[str, list[Entry]] = {}
    for name in dependencies:
        for alternative in poetry.alternatives(document, dependencies, name):
            edge = poetry.as_entry(document, name, alternative | {"source": ""})
            needing = [extra for extra in extras if canonicalize_name(name) in members[extra]]
            for extra in needing if alternative.get("optional") else [""]:
                edges.setdefault(canonicalize_name(extra), []).append(edge)
    return edges


def _guess_poetry_roots(
    document: Document, entries: Sequence[_Locked], manifest: ManifestDraft
) -> list[Entry]:
    extras = document.by_name("extras")
    optional = [name for extra in manifest.extras for name in names_in(document.each(extras, extra, str))]
    categories = {entry.name: document.get(entry.table, "category", str) or "main" for entry in entries}
    manifest.offer("group", categories.values())
    left_out = {entry.name for entry in entries if entry.table.get("optional")}
    left_out |= {name for name, category in categories.items() if category not in {"main", *manifest.groups}}
    names = [edge.name or "" for edge in _unreferenced(entries) if edge.name not in left_out] + optional
    # The lock has an optional edge only because the project asked for its extra.
    every_extra = frozenset(extra for entry in entries for extra in entry.edges)
    return [Entry(canonicalize_name(name), extras=every_extra) for name in names]


def read_pdm_lock(document: Document, manifest: ManifestDraft) -> None:
    """Only the project file says which index an entry came from. PDM calls extras groups too."""
    project = document.beside("pyproject.toml")
    # Where PDM searched the public index too, each entry's hashes tell a stranger's project apart.
    index = tool_tables.default_index(project, manifest, has_hashes=True) if project else ""
    if project:
        tool_tables.bind_pdm_sources(project, manifest)
    lock = _Lock(document, manifest, lambda _, table: document.location(table) or index, _file_hashes)
    entries = lock.entries("package")
    if any("groups" in entry.table for entry in entries):
        chosen = {"default", *manifest.extras, *manifest.groups}
        for kind in ("extra", "group"):
            manifest.offer(kind, document.each(document.table("metadata"), "groups", str))
        for entry in entries:
            if chosen & normalised(document.each(entry.table, "groups", str)):
                lock.pin_where(entry, [document.get(entry.table, "marker", str)])
    else:
        graph = _pdm_graph(document, entries, manifest)
        every_extra = frozenset(extra for entry in graph for extra in entry.edges)
        lock.walk_from_project(graph, lambda: [replace(e, extras=every_extra) for e in _unreferenced(graph)])
    if project:
        tool_tables.read_overrides(project, manifest)


def _pdm_graph(document: Document, entries: Sequence[_Locked], manifest: ManifestDraft) -> list[_Locked]:
    """PDM lists a release once more for each set of its extras. Those entries become edges of the first."""
    releases: dict[tuple[str, str], _Locked] = {}
    for entry in entries:
        release = releases.setdefault((entry.name, entry.version), entry)
        texts = [text.removeprefix("-e ") for text in document.each(entry.table, "dependencies", str)]
        parsed = (manifest.parse(text, entry.origin, [document.folder]) for text in texts)
        edges = [edge for edge in parsed if edge and edge.name != entry.name]
        for extra in normalised(document.each(entry.table, "extras", str)) or [""]:
            release.edges.setdefault(extra, []).extend(edges)
    return list(releases.values())
