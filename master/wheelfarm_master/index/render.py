"""The one renderer: a page of the simple API as HTML or JSON, for the web process and the export alike."""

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
    files = [render_file(file, site_root + file.url) for file in page.farm_files]
    files += [render_file(file, file.url) for file in page.upstream_files]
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


def _entry(file: ListedFile, url: str) -> str:
    entry = f'{{"filename":{_string(file.filename)},"url":{_string(url)},"hashes":{_hashes(file.hashes)}'
    entry += f',"requires-python":{_string(file.requires_python) if file.requires_python else "null"}'
    entry += f',"yanked":{"false" if file.yank is None else _string(file.yank) if file.yank else "true"}'
    if file.metadata_hashes is not None:
        # The older key, dist-info-metadata, is left out: it crashes the pip that bookworm ships.
        entry += f',"core-metadata":{_hashes(file.metadata_hashes) if file.metadata_hashes else "true"}'
    if file.size is not None:
        entry += f',"size":{file.size:d}'
    if file.upload_time:
        entry += f',"upload-time":{_string(file.upload_time)}'
    if file.provenance:
        entry += f',"provenance":{_string(file.provenance)}'
    return entry + "}"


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


def _link(file: ListedFile, url: str) -> str:
    if file.hashes:
        url += f"#{_one_hash(file.hashes)}"
    attributes = f'href="{escape(url)}"'
    if file.requires_python:
        attributes += f' data-requires-python="{escape(file.requires_python)}"'
    if file.yank is not None:
        attributes += f' data-yanked="{escape(file.yank)}"'
    if file.metadata_hashes is not None:
        digest = escape(_one_hash(file.metadata_hashes)) if file.metadata_hashes else "true"
        attributes += f' data-core-metadata="{digest}" data-dist-info-metadata="{digest}"'
    if file.provenance:
        attributes += f' data-provenance="{escape(file.provenance)}"'
    return f"<a {attributes}>{escape(file.filename)}</a><br>"


def _one_hash(hashes: dict[str, str]) -> str:
    """HTML has room for a single hash. Failing sha256, the longest digest is the strongest."""
    name = "sha256" if "sha256" in hashes else max(hashes, key=lambda name: len(hashes[name]))
    return f"{name}={hashes[name]}"
