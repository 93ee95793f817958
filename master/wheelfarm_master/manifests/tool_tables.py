"""What [tool.uv] and [tool.pdm] say about sources, indexes and overrides."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfarm_common.index_pages.listing import read_version
from wheelfarm_common.model.errors import UsageError
from wheelfarm_master.manifests import poetry
from wheelfarm_master.manifests.documents import Document, Table
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.locations import Location, is_piwheels
from wheelfarm_master.manifests.requirements import Device, Entry, applies, normalised


class UvSources:
    """[tool.uv.sources]. A member of a workspace also has those of the workspace's root."""

    def __init__(self, document: Document, manifest: ManifestDraft) -> None:
        self._manifest = manifest
        self._documents = list(dict.fromkeys([document, _workspace_root(document) or document]))
        self._sources = [each.by_name("tool", "uv", "sources") for each in self._documents]

    def apply(self, entry: Entry, device: Device) -> Entry:
        for document, sources in zip(self._documents, self._sources, strict=True):
            if entry.name in sources:
                tables = document.one_or_more(sources, entry.name, dict)
                table = next((each for each in tables if self._holds(document, each, device)), None)
                return self._with_source(entry, document, table) if table else entry
        return entry

    def _holds(self, document: Document, table: Table, device: Device) -> bool:
        chosen = {"extra": self._manifest.extras, "group": self._manifest.groups}
        is_chosen = all(canonicalize_name(str(table[key])) in chosen[key] for key in chosen if key in table)
        return is_chosen and applies(document.get(table, "marker", str), device)

    def _with_source(self, entry: Entry, document: Document, table: Table) -> Entry:
        if location := document.location(table):
            return replace(entry, location=location)
        if table.get("workspace"):
            return replace(entry, location=Location("path", str(self._member(entry.name or ""))))
        name = document.get(table, "index", str)
        for each in self._documents:
            for index in each.each(each.table("tool", "uv"), "index", dict):
                if index.get("name") == name:
                    return replace(entry, index=each.get(index, "url", str))
        raise ValueError(
            f"Can't build {entry.name}: it comes from the index {name!r}, which no [[tool.uv.index]] defines."
            " Define it."
        )

    def _member(self, name: str) -> Path:
        root = self._documents[-1]
        for folder in (root.folder, *_members(root)):
            member = root.beside(str(folder.absolute() / "pyproject.toml"))
            if member and canonicalize_name(member.get(member.table("project"), "name", str)) == name:
                return folder.resolve()
        raise ValueError(f"No member of the workspace is named {name}. Check [tool.uv.workspace].")


def _members(root: Document) -> Iterator[Path]:
    for pattern in root.each(root.table("tool", "uv", "workspace"), "members", str):
        if pattern.strip("./") and not pattern.startswith("/"):
            yield from sorted(root.folder.glob(pattern))


def _workspace_root(document: Document) -> Document | None:
    """As in uv, only the nearest project above can be it."""
    if "workspace" in document.table("tool", "uv"):
        return None
    folder = document.folder.resolve()
    paths = (parent / "pyproject.toml" for parent in folder.parents)
    path = next((each for each in paths if os.access(each, os.R_OK)), None)
    root = document.beside(str(path)) if path and b"workspace" in path.read_bytes() else None
    return root if root and folder in map(Path.resolve, _members(root)) else None


