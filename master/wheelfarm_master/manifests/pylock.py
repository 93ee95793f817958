"""pylock.toml, the standard lock file: a flat list in which each entry has its own marker."""

import contextlib
from urllib.parse import unquote

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from wheelfarm_common.model.errors import UsageError
from wheelfarm_master.manifests.lock_graph import Locked, foreign_source
from wheelfarm_master.manifests.manifest import Manifest, applies
from wheelfarm_master.manifests.toml_document import Document, Table


def read_pylock(document: Document, manifest: Manifest) -> None:
    top = document.top
    if not (version := str(top.get("lock-version", "1.0"))).startswith("1."):
        raise UsageError(f"{document.path} has lock-version {version[:20]}", "Export it as version 1.")
    manifest.offer("extra", document.each(top, "extras", str))
    manifest.offer("group", document.each(top, "dependency-groups", str))
    groups = manifest.groups | set(map(canonicalize_name, document.each(top, "default-groups", str)))
    for table, origin in document.entries("packages"):
        entry = Locked(
            document.get(table, "name", str), _version(document, table), origin, foreign_source(table)
        )
        for target in manifest.targets:
            with manifest.reporting(origin):
                if applies(document.get(table, "marker", str), target, manifest.extras, groups):
                    entry.pin(manifest, target)


def _version(document: Document, table: Table) -> str:
    """The version is optional, and then its files' names give it."""
    if version := document.get(table, "version", str):
        return version
    for file in [*document.each(table, "wheels", dict), document.get(table, "sdist", dict)]:
        location = next((document.get(file, key, str) for key in ("name", "url", "path") if key in file), "")
        filename = unquote(location.partition("#")[0].rpartition("/")[2])
        with contextlib.suppress(ValueError):
            parse = parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename
            return str(parse(filename)[1])
    return ""
