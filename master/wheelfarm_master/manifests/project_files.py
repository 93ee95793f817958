"""pyproject.toml and setup.cfg: the standard tables, and what uv, Poetry and PDM lay over them."""

import configparser
import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from packaging.utils import NormalizedName, canonicalize_name

from wheelfarm_common.index_pages.listing import read_version
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.text import one_line
from wheelfarm_common.system.user_files import suggestion
from wheelfarm_master.manifests import poetry, tool_tables
from wheelfarm_master.manifests.documents import Document, Table
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.requirements import (
    Device,
    Entry,
    applies,
    names_in,
    normalised,
    parse_requirement,
)
from wheelfarm_master.manifests.requirements_txt import (
    RequirementsReader,
    logical_lines,
    read_requirements_text,
)


class Declared(NamedTuple):
    entry: Entry
    origin: str


_Line = tuple[str, str]
"""A requirement's text and origin."""


@dataclass
class _Lists:
    """A project's requirements as text, whichever file holds them."""

    name: str
    folder: Path
    required: list[_Line] = field(default_factory=list)
    optional: dict[str, Callable[[], list[_Line]]] = field(default_factory=dict)
    """An extra's list may be in another file, which is read only if the extra is needed."""

    def of_extra(self, name: str) -> list[_Line]:
        return self.optional[name]() if name in self.optional else []


def read_pyproject(document: Document, manifest: ManifestDraft) -> None:
    tool_tables.read_overrides(document, manifest)
    index = tool_tables.default_index(document, manifest)
    name, version = (document.get(document.table("project"), key, str) for key in ("name", "version"))
    shared = manifest.overrides
    manifest.overrides, _ = shared.within(canonicalize_name(name), read_version(version))
    _take_declared(document, manifest, index)
    manifest.overrides = shared
    for text in document.each(document.table("tool", "uv"), "constraint-dependencies", str):
        manifest.add(text, document.origin_of(text), folders=[document.folder], constraint=True)
    if _has_only_code(document):
        manifest.refuse(document.origin_of("dynamic"), _only_code(document.folder))
    elif "dependencies" in _dynamic(document):
        requirements = RequirementsReader(manifest)
        for path in _dynamic_files(document, document.table("tool", "setuptools", "dynamic", "dependencies")):
            requirements.read(path, read_requirements_text(path))
        sources = tool_tables.UvSources(document, manifest)
        requirements.finish(index, lambda entry: sources.apply(entry, manifest.devices[0]))


def read_sources(
    document: Document, manifest: ManifestDraft, *, with_dependencies: bool, index: str = ""
) -> None:
    """For a project that is itself to be built, take the entries that say where its needs come from.

    `index` is for the dependencies that name none.
    """
    sources = tool_tables.UvSources(document, manifest)
    for text in document.each(document.table("build-system"), "requires", str):
        with contextlib.suppress(ValueError):  # The build reports a malformed one.
            manifest.take(
                sources.apply(parse_requirement(text), manifest.devices[0]), document.origin_of(text)
            )
    if with_dependencies:
        tool_tables.bind_pdm_sources(document, manifest)
        _take_declared(document, manifest, index)
    if with_dependencies and ("dependencies" in _dynamic(document) or _has_only_code(document)):
        # Only its backend lists them, so a source counts unless a group or an extra accounts for it.
        lists = document.table("dependency-groups") | document.table("project", "optional-dependencies")
        optional = names_in(str(item) for name in lists for item in document.get(lists, name, list))
        for name in sorted(document.by_name("tool", "uv", "sources").keys() - optional):
            with manifest.reporting(origin := document.origin_of(name)):
                manifest.take(sources.apply(parse_requirement(name), manifest.devices[0]), origin)


def _take_declared(document: Document, manifest: ManifestDraft, index: str) -> None:
    for (entry, origin), devices in declared_dependencies(document, manifest).items():
        manifest.take(replace(entry, index=entry.index or index), origin, devices, extras=manifest.extras)


def read_setup_cfg(path: Path, text: str, manifest: ManifestDraft) -> None:
    lists = _setup_cfg_lists(path, text)
    if lists is None:
        remedy = _only_code(path.parent) if path.with_name("setup.py").exists() else "Name another file."
        raise UsageError(f"{path} does not list the project's dependencies", remedy)
    for (entry, origin), devices in _expand(lists, [], manifest).items():
        manifest.take(entry, origin, devices)


def _only_code(folder: Path) -> str:
    return (
        "The dependencies are dynamic, and only the project's own code can list them. Name a lock file or a"
        f" requirements file instead, or build the project with them: wheelfarm build {folder}/ --with-deps"
    )