def read_overrides(document: Document, manifest: ManifestDraft) -> None:
    uv, overrides, folders = document.table("tool", "uv"), manifest.overrides, [document.folder]
    sources = UvSources(document, manifest)
    for item in document.get(uv, "override-dependencies", list):
        rules, texts = overrides.replaced, [str(item)]
        if isinstance(item, dict):
            rules = overrides.scoped.setdefault(scope_of(document, item), {})
            texts = document.each(item, "dependencies", str)
        for text in texts:
            origin = document.origin_of(text)
            if (entry := manifest.parse(text, origin, folders)) and entry.name:
                with manifest.reporting(origin, entry.name):
                    rules.setdefault(entry.name, []).append(sources.apply(entry, manifest.devices[0]))
    resolution = document.table("tool", "pdm", "resolution")
    excluded = document.get(uv, "exclude-dependencies", list) + document.each(resolution, "excludes", str)
    read_exclusions(document, excluded, manifest)
    versions = document.get(resolution, "overrides", dict)
    for name in versions:
        value = document.get(versions, name, str).strip()
        joint = " @ " if "://" in value else "==" if value[:1].isdigit() else ""
        if entry := manifest.parse(name + joint + value, document.origin_of(name), folders):
            overrides.versions[canonicalize_name(name)] = entry
    bind_pdm_sources(document, manifest)
    manifest.prereleases |= uv.get("prerelease") == "allow" or resolution.get("allow-prereleases") is True


def read_exclusions(document: Document, items: list[object], manifest: ManifestDraft) -> None:
    for item in items:
        if isinstance(item, dict):
            scope, excluded = scope_of(document, item), manifest.overrides.excluded
            excluded[scope] = normalised(
                [*excluded.get(scope, ()), *document.each(item, "dependencies", str)]
            )
        else:
            manifest.overrides.replaced[canonicalize_name(str(item))] = []


def scope_of(document: Document, table: Table) -> tuple[str, Version | None]:
    """The project, and maybe the release, to whose dependencies uv applies an override or an exclusion."""
    package = document.get(table, "package", dict)
    name, version = document.get(package, "name", str), document.get(package, "version", str)
    if not name or (version and not read_version(version)):
        raise UsageError(f"In {document.path}, a `package` lacks a name or a valid version", "Correct it.")
    return canonicalize_name(name), read_version(version)


def bind_pdm_sources(document: Document, manifest: ManifestDraft) -> None:
    for source in document.each(document.table("tool", "pdm"), "source", dict):
        for pattern in normalised(document.each(source, "include_packages", str)):
            manifest.overrides.indexes.append((pattern, _pdm_url(document, source)))


def _pdm_url(document: Document, source: Table) -> str:
    """The URL may be in the user's own configuration of PDM."""
    return document.first(source, "url", "name")


def default_index(document: Document, manifest: ManifestDraft, *, has_hashes: bool = False) -> str:
    """A private index from which the project's tool could take any dependency. Else piwheels, or nothing."""
    searched = (_uv_indexes(document), _pdm_indexes(document), poetry.searched_indexes(document))
    for urls in searched:
        private = [url for url in urls if url and manifest.indexes.is_private(url)]
        if private == urls or (private and not has_hashes):
            return private[0]
    return next((url for urls in searched for url in urls if is_piwheels(url)), "")


def _uv_indexes(document: Document) -> list[str]:
    """Those of the project, its workspace, their uv.toml, and the tables for `uv pip`."""
    projects = dict.fromkeys([document, _workspace_root(document) or document])
    tables = [project.table("tool", "uv") for project in projects]
    tables += [file.top for project in projects if (file := project.beside("uv.toml"))]
    urls = [""]
    for uv in (*tables, *(document.get(table, "pip", dict) for table in tables)):
        indexes = [each for each in document.each(uv, "index", dict) if not each.get("explicit")]
        urls += [document.get(each, "url", str) for each in indexes]
        urls += [document.get(uv, "index-url", str), *document.each(uv, "extra-index-url", str)]
        urls += document.each(uv, "find-links", str)
    return urls


def _pdm_indexes(document: Document) -> list[str]:
    sources = document.each(document.table("tool", "pdm"), "source", dict)
    default = next((document.get(each, "url", str) for each in sources if each.get("name") == "pypi"), "")
    others = [each for each in sources if each.get("name") != "pypi" and not each.get("include_packages")]
    return [default, *(_pdm_url(document, each) for each in others)]
