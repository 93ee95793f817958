"""What lock files have in common: exact pins, and for some a graph that says where each is needed."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.targets import Target
from wheelfarm_master.manifests.manifest import Manifest, applies, not_from_index

SOURCE_KINDS = {
    "vcs": "a VCS checkout",
    "git": "a VCS checkout",
    "hg": "a VCS checkout",
    "editable": "editable",
    "archive": "a URL",
    "url": "a URL",
    "directory": "a local path",
    "path": "a local path",
    "file": "a local path",
    "virtual": "a local path",
    "workspace": "a local path",
}
"""The words by which tools say that a package comes from elsewhere than an index."""


def foreign_source(words: Iterable[str]) -> str | None:
    present = set(words)
    return next((kind for word, kind in SOURCE_KINDS.items() if word in present), None)


@dataclass(frozen=True)
class Edge:
    name: str
    versions: str = ""
    """A specifier, which tells apart the entries of one project."""
    marker: str = ""
    extras: Sequence[str] = ()


@dataclass(eq=False)
class Locked:
    name: str
    version: str
    origin: str
    foreign: str | None = None
    marker: str = ""
    edges: dict[str, list[Edge]] = field(default_factory=dict)
    """Its dependencies under "", and those of each extra under the extra's name."""

    def pin(self, manifest: Manifest, target: Target) -> None:
        with manifest.reporting(self.origin):
            if self.foreign:
                raise not_from_index(self.name, self.foreign)
            if not self.name:
                raise ValueError("This entry has no name. Generate the lock file again.")
            text = f"{self.name}=={self.version}" if self.version else self.name
            manifest.add(text, self.origin, targets=[target])


def unreferenced(entries: Sequence[Locked], more_edges: Iterable[Edge] = ()) -> list[Edge]:
    """Edges to the entries that nothing depends on, which the lock's project must have asked for."""
    edges = [*more_edges, *(edge for entry in entries for group in entry.edges.values() for edge in group)]
    referenced = {canonicalize_name(edge.name) for edge in edges}
    return [Edge(entry.name) for entry in entries if canonicalize_name(entry.name) not in referenced]


def reachable(entries: Sequence[Locked], roots: Iterable[Edge], target: Target) -> list[Locked]:
    """The entries that an installer arrives at on this target, in the file's order."""
    by_name = defaultdict(list)
    for entry in entries:
        by_name[canonicalize_name(entry.name)].append(entry)
    reached: dict[Locked, set[str]] = defaultdict(set)
    pending = list(roots)
    while pending:
        edge = pending.pop()
        for entry in _ends(edge, by_name[canonicalize_name(edge.name)], target):
            for extra in {"", *map(canonicalize_name, edge.extras)} - reached[entry]:
                reached[entry].add(extra)
                pending += entry.edges.get(extra, [])
    return [entry for entry in entries if entry in reached]


def _ends(edge: Edge, namesakes: Collection[Locked], target: Target) -> Iterable[Locked]:
    for entry in namesakes:
        try:
            # An edge is followed only once its extra is chosen, so its marker may name any.
            if not applies(edge.marker, target, _extras_named(edge.marker)):
                return
            is_meant = len(namesakes) == 1 or SpecifierSet(edge.versions).contains(entry.version, True)
            if is_meant and applies(entry.marker, target):
                yield entry
        except ValueError as error:
            raise UsageError(f"{entry.origin}: {error}", "Generate the lock file again.") from None


def _extras_named(marker: str) -> list[str]:
    return re.findall(r"""\bextra\s*==\s*["']([^"']+)""", marker)
