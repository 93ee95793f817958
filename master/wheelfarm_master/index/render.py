"""The one renderer: a page of the simple API as HTML or JSON, for the web process and the export alike."""

import functools
from collections.abc import Sequence
from enum import StrEnum
from html import escape
from itertools import starmap

import msgspec

from wheelfarm_common.index_pages.listing import ListedFile
from wheelfarm_master.index.page import ProjectPage

API_VERSION = "1.4"
_VERSION_WITHOUT_SIZES = "1.0"
_escape_often = functools.lru_cache(maxsize=256)(escape)


class Form(StrEnum):
    HTML = "html"
    JSON = "json"


class _Entry(msgspec.Struct, rename="kebab", omit_defaults=True, gc=False):
    """A file on a JSON page. The older key dist-info-metadata is left out: it crashes bookworm's pip."""

    filename: str
    url: str
    hashes: dict[str, str]
    requires_python: str | None
    yanked: str | bool
    core_metadata: dict[str, str] | bool | None = None
    size: int | None = None
    upload_time: str | None = None
    provenance: str | None = None


def render_root(names: Sequence[str], form: Form) -> bytes:
    if form is Form.JSON:
        return _json(API_VERSION, {"projects": [{"name": name} for name in names]})
    links = [f'<a href="{name}/">{name}</a><br>' for name in map(escape, names)]
    return _html("Simple index", {}, links)


def render_project(page: ProjectPage, form: Form, site_root: str) -> bytes:
    """`site_root` leads from the page up to the site's root, so that the site works under any prefix."""
    files = [(file, site_root) for file in page.farm_files] + [(file, "") for file in page.upstream_files]
    if form is Form.JSON:
        status = {"status": page.status} | ({"reason": page.status_reason} if page.status_reason else {})
        facts = {"name": page.name, "project-status": status, "versions": page.versions}
        return _json(_json_version(page), facts | {"files": list(starmap(_entry, files))})
    meta = {"project-status": page.status, "project-status-reason": page.status_reason}
    return _html(f"Links for {page.name}", meta, list(starmap(_link, files)))


def _json_version(page: ProjectPage) -> str:
    """From 1.1 on, JSON promises every file's size, which not every upstream gives. 1.0 allows extra keys."""
    return _VERSION_WITHOUT_SIZES if any(file.size is None for file in page.upstream_files) else API_VERSION


def _json(version: str, members: dict[str, object]) -> bytes:
    return msgspec.json.encode({"meta": {"api-version": version}} | members)


def _entry(file: ListedFile, root: str) -> _Entry:
    filename, url, hashes, size, uploaded, python, yank, metadata, provenance, _, _ = file
    yanked = yank is not None and (yank or True)
    core = None if metadata is None else metadata or True
    return _Entry(filename, root + url, hashes, python or None, yanked, core, size, uploaded, provenance)


def _html(title: str, facts: dict[str, str | None], links: list[str]) -> bytes:
    facts = {"repository-version": API_VERSION} | facts
    head = [f'<meta name="pypi:{key}" content="{escape(value)}">' for key, value in facts.items() if value]
    lines = ["<!DOCTYPE html>", '<html lang="en">', "<head>", '<meta charset="utf-8">', *head]
    lines += [f"<title>{escape(title)}</title>", "</head>", "<body>", f"<h1>{escape(title)}</h1>"]
    return "\n".join([*lines, *links, "</body>", "</html>", ""]).encode(errors="replace")


def _link(file: ListedFile, root: str) -> str:
    filename, url, hashes, _, uploaded, python, yank, metadata, provenance, _, _ = file
    href = f"{root}{url}#{_one_hash(hashes)}" if hashes else root + url
    more = f' data-requires-python="{_escape_often(python)}"' if python else ""
    if uploaded:
        # No standard has it, but uv reads it, and a static host can't answer with JSON.
        more += f' data-upload-time="{escape(uploaded)}"'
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
