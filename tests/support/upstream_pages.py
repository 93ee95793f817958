"""The mock upstream's pages, in the shapes that PyPI gives them."""

import hashlib
import json
from html import escape

JSON = "application/vnd.pypi.simple.v1+json"


def _document(head, links):
    return f"<!DOCTYPE html>\n<html><head>{head}</head><body>\n{''.join(links)}</body></html>\n".encode()


def root_page(upstream, as_json):
    serials = upstream.serials_by_name()
    if not as_json:
        return _document("", (f'<a href="/simple/{name}/">{name}</a>\n' for name in serials))
    entries = (
        f'{{"_last-serial":{serial},"name":"{name}"}}' if upstream.serials else f'{{"name":"{name}"}}'
        for name, serial in serials.items()
    )
    return f'{{"meta":{{"api-version":"1.4"}},"projects":[{",".join(entries)}]}}'.encode()


def feed_page(upstream):
    items = "".join(
        f"<item><title>{name} {version}</title>"
        f"<link>{upstream.origin}/project/{name}/{version}/</link></item>"
        for name, version in upstream.updates
    )
    return f'<?xml version="1.0"?><rss version="2.0"><channel>{items}</channel></rss>'.encode()


def project_page(upstream, project, as_json):
    listed = [] if project.status == "quarantined" else project.files.values()
    entries = [_entry(upstream, file) for file in listed]
    status = {"status": project.status} | ({"reason": project.status_reason} if project.status_reason else {})
    if as_json:
        meta = {"api-version": "1.4"} | ({"_last-serial": project.serial} if upstream.serials else {})
        versions = list(dict.fromkeys(file.version for file in listed if file.version))
        page = {"meta": meta, "name": project.name, "project-status": status, "versions": versions}
        return json.dumps(page | {"files": entries}).encode()
    names = {"status": "pypi:project-status", "reason": "pypi:project-status-reason"}
    head = "".join(f'<meta name="{names[key]}" content="{escape(value)}">' for key, value in status.items())
    return _document(f'<meta name="pypi:repository-version" content="1.4">{head}', map(_link, entries))


def _entry(upstream, file):
    name = upstream.hash_name
    return {
        "filename": file.filename,
        "url": "../.." + file.url.removeprefix(upstream.origin),
        "hashes": {name: file.digest or hashlib.new(name, file.content).hexdigest()} if name else {},
        "size": len(file.content),
        "upload-time": file.uploaded.isoformat(timespec="microseconds").replace("+00:00", "Z"),
        "requires-python": file.requires_python,
        "yanked": file.yank or file.yank is not None,
        "core-metadata": bool(file.metadata) and {"sha256": hashlib.sha256(file.metadata).hexdigest()},
    }


def _link(entry):
    attributes = {"href": entry["url"] + "".join(f"#{name}={text}" for name, text in entry["hashes"].items())}
    if entry["requires-python"]:
        attributes["data-requires-python"] = entry["requires-python"]
    if entry["yanked"]:
        attributes["data-yanked"] = "" if entry["yanked"] is True else entry["yanked"]
    if entry["core-metadata"]:
        attributes["data-core-metadata"] = f"sha256={entry['core-metadata']['sha256']}"
    written = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items())
    return f"<a {written}>{escape(entry['filename'])}</a><br>\n"
