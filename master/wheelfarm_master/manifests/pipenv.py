"""Pipfile and Pipfile.lock, which write a requirement in the same way."""

from dataclasses import replace

from packaging.utils import canonicalize_name

from wheelfarm_master.manifests.documents import Document, Table
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.requirements import Entry, Hashes, normalised, parse_requirement

_NOT_CATEGORIES = ("source", "requires", "scripts", "pipenv", "pipfile", "_meta")
_GROUP_NAMES = {"packages": "", "default": "", "dev-packages": "dev", "develop": "dev"}


def read_pipenv_file(document: Document, manifest: ManifestDraft) -> None:
    sources = document.each(document.top, "source", dict)
    sources += document.each(document.table("_meta"), "sources", dict)
    manifest.prereleases |= document.table("pipenv").get("allow_prereleases") is True
    for category in (key for key in document.top if key not in _NOT_CATEGORIES):
        group = canonicalize_name(_GROUP_NAMES.get(category, category))
        manifest.offer("group", [group, category] if group else [])
        if group and manifest.groups.isdisjoint([group, canonicalize_name(category)]):
            continue
        packages = document.table(category)
        for name, value in packages.items():
            table = {"version": value} if isinstance(value, str) else document.get(packages, name, dict)
            origin = document.origin_of(name)
            with manifest.reporting(origin, canonicalize_name(name)):
                entry = _entry(document, name, table, manifest)
                manifest.take(replace(entry, index=_index(document, table, sources)), origin)


def _entry(document: Document, name: str, table: Table, manifest: ManifestDraft) -> Entry:
    version = document.get(table, "version", str).strip()
    joint = "==" if version[:1].isdigit() else " @ " if "://" in version else ""
    entry = parse_requirement(name + joint + ("" if version == "*" else version), [document.folder])
    # A marker may also be written as a key: sys_platform = "== 'linux'".
    for key in manifest.targets[0].markers.keys() & table.keys():
        entry = entry.also_if(f"{key} {document.get(table, key, str)}")
    location = document.location(table) or entry.location
    digests = frozenset(digest.lower() for digest in document.each(table, "hashes", str))
    return replace(
        entry.also_if(document.get(table, "markers", str)),
        # For a path or a file, pipenv may make the key up.
        name=None if location and location.kind != "git" and _is_made_up(name) else entry.name,
        extras=entry.extras | normalised(document.each(table, "extras", str)),
        location=location,
        hashes=Hashes(digests) if digests else None,
    )


def _is_made_up(name: str) -> bool:
    return len(name) == 7 and set(name) <= set("0123456789abcdef")


def _index(document: Document, table: Table, sources: list[Table]) -> str:
    """pipenv takes a package from the index that it names, or else from the first source."""
    name = document.get(table, "index", str)
    urls = [document.get(source, "url", str) for source in sources if name in ("", source.get("name"))]
    if not urls and name not in ("", "pypi"):
        raise ValueError(f"No source of this file is named {name!r}. Add it, or correct the index.")
    return urls[0] if urls else ""