def declared_dependencies(document: Document, manifest: ManifestDraft) -> dict[Declared, list[Device]]:
    """The project's requirements, with the manifest's extras and groups, and the devices that need each."""
    lists = _setup_cfg_behind(document) or _standard_lists(document)
    groups = _chosen_groups(document, manifest)
    found: dict[Declared, list[Device]] = {}
    parts = [_poetry_main(document, lists, manifest)]
    for name, lines in groups.items():
        own = document.get(poetry.group_tables(document).get(name, {}), "dependencies", dict)
        standard = _expand(replace(lists, required=[]), lines, manifest, takes_extras=False)
        parts.append(_with_poetry(document, own, standard, manifest, adds=set() if lines else set(own)))
    sources = tool_tables.UvSources(document, manifest)
    for part in parts:
        for (entry, origin), devices in part.items():
            with manifest.reporting(origin, entry.name):
                for device in devices:
                    found.setdefault(Declared(sources.apply(entry, device), origin), []).append(device)
    return found


def _dynamic(document: Document) -> list[str]:
    return document.each(document.table("project"), "dynamic", str)


def _dynamic_files(document: Document, directive: Table) -> list[Path]:
    return [document.folder / name for name in document.one_or_more(directive, "file", str)]


def _lines_of(document: Document, texts: Iterable[str]) -> list[_Line]:
    # PDM marks an editable dependency as pip does.
    return [(re.sub(r"^-e\s+", "", text), document.origin_of(text)) for text in texts]


def _lines_in(paths: Iterable[Path]) -> list[_Line]:
    numbered = ((path, *each) for path in paths for each in logical_lines(read_requirements_text(path)))
    return [(line, f"{path}:{number}") for path, number, line in numbered]


def _standard_lists(document: Document) -> _Lists:
    project, extras = document.table("project"), document.by_name("project", "optional-dependencies")
    optional: dict[str, Callable[[], list[_Line]]] = {
        name: partial(_lines_of, document, document.each(extras, name, str)) for name in extras
    }
    if "optional-dependencies" in _dynamic(document):
        directives = document.by_name("tool", "setuptools", "dynamic", "optional-dependencies")
        for name in directives:
            paths = _dynamic_files(document, document.get(directives, name, dict))
            optional[name] = partial(_lines_in, paths)
    required = _lines_of(document, document.each(project, "dependencies", str))
    return _Lists(document.get(project, "name", str), document.folder, required, optional)


def _leaves_dependencies_out(document: Document) -> bool:
    """Whether the file leaves it to the build backend to say what the project needs."""
    if document.table("tool", "poetry", "dependencies"):
        return False
    if "project" in document.top:
        files = document.table("tool", "setuptools", "dynamic", "dependencies")
        return "dependencies" in _dynamic(document) and not files
    return not document.table("tool", "poetry")


def _setup_cfg_behind(document: Document) -> _Lists | None:
    path = document.folder / "setup.cfg"
    if _leaves_dependencies_out(document) and path.is_file():
        return _setup_cfg_lists(path, read_requirements_text(path))
    return None


def _has_only_code(document: Document) -> bool:
    has_code = "project" in document.top or (document.folder / "setup.py").is_file()
    return has_code and _leaves_dependencies_out(document) and _setup_cfg_behind(document) is None


def _setup_cfg_lists(path: Path, text: str) -> _Lists | None:
    """None when the requirements are not this file's to say."""
    parser = configparser.RawConfigParser()
    try:
        parser.read_string(text, path.name)
    except configparser.Error as error:
        raise UsageError(f"{path} is not valid: {one_line(str(error))}", "Correct that line.") from None
    numbers = {line.strip(): number for number, line in reversed(list(enumerate(text.split("\n"), start=1)))}

    def lines(value: str) -> list[_Line]:
        value = value.strip(" ").replace("%%", "%")
        if value.strip().startswith("file:"):
            names = value.strip().removeprefix("file:").split(",")
            return _lines_in([path.parent / name.strip() for name in names])
        # On one line, setuptools takes a semicolon for the end of a requirement. A marker after it is plain.
        parts = value.split("\n") if "\n" in value else re.split(r";(?![^;]*[\"'])", value)
        return [
            (line, f"{path}:{numbers[part]}" if part in numbers else str(path))
            for part in parts
            for _, line in logical_lines(part)
        ]

    options = {key.replace("-", "_"): value for key, value in _section(parser, "options")}
    optional = {
        canonicalize_name(key): partial(lines, value)
        for key, value in _section(parser, "options.extras_require")
    }
    code = path.with_name("setup.py")
    # An argument of setup() wins over the file.
    if code.is_file() and "install_requires" in read_requirements_text(code):
        return None
    if not options and not optional and not parser.has_section("metadata"):
        return None
    name = parser.get("metadata", "name", fallback="")
    return _Lists(name, path.parent, lines(options.get("install_requires", "")), dict(optional.items()))


