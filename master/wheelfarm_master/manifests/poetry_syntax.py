"""Poetry's way to write a dependency, turned into standard specifiers and markers."""

import re
from collections.abc import Iterator

from packaging.version import Version

from wheelfarm_master.manifests.lock_graph import Edge
from wheelfarm_master.manifests.toml_document import Document, Table

_CLAUSE = re.compile(r"(===|~=|[<>=!]=|[<>=^~])?\s*([^\s,<>=^~]+)")


def alternatives(document: Document, dependencies: Table, name: str) -> list[Table]:
    """A dependency is a constraint, a table, or a list of tables for different platforms."""
    value = dependencies[name]
    if isinstance(value, list):
        return document.each(dependencies, name, dict)
    return [value] if isinstance(value, dict) else [{"version": document.get(dependencies, name, str)}]


def as_edge(document: Document, name: str, table: Table) -> Edge:
    """A ValueError says that a constraint is malformed."""
    markers = [document.get(table, "markers", str), _python_marker(document.get(table, "python", str))]
    if platform := document.get(table, "platform", str):
        markers.append(f"sys_platform == {platform!r}")
    # A specifier can't say "or". The last of several ranges is the newest.
    versions = re.split(r"\|+", document.get(table, "version", str))[-1]
    return Edge(
        name=name,
        versions=",".join(operator + version for operator, version in _clauses(versions)),
        marker=" and ".join(f"({marker})" for marker in markers if marker),
        extras=document.each(table, "extras", str),
    )


def _python_marker(constraint: str) -> str:
    ranges = [
        " and ".join(
            f"python{'_full' if version.count('.') > 1 else ''}_version {operator} {version!r}"
            for operator, version in _clauses(part)
        )
        for part in re.split(r"\|+", constraint)
    ]
    return " or ".join(ranges) if all(ranges) else ""


def _clauses(constraint: str) -> Iterator[tuple[str, str]]:
    for operator, version in _CLAUSE.findall(constraint):
        if operator in ("^", "~"):
            yield ">=", version
            yield "<", _next_breaking(operator, Version(version))
        elif version != "*":
            yield ("==" if operator in ("", "=") else operator), version


def _next_breaking(operator: str, version: Version) -> str:
    """A caret keeps the first part that is not zero, and a tilde keeps the minor version if one is given."""
    parts = version.release
    last = len(parts) - 1
    place = min(1, last) if operator == "~" else next((at for at, part in enumerate(parts) if part), last)
    epoch = f"{version.epoch}!" if version.epoch else ""
    return epoch + ".".join(map(str, [*parts[:place], parts[place] + 1]))
