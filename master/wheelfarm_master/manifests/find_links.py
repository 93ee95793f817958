"""The folders of sdists and wheels that a requirements file names with --find-links."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import NormalizedName, canonicalize_name
from packaging.version import Version

from wheelfarm_common.index_pages.listing import parse_filename
from wheelfarm_common.model.targets import Target
from wheelfarm_master.manifests.locations import Location, expand_variables

# Each stands in an entry for its index, and says why the name can't come from upstream.
NO_INDEX = "the file says --no-index, and no --find-links folder has it. Add it there, or remove that line."
UNCHOSEN = "it comes from a --find-links folder. List it in the file, so that the farm takes it from there."


class LinkedFile(NamedTuple):
    path: Path
    version: Version
    tags: frozenset[Tag] | None
    """None for an sdist."""


@dataclass
class FindLinks:
    files: dict[NormalizedName, list[LinkedFile]] = field(default_factory=dict)
    is_exclusive: bool = False
    """Whether --no-index leaves only these."""

    def add_folder(self, text: str, beside: Path) -> bool:
        """False if it is no folder here. As in pip, one beside the requirements file comes first."""
        name = expand_variables(text).replace("\\", "/")
        if name.startswith("file:"):
            name = unquote(name.removeprefix("file:").removeprefix("//"))
        for folder in (beside / name, Path(name)):
            try:
                paths = sorted(folder.resolve().iterdir())
            except OSError:
                continue
            for path in paths:
                for project, file in _identify(path):
                    self.files.setdefault(project, []).append(file)
            return True
        return False

    def choose(self, name: NormalizedName, specifier: SpecifierSet, target: Target) -> Location:
        """The newest release that fits, and of that a wheel before the sdist. Raises ValueError."""
        usable = [file for file in self.files[name] if not file.tags or target.rank(file.tags) is not None]
        versions = list(specifier.filter([file.version for file in usable]))
        if not versions:
            raise ValueError(
                f"Can't build {name}{specifier}: no file of it in the --find-links folders fits"
                f" {target.name}. Put its sdist there."
            )
        newest = [file for file in usable if file.version == max(versions)]
        best = min(newest, key=lambda file: (not file.tags, target.rank(file.tags or frozenset()) or 0))
        return Location("wheel" if best.tags else "path", str(best.path))


def _identify(path: Path) -> Iterator[tuple[NormalizedName, LinkedFile]]:
    """An sdist's name may hold dashes, so the first split that leaves a version counts."""
    words = path.name.split("-")
    for count in range(1, len(words)):
        project = canonicalize_name("-".join(words[:count]))
        version, tags = parse_filename(path.name, project)
        if version:
            yield project, LinkedFile(path, version, tags)
            return
