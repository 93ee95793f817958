"""pyproject.toml: the standard tables, Poetry's own, and the sources that uv lays over them."""

from collections.abc import Iterator
from typing import NamedTuple

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from wheelfarm_master.manifests.lock_graph import foreign_source
from wheelfarm_master.manifests.manifest import Manifest, applies, not_from_index, parse_requirement
from wheelfarm_master.manifests.poetry_syntax import alternatives, as_edge
from wheelfarm_master.manifests.requirements_txt import RequirementsReader, read_requirements_text
from wheelfarm_master.manifests.toml_document import Document, Table


class Declared(NamedTuple):
    text: str
    origin: str


def read_pyproject(document: Document, manifest: Manifest) -> None:
    foreign = _foreign_sources(document)
    for text, origin in declared_dependencies(document, manifest):
        with manifest.reporting(origin):
            requirement = parse_requirement(text)
            kind = foreign.get(canonicalize_name(requirement.name))
            if kind and any(applies(requirement.marker, target) for target in manifest.targets):
                raise not_from_index(requirement.name, kind)
            manifest.add(text, origin)
    for text in document.each(document.table("tool", "uv"), "constraint-dependencies", str):
        manifest.add(text, document.origin_of(text), constraint=True)
    is_dynamic = "dependencies" in document.each(document.table("project"), "dynamic", str)
    if is_dynamic and not document.table("tool", "poetry", "dependencies"):
        _read_dynamic(document, manifest)


def declared_dependencies(document: Document, manifest: Manifest) -> list[Declared]:
    """The project's requirements, with those of the manifest's extras and groups."""
    project = document.table("project")
    texts = document.each(project, "dependencies", str)
    texts += [f"{_own_name(document)}[{extra}]" for extra in sorted(manifest.extras)]
    texts += _group_requirements(document, manifest)
    found = _without_self_references(document, texts, manifest)
    for dependencies, optional in _poetry_tables(document, manifest):
        found += _poetry_requirements(document, dependencies, optional, manifest)
    return found


def _own_name(document: Document) -> str:
    return canonicalize_name(document.get(document.table("project"), "name", str) or "unnamed-project")


def _normalised(table: Table) -> Table:
    return {canonicalize_name(key): value for key, value in table.items()}


def _without_self_references(document: Document, texts: list[str], manifest: Manifest) -> list[Declared]:
    """A project names itself to mean the requirements of its own extras."""
    extras = _normalised(document.table("project", "optional-dependencies"))
    manifest.offer("extra", extras)
    found: list[Declared] = []
    pending = [(text, "") for text in texts]
    while pending:
        text, condition = pending.pop(0)
        origin = document.origin_of(text)
        with manifest.reporting(origin):
            requirement = parse_requirement(text)
            marker = " and ".join(f"({each})" for each in (condition, requirement.marker) if each)
            if canonicalize_name(requirement.name) == _own_name(document):
                for extra in sorted(map(canonicalize_name, requirement.extras)):
                    pending += [(each, marker) for each in document.each(extras, extra, str)]
                    # Unconditional or not, an extra is expanded once, so that a cycle ends.
                    extras.pop(extra, None)
            else:
                requirement.marker = Marker(marker) if marker else None
                found.append(Declared(str(requirement), origin))
    return found


def _group_requirements(document: Document, manifest: Manifest) -> list[str]:
    groups = _normalised(document.table("dependency-groups"))
    manifest.offer("group", groups)
    texts = []
    pending = sorted(manifest.groups)
    while pending:
        name = canonicalize_name(pending.pop())
        for item in document.get(groups, name, list):
            if isinstance(item, dict):
                pending.append(document.get(item, "include-group", str))
            else:
                texts.append(str(item))
        groups.pop(name, None)
    return texts


def _poetry_tables(document: Document, manifest: Manifest) -> Iterator[tuple[Table, set[str]]]:
    """Poetry's tables of dependencies, each with the optional ones that an extra switches on."""
    poetry = document.table("tool", "poetry")
    extras = _normalised(document.get(poetry, "extras", dict))
    groups = _normalised(document.get(poetry, "group", dict))
    if "dev-dependencies" in poetry:
        groups.setdefault("dev", {"dependencies": poetry["dev-dependencies"]})
    manifest.offer("extra", extras)
    manifest.offer("group", groups)
    # Beside the standard list, Poetry's table only says where those come from.
    if "dependencies" not in document.table("project"):
        optional = (name for extra in manifest.extras for name in document.each(extras, extra, str))
        yield document.get(poetry, "dependencies", dict), set(map(canonicalize_name, optional))
    for name in sorted(manifest.groups):
        yield document.get(document.get(groups, name, dict), "dependencies", dict), set()


def _poetry_requirements(
    document: Document, dependencies: Table, optional: set[str], manifest: Manifest
) -> Iterator[Declared]:
    for name in dependencies:
        origin = document.origin_of(name)
        for table in alternatives(document, dependencies, name):
            if name.lower() != "python" and (
                not table.get("optional") or canonicalize_name(name) in optional
            ):
                with manifest.reporting(origin):
                    edge = as_edge(document, name, table)
                    marker = f"; {edge.marker}" if edge.marker else ""
                    yield Declared(f"{name}[{','.join(edge.extras)}]{edge.versions}{marker}", origin)


def _foreign_sources(document: Document) -> dict[str, str | None]:
    """Names that must not be taken from the index, where a stranger may own them."""
    groups = document.table("tool", "poetry", "group")
    tables = [
        document.table("tool", "uv", "sources"),
        document.table("tool", "poetry", "dependencies"),
        document.table("tool", "poetry", "dev-dependencies"),
        *(document.table("tool", "poetry", "group", name, "dependencies") for name in groups),
    ]
    return {
        canonicalize_name(name): kind
        for table in tables
        for name in table
        if (kind := foreign_source(key for source in alternatives(document, table, name) for key in source))
    }


def _read_dynamic(document: Document, manifest: Manifest) -> None:
    directive = document.table("tool", "setuptools", "dynamic", "dependencies")
    single = isinstance(directive.get("file"), str)
    names = [directive["file"]] if single else document.each(directive, "file", str)
    for name in names:
        path = document.path.parent / name
        RequirementsReader(manifest).read(path, read_requirements_text(path))
    if not names:
        manifest.problems.append(
            f"{document.origin_of('dynamic')}: The dependencies are dynamic, and only the project's own code"
            " can list them. Name a lock file or a requirements file instead."
        )