def _section(parser: configparser.RawConfigParser, name: str) -> list[tuple[str, str]]:
    return parser.items(name) if parser.has_section(name) else []


def _expand(
    lists: _Lists, more: list[_Line], manifest: ManifestDraft, *, takes_extras: bool = True
) -> dict[Declared, list[Device]]:
    """A project names itself to mean its own extras. Each device takes an extra once, so a cycle ends."""
    manifest.offer("extra", lists.optional)
    found: dict[Declared, list[Device]] = {}
    for device in manifest.devices:
        taken = set(manifest.extras if takes_extras else ())
        pending = [
            *lists.required,
            *more,
            *(line for name in sorted(taken) for line in lists.of_extra(name)),
        ]
        for text, origin in pending:
            # The list may be in a file of its own.
            manifest.files.add(Path(origin.rpartition(":")[0] or origin).resolve())
            if not (entry := manifest.parse(text, origin, [lists.folder])):
                continue
            if entry.name != canonicalize_name(lists.name):
                found.setdefault(Declared(entry, origin), []).append(device)
                continue
            with manifest.reporting(origin):
                for name in sorted(entry.extras - taken) if applies(entry.marker, device) else ():
                    taken.add(name)
                    pending += lists.of_extra(name)
    return found


def _chosen_groups(document: Document, manifest: ManifestDraft) -> dict[str, list[_Line]]:
    """The manifest's groups and those that they include, each with its requirements in the standard form."""
    standard, own = document.by_name("dependency-groups"), poetry.group_tables(document)
    legacy = document.by_name("tool", "pdm", "dev-dependencies")
    if "dev-dependencies" in (uv := document.table("tool", "uv")):
        legacy["dev"] = document.each(legacy, "dev", str) + document.each(uv, "dev-dependencies", str)
    known = {*standard, *own, *legacy}
    manifest.offer("group", known)
    chosen: dict[str, list[_Line]] = {}
    pending = sorted(manifest.groups & known)
    for name in pending:
        if name not in known:
            raise UsageError(f"{document.path} includes the unknown group {name!r}", suggestion(name, known))
        if name not in chosen:
            items = document.get(standard, name, list)
            included = [document.get(item, "include-group", str) for item in items if isinstance(item, dict)]
            pending += sorted(normalised(included + document.each(own.get(name, {}), "include-groups", str)))
            texts = [str(item) for item in items if not isinstance(item, dict)]
            chosen[name] = _lines_of(document, texts + document.each(legacy, name, str))
    return chosen


def _poetry_main(document: Document, lists: _Lists, manifest: ManifestDraft) -> dict[Declared, list[Device]]:
    """Poetry's table adds what `[project]` leaves to it, and narrows the rest."""
    own = document.table("tool", "poetry", "dependencies")
    extras = document.by_name("tool", "poetry", "extras")
    manifest.offer("extra", extras)
    switched_on = normalised(name for extra in manifest.extras for name in document.each(extras, extra, str))
    # Poetry installs an optional dependency that no extra names.
    left_out = (
        normalised(name for extra in extras for name in document.each(extras, extra, str)) - switched_on
    )
    has_own_list = bool(lists.required) and "optional-dependencies" not in _dynamic(document)
    adds = set()
    for name in own:
        if any(table.get("optional") for table in poetry.alternatives(document, own, name)):
            is_added = not lists.optional and canonicalize_name(name) not in left_out and not has_own_list
        else:
            is_added = not lists.required and "dependencies" not in document.table("project")
        adds |= {name} if is_added else set()
    return _with_poetry(document, own, _expand(lists, [], manifest), manifest, adds)


def _with_poetry(
    document: Document,
    own: Table,
    standard: dict[Declared, list[Device]],
    manifest: ManifestDraft,
    adds: set[str],
) -> dict[Declared, list[Device]]:
    """The standard requirements as Poetry's table narrows them, and the table's entries named in `adds`."""
    entries: dict[NormalizedName | None, list[Entry]] = {}
    found: dict[Declared, list[Device]] = {}
    for name, entry in _poetry_entries(document, own, manifest):
        entries.setdefault(entry.name, []).append(entry)
        if name in adds:
            found[Declared(entry, document.origin_of(name))] = manifest.devices
    for (entry, origin), devices in standard.items():
        with manifest.reporting(origin, entry.name):
            for each in poetry.enriched(entry, entries[entry.name]) if entry.name in entries else [entry]:
                found[Declared(each, origin)] = devices
    return found


def _poetry_entries(document: Document, own: Table, manifest: ManifestDraft) -> Iterator[tuple[str, Entry]]:
    for name in own:
        for table in poetry.alternatives(document, own, name) if name.lower() != "python" else ():
            with manifest.reporting(document.origin_of(name), canonicalize_name(name)):
                yield name, poetry.as_entry(document, name, table)
