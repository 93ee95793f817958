"""The one renderer: a page of the simple API as HTML or JSON, for the web process and the export alike."""

import functools
import gzip
import json
from collections.abc import Sequence
from enum import StrEnum
from html import escape
from json.encoder import encode_basestring_ascii as _string

from wheelfarm_master.index.page import ProjectPage
from wheelfarm_master.upstream.listing import ListedFile

API_VERSION = "1.4"
_VERSION_WITHOUT_SIZES = "1.0"
_escape_often = functools.lru_cache(maxsize=256)(escape)


class Form(StrEnum):
    HTML = "html"
    JSON = "json"


def render_root(names: Sequence[str], form: Form) -> bytes:
    if form is Form.JSON:
        return _json(API_VERSION, {}, "projects", [f'{{"name":{_string(name)}}}' for name in names])
    links = [f'<a href="{name}/">{name}</a><br>' for name in map(escape, names)]
    return _html("Simple index", {}, links)


def render_project(page: ProjectPage, form: Form, site_root: str) -> bytes:
    """`site_root` leads from the page up to the site's root, so that the site works under any prefix."""
    render_file = _entry if form is Form.JSON else _link
    files = [render_file(file, site_root) for file in page.farm_files]
    files += [render_file(file, "") for file in page.upstream_files]
    if form is Form.JSON:
        status = {"status": page.status} | ({"reason": page.status_reason} if page.status_reason else {})
        members: dict[str, object] = {"name": page.name, "project-status": status, "versions": page.versions}
        return _json(_json_version(page), members, "files", files)
    facts = {"project-status": page.status, "project-status-reason": page.status_reason}
    return _html(f"Links for {page.name}", facts, files)


def compress(body: bytes) -> bytes:
    """The same body always gives the same bytes. Pages are mostly hashes, so more effort gains little."""
    return gzip.compress(body, compresslevel=1, mtime=0)


def _json_version(page: ProjectPage) -> str:
    """From 1.1 on, JSON promises every file's size, which not every upstream gives. 1.0 allows extra keys."""
    return _VERSION_WITHOUT_SIZES if any(file.size is None for file in page.upstream_files) else API_VERSION


def _json(version: str, facts: dict[str, object], key: str, entries: list[str]) -> bytes:
    """Entries come as text, since building a dictionary for each would double the time of a large page."""
    opening = json.dumps({"meta": {"api-version": version}} | facts, separators=(",", ":"))[:-1]
    return f'{opening},"{key}":[{",".join(entries)}]}}'.encode()


def _entry(file: ListedFile, root: str) -> str:
    filename, url, hashes, size, uploaded, python, yank, metadata, provenance, _, _ = file
    # The older key, dist-info-metadata, is left out: it crashes the pip that bookworm ships.
    more = "" if metadata is None else f',"core-metadata":{_hashes(metadata) if metadata else "true"}'
    if size is not None:
        more += f',"size":{size}'
    if uploaded:
        more += f',"upload-time":{_string(uploaded)}'
    if provenance:
        more += f',"provenance":{_string(provenance)}'
    return (
        f'{{"filename":{_string(filename)},"url":{_string(root + url)},"hashes":{_hashes(hashes)}'
        f',"requires-python":{_string(python) if python else "null"}'
        f',"yanked":{"false" if yank is None else _string(yank) if yank else "true"}{more}}}'
    )


def _hashes(hashes: dict[str, str]) -> str:
    if len(hashes) == 1:
        [(name, digest)] = hashes.items()
        return f"{{{_string(name)}:{_string(digest)}}}"
    return "{" + ",".join([f"{_string(name)}:{_string(digest)}" for name, digest in hashes.items()]) + "}"


def _html(title: str, facts: dict[str, str | None], links: list[str]) -> bytes:
    facts = {"repository-version": API_VERSION} | facts
    head = [f'<meta name="pypi:{key}" content="{escape(value)}">' for key, value in facts.items() if value]
    lines = ["<!DOCTYPE html>", '<html lang="en">', "<head>", '<meta charset="utf-8">', *head]
    lines += [f"<title>{escape(title)}</title>", "</head>", "<body>", f"<h1>{escape(title)}</h1>"]
    return "\n".join([*lines, *links, "</body>", "</html>", ""]).encode(errors="replace")


def _link(file: ListedFile, root: str) -> str:
    filename, url, hashes, _, _, python, yank, metadata, provenance, _, _ = file
    href = f"{root}{url}#{_one_hash(hashes)}" if hashes else root + url
    more = f' data-requires-python="{_escape_often(python)}"' if python else ""
    if yank is not None:
        more += f' data-yanked="{escape(yank)}"'
    if metadata is not None:
        digest = escape(_one_hash(metadata)) if metadata else "true"
        more += f' data-core-metadata="{digest}" data-dist-info-metadata="{digest}"'
    if provenance:
        more += f' data-provenance="{escape(provenance)}"'
    return f'<a href="{escape(href)}"{more}>{escape(filename)}</a><br>'


def _one_hash(hashes: dict[str, str]) -> str:
    """HTML has room for a single hash. Failing sha256, the longest digest is the strongest."""
    name = "sha256" if "sha256" in hashes else max(hashes, key=lambda name: len(hashes[name]))
    return f"{name}={hashes[name]}"
